package main

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/socket"
)

// fill makes n keys, of 16 bytes each, that last for a period in seconds.
func fill(c contender, n int, period string) {
	args := slices.Concat(c.verb, []string{"", "100", "1", period})
	check(exchange(c.front.addr, n, 1000, func(dst []byte, i int) []byte {
		args[len(c.verb)] = keyName(i)
		return resp.AppendCommand(dst, args...)
	}, allowedReply, nil))
}

// manyConnections is 10,000, unless the proxy may not open files for so many.
var manyConnections = min(10_000, socket.MaxOpen()*48/100)

func memory(l *lab) string {
	t := newTable("Memory", "")
	for _, c := range []contender{l.viaProxy(l.redis()), l.embedded()} {
		t.row(fmt.Sprintf("An idle connection at %d, %s", manyConnections, c.name), fmt.Sprintf("%.1f KB", idleConnections(c, manyConnections)/1000))
	}
	l.stopAll()
	for _, c := range []contender{l.viaProxy(l.redis()), l.peer()} {
		const keys = 1_000_000
		before := c.redis[0].info("memory", "used_memory:")
		fill(c, keys, "3600")
		t.row("A key in Redis, "+c.name, fmt.Sprintf("%.0f bytes", (c.redis[0].info("memory", "used_memory:")-before)/keys))
	}
	l.stopAll()
	const keys = 10_000_000
	c := l.embedded()
	before := c.proxy.resident()
	fill(c, keys, "15")
	held := c.proxy.info("memory", "held_keys:")
	t.row(fmt.Sprintf("A key at %.1f million, embedded", held/1e6), fmt.Sprintf("%.0f bytes", (c.proxy.resident()-before)/held))
	looked, deadline := time.Now(), time.Now().Add(time.Minute)
	waits := must(watch(c.front.addr, 0, func() bool {
		if time.Since(looked) < time.Second {
			return false
		}
		looked = time.Now()
		held = c.proxy.info("memory", "held_keys:")
		return held < keys/100 || looked.After(deadline)
	}))
	if held >= keys/100 {
		check(fmt.Errorf("%.0f expired keys were not swept", held))
	}
	t.row("The slowest call while those expire and are swept", fmt.Sprintf("%.1f ms", waits.quantile(1)/1000))
	return t.String()
}

// idleConnections returns the resident bytes for each, after it has been used.
func idleConnections(c contender, n int) float64 {
	before := c.proxy.resident()
	for i := range n {
		conn := must(net.Dial("tcp", c.front.addr))
		defer func() { _ = conn.Close() }()
		replies := resp.NewReplies(conn)
		for _, request := range []string{"CL.THROTTLE " + keyName(i) + " 100 10 60", "GET other"} {
			var frame []byte
			must(conn.Write(resp.AppendCommand(nil, strings.Fields(request)...)))
			check(replies.Pass(&frame))
			check(allowedReply(frame))
		}
	}
	return (c.proxy.resident() - before) / float64(n)
}

func stateSizes(l *lab) string {
	const key, start, gap = "user:123456", 1_800_000_000_000, 86_400_000 / 500
	c := l.viaProxy(l.redis())
	t := newTable("Algorithm", "Bytes a key at 500 a day")
	row := func(name, command string) {
		check(c.front.client.FlushAll(l.ctx).Err())
		check(exchange(c.front.addr, 500, 1, func(dst []byte, i int) []byte {
			return resp.AppendCommand(dst, strings.Fields(fmt.Sprint(command, " AT ", start+i*gap))...)
		}, noError, nil))
		t.row("`"+name+"`", fmt.Sprint(must(c.front.client.MemoryUsage(l.ctx, key, 0).Result())))
	}
	for _, name := range algorithmNames {
		row(name, "CL.LIMIT "+key+" 500 1d USING "+name)
	}
	row("RL.REDUCE", "RL.PREDUCE "+key+" 500 86400000")
	return t.String()
}

func growth(l *lab) string {
	t := newTable("CPU per decision, in Redis and the proxy", "Small", "Large", "Ratio")
	// One core can take over the default second to open and serve so many connections at once.
	starts := []func() contender{func() contender { return l.viaProxy(l.redis(), "--timeout", "10s") }, l.embedded}
	compare := func(title string, small, large contender, run func(c contender, large bool) sample) {
		all := l.alternate([]contender{small, large}, func(c contender) sample { return run(c, c.front == large.front) })
		t.row(title+", "+small.name, all[0].of(totalCPU).micros(), all[1].of(totalCPU).micros(), all[1].over(all[0], totalCPU).ratio())
		l.stopAll()
	}
	for _, start := range starts {
		small, large := start(), start()
		fill(small, 1e6, "3600")
		fill(large, 1e7, "3600")
		compare("1 and 10 million keys", small, large, func(c contender, large bool) sample {
			ld := load{calls: 5e5, conns: 50, pipeline: 16, keys: 1e6, args: "100 1 3600"}
			if large {
				ld.keys = 1e7
			}
			return measureAsIs(c, ld.calls, func() sample { return l.benchmark(c, ld) })
		})
		compare(fmt.Sprintf("1000 and %d connections", manyConnections), start(), start(), func(c contender, large bool) sample {
			ld := load{calls: 400_000, conns: 1000, pipeline: 1, keys: manyKeys, args: "100 10 60"}
			if large {
				ld.conns = manyConnections
			}
			s := l.measure(c, ld.calls, func() sample { return l.benchmark(c, ld) })
			l.await("the clients have left", func() bool { return c.proxy.metric("cellproxy_clients") < 10 })
			return s
		})
	}
	return t.String()
}
