package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/lua"
)

const manyKeys = 100_000

var (
	unpipelined = load{"No pipeline, 100,000 keys", 300_000, 50, 1, manyKeys, "100 10 60"}
	pipelined   = load{"Pipeline 16, 100,000 keys", 1_000_000, 50, 16, manyKeys, "100 10 60"}
	hotKey      = load{"Pipeline 16, one key", 1_000_000, 50, 16, 1, "100000000 1000 1"}
)

func core(l *lab) string {
	r := l.redis()
	contenders := []contender{l.peer(), l.viaProxy(r), l.embedded()}
	if l.module != "" {
		contenders = append(contenders, l.viaScript(r, lua.Throttle()))
	}
	contenders = append(contenders, contender{name: "plain SET", front: r, redis: []*server{r}, verb: []string{"SET"}})
	var text strings.Builder
	var panels []panel
	rows := map[load]string{unpipelined: unpipelinedRow, pipelined: pipelinedRow, hotKey: hotKeyRow}
	for _, ld := range []load{unpipelined, pipelined, hotKey} {
		all := l.race(ld.title, contenders, func(c contender) sample {
			if c.verb[0] != "SET" {
				return l.throttles(c, ld)
			}
			set := ld
			set.args = "1800000000000000000"
			return l.measure(c, ld.calls, func() sample { return l.benchmark(c, set) })
		})
		l.headline(rows[ld], all[1], all[0])
		if ld == pipelined {
			l.headline(embeddedRow, all[2], all[0])
		}
		fmt.Fprintf(&text, "**%s**, `%s`; ratios to %s\n\n", ld.title, ld.args, contenders[0].name)
		t := newTable("", "A second", "Ratio", "p50", "p99", "Redis CPU", "Ratio", "Proxy CPU", "Allocations")
		p := panel{title: ld.title}
		for i, s := range all {
			allocated := ""
			if contenders[i].proxy != nil {
				allocated = fmt.Sprintf("%.3f", s.of(allocations).median())
			}
			rateRatio, cpuRatio := s.over(all[0], rate).ratio(), s.over(all[0], redisCPU).ratio()
			if i == 0 {
				rateRatio, cpuRatio = "", ""
			}
			t.row(contenders[i].name, s.of(rate).thousands(), rateRatio, s.of(p50).micros(), s.of(p99).micros(),
				s.of(redisCPU).micros(), cpuRatio, s.of(proxyCPU).micros(), allocated)
			p.bars = append(p.bars, bar{contenders[i].name, s.of(rate).median(), s.of(redisCPU).median()})
		}
		text.WriteString(t.String() + "\n")
		panels = append(panels, p)
	}
	if l.write {
		check(os.WriteFile(chartFile, []byte(chart(panels)), 0o644))
	}
	return text.String()
}

// latency has its own client: redis-benchmark's histogram is too coarse here.
func latency(l *lab) string {
	contenders := []contender{l.peer(), l.viaProxy(l.redis()), l.embedded()}
	const calls = 20_000
	all := l.alternate(contenders, func(c contender) sample {
		return l.measure(c, calls, func() sample {
			var waits spread
			check(exchange(c.front.addr, calls, 1, throttleRequests(c), allowedReply, func(d time.Duration) bool {
				waits = append(waits, micros(d))
				return true
			}))
			slices.Sort(waits)
			return sample{p50: waits.median(), p99: waits.quantile(.99)}
		})
	})
	t := newTable("One connection, no pipeline", "p50", "Ratio", "p99")
	for i, s := range all {
		t.row(contenders[i].name, s.of(p50).micros(), s.over(all[0], p50).ratio(), s.of(p99).micros())
	}
	return t.String()
}

var keyNames = func() (names []string) {
	for i := range manyKeys {
		names = append(names, keyName(i))
	}
	return names
}()

func throttleRequests(c contender) func([]byte, int) []byte {
	args := slices.Concat(c.verb, []string{"", "100", "10", "60"})
	return func(dst []byte, _ int) []byte {
		args[len(c.verb)] = keyNames[rand.IntN(manyKeys)]
		return resp.AppendCommand(dst, args...)
	}
}

// allowedReply takes an allowed CL.THROTTLE's reply, or GET's for no key.
func allowedReply(frame []byte) error {
	if text := resp.View(frame); !strings.HasPrefix(text, "*5\r\n:0\r\n:101\r\n") && text != "$-1\r\n" {
		return fmt.Errorf("a wrong reply: %q", frame)
	}
	return nil
}

func mixed(l *lab) string {
	r := l.redis()
	contenders := []contender{l.viaScript(r, lua.Throttle()), l.viaProxy(r)}
	hop := contenders[0]
	hop.front = l.haproxy(r.addr)
	contenders = append(contenders, hop)
	const calls, workers = 96_000, 50
	t := newTable("GET and CL.THROTTLE in turn", contenders[0].name, contenders[1].name, "Ratio", "The EVALSHA behind haproxy")
	report := func(title string, run func(contender) sample) {
		all := l.alternate(contenders, func(c contender) sample { return l.measure(c, calls, func() sample { return run(c) }) })
		t.row(title, all[0].of(rate).thousands(), all[1].of(rate).thousands(), all[1].over(all[0], rate).ratio(),
			all[2].over(all[0], rate).ratio())
	}
	report("50 connections, pipeline 16", func(c contender) sample {
		return together(workers, calls, func(int) error {
			throttle := throttleRequests(c)
			return exchange(c.front.addr, calls/workers, 16, func(dst []byte, i int) []byte {
				if i%2 == 0 {
					return resp.AppendCommand(dst, "GET", "other")
				}
				return throttle(dst, i)
			}, allowedReply, nil)
		})
	})
	report("rueidis, 50 goroutines on one connection", func(c contender) sample {
		client := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{c.front.addr}, PipelineMultiplex: -1}))
		defer client.Close()
		return together(workers, calls, func(int) error {
			for range calls / workers / 2 {
				if err := client.Do(l.ctx, client.B().Get().Key("other").Build()).Error(); !rueidis.IsRedisNil(err) {
					return fmt.Errorf("GET: %w", err)
				}
				throttle := client.B().Arbitrary(c.verb...).Keys(keyNames[rand.IntN(manyKeys)]).Args("100", "10", "60")
				if reply, err := client.Do(l.ctx, throttle.Build()).AsIntSlice(); err != nil || reply[0] != 0 {
					return fmt.Errorf("CL.THROTTLE gave %v: %w", reply, err)
				}
			}
			return nil
		})
	})
	return t.String()
}

