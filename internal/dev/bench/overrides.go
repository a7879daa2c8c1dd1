package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
)

const customers, largerPlan = 1_000_000, 200_000

var quotaOnly = ruleLoad{
	descriptors: "\n  - {key: account, rate_limits: [{name: monthly, algorithm: calendar, unit: month, requests_per_unit: 100000}]}",
	keys:        []string{"account"},
}

// overrides puts half of a million customers on one larger plan, and gives each of the others a count and a billing day of its own.
func overrides(l *lab) string {
	file := l.ruleFile(quotaOnly)
	none, all := l.viaProxy(l.redis(), "--rules", file), l.viaProxy(l.redis(), "--rules", file)
	r := all.redis[0]
	t := newTable("With a million overrides", "")
	each := func(bytes float64) string { return fmt.Sprintf("%.0f bytes", bytes/customers) }

	empty := r.info("memory", "used_memory:")
	t.row("Piping them in", l.pipeOverrides(all.front))
	t.row("Piping the same in again", l.pipeOverrides(all.front))
	t.row("Each in Redis", each(r.info("memory", "used_memory:")-empty))

	l.stopFrom(len(l.servers) - 1)
	began := time.Now()
	all = l.viaProxy(r, "--rules", file)
	check(all.front.client.Ping(l.ctx).Err())
	t.row("A new proxy is ready after", fmt.Sprintf("%.1f s", time.Since(began).Seconds()))
	if held := all.proxy.metric(`cellproxy_overrides\{domain="api"\}`); held != customers {
		check(fmt.Errorf("the new proxy has %v overrides", held))
	}
	t.row("Each in that proxy, resident", each(all.proxy.resident()-none.proxy.resident()))
	t.row("Idle, Redis's commands a second beyond a proxy's `PING`", fmt.Sprintf("%.2f", idleCommands(r)))

	for _, c := range []contender{none, all} {
		check(exchange(c.front.addr, customers, 1000, appendFirstUse, noError, nil))
	}
	for half, callers := range []string{"one larger plan", "their own counts and billing days"} {
		for _, ld := range []load{{title: "no pipeline", calls: 20_000, pipeline: 1}, {title: "pipeline 16", calls: 80_000, pipeline: 16}} {
			results := l.alternate([]contender{none, all}, func(c contender) sample { return checkHalf(c, half, ld) })
			t.row("`CL.CHECK`'s CPU over that with none: "+callers+", "+ld.title,
				results[1].over(results[0], totalCPU).ratio()+", and Redis's alone "+results[1].over(results[0], redisCPU).ratio())
		}
	}
	t.row("Each in the proxy after those calls, resident", each(all.proxy.resident()-none.proxy.resident()))

	took, longest := l.listUsage(all)
	t.row("`cellproxy usage --over 80%` on a million counters", fmt.Sprintf("%.1f s", took.Seconds()))
	t.row("Its longest command in Redis", fmt.Sprintf("%.1f ms", micros(longest)/1000))
	return t.String()
}

// appendFirstUse leaves the counters unlike each other, as real ones are. One customer in a thousand is near its quota.
func appendFirstUse(dst []byte, customer int) []byte {
	used := 1 + customer%49_999
	if customer%1000 == 0 {
		used = largerPlan * 9 / 10
	}
	return resp.AppendCommand(dst, "CL.CHECK", "api", "account="+strconv.Itoa(customer), "COST", strconv.Itoa(used), "FORCE")
}

// checkHalf calls for customers at random: the even ones, or with a half of 1 the odd ones.
func checkHalf(c contender, half int, ld load) sample {
	request := func(dst []byte, _ int) []byte {
		return resp.AppendCommand(dst, "CL.CHECK", "api", "account="+strconv.Itoa(2*rand.IntN(customers/2)+half))
	}
	return measureAsIs(c, ld.calls, func() sample {
		return together(gatewayConns, ld.calls, func(int) error {
			return exchange(c.front.addr, ld.calls/gatewayConns, ld.pipeline, request, noError, nil)
		})
	})
}

// pipeOverrides returns how long that took.
func (l *lab) pipeOverrides(proxy *server) string {
	var commands bytes.Buffer
	for customer := range customers {
		terms := fmt.Sprint("COUNT ", largerPlan)
		if customer%2 == 1 {
			terms = fmt.Sprintf("COUNT %d SINCE 2025-01-%02d", largerPlan+customer, 1+customer/2%28)
		}
		fmt.Fprintf(&commands, "CL.OVERRIDE api account=%d LIMIT monthly %s\n", customer, terms)
	}
	pipe := exec.CommandContext(l.ctx, "redis-cli", "-h", "127.0.0.1", "-p", port(proxy.addr), "--pipe")
	pipe.Stdin = &commands
	began := time.Now()
	if out := string(must(pipe.Output())); !strings.Contains(out, fmt.Sprintf("errors: 0, replies: %d", customers)) {
		check(fmt.Errorf("redis-cli printed %.200q", out))
	}
	return fmt.Sprintf("%.1f s", time.Since(began).Seconds())
}

func idleCommands(r *server) (perSecond float64) {
	const idle = 10 * time.Second
	others := func() float64 {
		return r.info("stats", "total_commands_processed:") - r.info("commandstats", "cmdstat_ping:calls=")
	}
	before := others()
	time.Sleep(idle)
	const ownInfos = 2
	return (others() - before - ownInfos) / idle.Seconds()
}

// listUsage runs the subcommand, and finds in Redis's slow log the longest that it held Redis.
func (l *lab) listUsage(c contender) (took, longest time.Duration) {
	client := c.redis[0].client
	check(client.Do(l.ctx, "CONFIG", "SET", "slowlog-log-slower-than", 500).Err())
	check(client.Do(l.ctx, "CONFIG", "SET", "slowlog-max-len", 100_000).Err())
	check(client.Do(l.ctx, "SLOWLOG", "RESET").Err())
	began := time.Now()
	out := l.output(filepath.Join(l.dir, "cellproxy"), "usage", "api", "--over", "80%", "--addr", c.front.addr)
	took = time.Since(began)
	if found := strings.Count(out, "account:monthly"); found != customers/1000 || took > 2*time.Second && !strings.Contains(out, "Reading:") {
		check(fmt.Errorf("usage found %d counters, or showed no progress: %.200q", found, out))
	}
	for _, entry := range must(client.SlowLogGet(l.ctx, 100_000).Result()) {
		longest = max(longest, entry.Duration)
	}
	return took, longest
}
