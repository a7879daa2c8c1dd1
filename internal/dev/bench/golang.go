package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// A goPair is two Go benchmarks to set side by side.
type goPair struct{ title, dir, ours, peer string }

var goPeers = []goPair{
	{"Memory store, beside throttled's with a key cap", "gcra", "Memory/ours", "Memory/throttled"},
	{"Memory store, beside throttled's with none", "gcra", "Memory/ours", "Memory/throttled-uncapped"},
	{"Memory store, beside x/time/rate", "gcra", "Memory/ours", "Memory/xtime"},
	{"Fixed window in memory, beside ulule/limiter's", "gcra", "Memory/fixed", "Memory/ulule"},
	{"Fixed window in memory, beside httprate's sliding one", "gcra", "Memory/fixed", "Memory/httprate"},
	{"Sliding window in memory, beside ulule/limiter's fixed one", "gcra", "Memory/sliding", "Memory/ulule"},
	{"Sliding window in memory, beside httprate's", "gcra", "Memory/sliding", "Memory/httprate"},
	{"redisstore, 64 goroutines, beside redis_rate", "gcra/redisstore", "Redis/ours/goroutines=64", "Redis/redis_rate/goroutines=64"},
	{"redisstore, 1 goroutine, beside redis_rate", "gcra/redisstore", "Redis/ours/goroutines=1", "Redis/redis_rate/goroutines=1"},
	{"Fixed window on Redis, 64 goroutines, beside ulule/limiter's", "gcra/redisstore", "Redis/fixed/goroutines=64", "Redis/ulule/goroutines=64"},
	{"Sliding window on Redis, 64 goroutines, beside the same", "gcra/redisstore", "Redis/sliding/goroutines=64", "Redis/ulule/goroutines=64"},
	{"Middleware, beside throttled's", "gcra/httplimit", "Middleware/ours", "Middleware/throttled"},
	{"Middleware with no headers, beside the same", "gcra/httplimit", "Middleware/ours-no-headers", "Middleware/throttled"},
	{"Matching 10,000 rules, beside 10", "internal/rules", "Match/rules=10000", "Match/rules=10"},
}

// goTricks are the code that is there only for speed, beside the plain way.
var goTricks = []goPair{
	{"Raw system calls: CPU for a round trip", "internal/socket", "Exchange/raw", "Exchange/plain"},
	{"Prefetching: a pipeline's keys, of a million", "internal/store/memory/keyspace", "Pipeline/prefetched", "Pipeline/plain"},
	{"The minifier: 100 calls in place", "internal/store/redis/script", "Eval/minified", "Eval/source"},
	{"The Go limiter's shortcut to a memory store", "gcra", "Shortcut/with", "Shortcut/without"},
	{"The gateways' ballast: a call to /json", "internal/door/gateway", "Ballast/with", "Ballast/without"},
	{"Counting a known window in place", "internal/store/memory", "Count/with", "Count/without"},
}

func goBenchmarks(l *lab) string {
	return l.compare(newTable("In Go", "Ours", "The other", "Ratio of speeds"), goPeers)
}

func tricks(l *lab) string {
	return l.compare(newTable("", "With", "Without", "Ratio of speeds"), goTricks)
}

func (l *lab) compare(t *table, pairs []goPair) string {
	nanos := func(s sample) float64 { return 1e9 / s.rate }
	var built []string
	for _, pair := range pairs {
		binary := filepath.Join(l.dir, filepath.Base(pair.dir)+".test")
		if !slices.Contains(built, binary) {
			l.output("go", "test", "-c", "-o", binary, "./"+pair.dir)
			built = append(built, binary)
		}
		all := l.alternate([]contender{{name: pair.ours}, {name: pair.peer}}, func(c contender) sample {
			pattern := "^Benchmark" + regexp.MustCompile("/").ReplaceAllLiteralString(c.name, "$/^") + "$"
			out := l.output(binary, "-test.run=^$", "-test.benchtime=700ms", "-test.bench="+pattern)
			found := regexp.MustCompile(`([0-9.]+) ns/op`).FindStringSubmatch(out)
			if found == nil {
				check(fmt.Errorf("%s printed %q", c.name, out))
			}
			return sample{rate: 1e9 / must(strconv.ParseFloat(found[1], 64))}
		})
		t.row(pair.title, fmt.Sprintf("%.0f ns", all[0].of(nanos).median()), fmt.Sprintf("%.0f ns", all[1].of(nanos).median()),
			all[0].over(all[1], rate).ratio())
	}
	return t.String()
}
