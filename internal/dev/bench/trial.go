package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/lua"
)

// A contender is one way to get a decision.
type contender struct {
	name  string
	front *server   // what clients talk to
	redis []*server // whose time is counted
	proxy *server
	// sidecars are more proxies, which share the load with the first.
	sidecars []*server
	// verb goes before a call's key and arguments.
	verb []string
}

func (c contender) named(name string) contender {
	c.name = name
	return c
}

var throttleVerb = []string{"CL.THROTTLE"}

func (l *lab) viaProxy(r *server, args ...string) contender {
	p := l.proxy(append([]string{"--upstream", r.addr}, args...)...)
	return contender{name: "cellproxy on Redis", front: p, redis: []*server{r}, proxy: p, verb: throttleVerb}
}

func (l *lab) embedded() contender {
	p := l.proxy()
	return contender{name: "cellproxy embedded", front: p, proxy: p, verb: throttleVerb}
}

func (l *lab) viaScript(r *server, source string) contender {
	sha := must(r.client.ScriptLoad(l.ctx, source).Result())
	return contender{name: "one EVALSHA per call", front: r, redis: []*server{r}, verb: []string{"EVALSHA", sha, "1"}}
}

// peer is redis-cell, or the script where the module was not named.
func (l *lab) peer() contender {
	if l.module == "" {
		return l.viaScript(l.redis(), lua.Throttle())
	}
	r := l.redis("--loadmodule", l.module)
	return contender{name: "redis-cell", front: r, redis: []*server{r}, verb: throttleVerb}
}

// A sample is one run of one contender. Times are microseconds.
type sample struct {
	rate, p50, p99     float64
	redisCPU, proxyCPU float64 // per call
	nginxCPU           float64 // per request
	allocations        float64 // per call, in cellproxy
	admitted, sent     float64 // under --sync-interval
	shed, failed       float64 // shares of the calls, under overload
}

// measure empties the stores, and counts what they spend on a load of n calls.
func (l *lab) measure(c contender, n int, load func() sample) sample {
	l.empty(c)
	return measureAsIs(c, n, load)
}

func (l *lab) empty(c contender) {
	stores := c.redis
	if len(stores) == 0 {
		stores = []*server{c.front}
	}
	for _, s := range stores {
		check(s.client.FlushAll(l.ctx).Err())
	}
}

func measureAsIs(c contender, n int, load func() sample) sample {
	spent := func() (redis, proxy time.Duration, allocations float64) {
		for _, r := range c.redis {
			redis += r.cpu()
		}
		if c.proxy != nil {
			if proxy = c.proxy.cpu(); c.proxy.metrics != "" {
				allocations = c.proxy.metric("go_memstats_mallocs_total")
			}
		}
		for _, s := range c.sidecars {
			proxy += s.cpu()
		}
		return redis, proxy, allocations
	}
	redis0, proxy0, allocations0 := spent()
	s := load()
	redis1, proxy1, allocations1 := spent()
	s.redisCPU, s.proxyCPU = micros(redis1-redis0)/float64(n), micros(proxy1-proxy0)/float64(n)
	s.allocations = (allocations1 - allocations0) / float64(n)
	return s
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// A series is a contender's samples, one for each round.
type series []sample

// alternate runs each contender once a round, and starts each round with another.
func (l *lab) alternate(contenders []contender, run func(contender) sample) []series {
	all := make([]series, len(contenders))
	for round := range l.rounds {
		for i := range contenders {
			i = (i + round) % len(contenders)
			all[i] = append(all[i], run(contenders[i]))
		}
	}
	return all
}

type figure func(sample) float64

func rate(s sample) float64        { return s.rate }
func p50(s sample) float64         { return s.p50 }
func p99(s sample) float64         { return s.p99 }
func redisCPU(s sample) float64    { return s.redisCPU }
func proxyCPU(s sample) float64    { return s.proxyCPU }
func nginxCPU(s sample) float64    { return s.nginxCPU }
func totalCPU(s sample) float64    { return s.redisCPU + s.proxyCPU }
func allocations(s sample) float64 { return s.allocations }

// A spread is some figures, sorted.
type spread []float64

func (s series) of(f figure) (values spread) {
	for _, one := range s {
		values = append(values, f(one))
	}
	slices.Sort(values)
	return values
}

// over divides round by round, so that a slow spell of the machine cancels out.
func (s series) over(peer series, f figure) (ratios spread) {
	for i := range s {
		ratio := 0.0 // for a figure that the peer lacks
		if f(peer[i]) != 0 {
			ratio = f(s[i]) / f(peer[i])
		}
		ratios = append(ratios, ratio)
	}
	slices.Sort(ratios)
	return ratios
}

func (s spread) median() float64 { return (s[len(s)/2] + s[(len(s)-1)/2]) / 2 }

func (s spread) ratio() string {
	if s.median() == 0 {
		return ""
	}
	return fmt.Sprintf("**%.2fx** (%.2f–%.2f)", s.median(), s[0], s[len(s)-1])
}

func (s spread) thousands() string {
	return fmt.Sprintf("%.0fk (%.0f–%.0f)", s.median()/1e3, s[0]/1e3, s[len(s)-1]/1e3)
}

func (s spread) micros() string {
	switch m := s.median(); {
	case m == 0:
		return ""
	case m < 10:
		return fmt.Sprintf("%.2f µs", m)
	default:
		return fmt.Sprintf("%.0f µs", m)
	}
}

// A table is Markdown.
type table struct{ strings.Builder }

func newTable(heads ...string) *table {
	t := new(table)
	t.row(heads...)
	t.WriteString(strings.Repeat("|---", len(heads)) + "|\n")
	return t
}

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