func relay(l *lab) string {
	r := l.redis()
	h := l.haproxy(r.addr)
	contenders := []contender{{name: "haproxy", front: h, redis: []*server{r}, proxy: h}, l.viaProxy(r)}
	t := newTable("Relayed, 50 connections", "haproxy", "cellproxy", "Ratio", "haproxy CPU", "cellproxy CPU")
	for _, ld := range []load{{"no pipeline", 200_000, 50, 1, manyKeys, ""}, {"pipeline 16", 1_500_000, 50, 16, manyKeys, ""}} {
		for _, verb := range []string{"SET", "GET"} {
			all := l.alternate(contenders, func(c contender) sample {
				if c.verb, ld.args = []string{verb}, ""; verb == "SET" {
					ld.args = "value"
				}
				return measureAsIs(c, ld.calls, func() sample { return l.benchmark(c, ld) })
			})
			t.row(verb+", "+ld.title, all[0].of(rate).thousands(), all[1].of(rate).thousands(), all[1].over(all[0], rate).ratio(),
				all[0].of(proxyCPU).micros(), all[1].of(proxyCPU).micros())
		}
	}
	return t.String()
}

func fairness(l *lab) string {
	r := l.redis()
	t := newTable("Beside one client with a pipeline of 10,000", "That client, a second", "Another client's p50", "p99")
	deep := load{calls: 2_000_000, conns: 1, pipeline: 10_000, keys: manyKeys, args: pipelined.args}
	contenders := []contender{l.viaProxy(r), l.embedded()}
	if l.module != "" {
		contenders = append(contenders, l.peer())
	}
	all := l.alternate(contenders, func(c contender) sample {
		var finished atomic.Bool
		defer finished.Store(true)
		var waits spread
		watched := make(chan error, 1)
		go func() {
			var err error
			waits, err = watch(c.front.addr, time.Millisecond, finished.Load)
			watched <- err
		}()
		s := l.measure(c, deep.calls, func() sample { return l.benchmark(c, deep) })
		finished.Store(true)
		check(<-watched)
		s.p50, s.p99 = waits.median(), waits.quantile(.99)
		return s
	})
	for i, s := range all {
		t.row(contenders[i].name, s.of(rate).thousands(), s.of(p50).micros(), s.of(p99).micros())
	}
	check(r.client.ConfigResetStat(l.ctx).Err())
	l.throttles(contenders[0], pipelined)
	held := func(quantile string) float64 { return r.info("latencystats", `evalsha:.*`+quantile+`=`) }
	return t.String() + fmt.Sprintf("\nUnder 50 connections with pipeline 16, a batch holds Redis for %.0f µs at the median, and %.0f µs at p99.\n",
		held("p50"), held("p99"))
}

var algorithmNames = []string{"gcra", "fixed", "sliding", "counters", "log"}

func algorithms(l *lab) string {
	r := l.redis()
	proxied, limit, smyte := l.viaProxy(r), l.viaScript(r, lua.Limit()), l.viaScript(r, lua.RL())
	ld := pipelined
	ld.calls = 200_000
	run := func(c contender, args string) sample {
		ld := ld
		ld.args = args
		return l.measure(c, ld.calls, func() sample { return l.benchmark(c, ld) })
	}
	as := func(verb string) contender {
		c := proxied
		c.verb = []string{verb}
		return c
	}
	t := newTable("Pipeline 16, 100,000 keys", "One EVALSHA per call", "cellproxy", "Ratio", "Redis CPU", "Ratio")
	row := func(title string, all []series) {
		t.row(title, all[0].of(rate).thousands(), all[1].of(rate).thousands(), all[1].over(all[0], rate).ratio(),
			all[1].of(redisCPU).micros(), all[1].over(all[0], redisCPU).ratio())
	}
	for _, name := range algorithmNames {
		row("`"+name+"`", l.alternate([]contender{limit, as("CL.LIMIT")}, func(c contender) sample { return run(c, "100 600 USING "+name) }))
	}
	row("`RL.REDUCE`", l.alternate([]contender{smyte, as("RL.REDUCE")}, func(c contender) sample {
		if c.proxy == nil {
			return run(c, "reduce 100 600")
		}
		return run(c, "100 600")
	}))
	ld = pipelined
	all := l.alternate([]contender{proxied, as("CL.LIMIT")}, func(c contender) sample {
		if c.verb[0] == "CL.LIMIT" {
			return run(c, "10 60 BURST 101")
		}
		return run(c, ld.args)
	})
	return t.String() + "\nA single `gcra` CL.LIMIT takes " + all[1].over(all[0], totalCPU).ratio() +
		" the CPU of the same CL.THROTTLE, in Redis and the proxy together.\n"
}
