package limits_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/call"
	"github.com/cellproxy/cellproxy/internal/limits/limitstest"
)

// BenchmarkRedisTime reports Redis's own time for a call: in a batch of 24,
// which is a full round, and through the standalone script.
func BenchmarkRedisTime(b *testing.B) {
	places := limitstest.Start(b)
	commands := map[string]string{"bucket": "RL.REDUCE bucket%d 500 86400"}
	for _, name := range algorithms {
		commands[name] = "CL.LIMIT " + name + "%d 500 1d STRICT USING " + name
	}
	for name, command := range commands {
		b.Run(name, func(b *testing.B) {
			calls := make([]*call.Call, 24)
			var batched, alone time.Duration
			for round := 0; b.Loop(); round++ {
				key := func(i int) int { return round%100*len(calls) + i }
				batched += scriptTime(b, places[1], func() {
					for i := range calls {
						calls[i] = parse(b, places[1], command, key(i))
					}
					places[1].Decide(b, calls...)
				})
				alone += scriptTime(b, places[2], func() {
					for i := range calls {
						places[2].Do(b, fields(command, key(i))...)
					}
				})
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(batched)/float64(b.N*len(calls)), "batched-ns/call")
			b.ReportMetric(float64(alone)/float64(batched), "x-standalone")
		})
	}
}

func scriptTime(b *testing.B, p *limitstest.Place, run func()) time.Duration {
	p.Client.ConfigResetStat(b.Context())
	run()
	var calls, micros time.Duration
	stat := p.Client.InfoMap(b.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	if _, err := fmt.Sscanf(stat, "calls=%d,usec=%d", &calls, &micros); err != nil {
		b.Fatal(err)
	}
	return micros * time.Microsecond
}

// BenchmarkBytesPerKey reports MEMORY USAGE for an 11-byte key, after 500 calls spread over a day.
func BenchmarkBytesPerKey(b *testing.B) {
	const key, start, gap = "user:123456", 1_800_000_000_000, 86_400_000 / 500
	p := limitstest.Start(b)[1]
	commands := map[string]string{"bucket": "RL.PREDUCE %s 500 86400000 AT %d"}
	for _, name := range algorithms {
		commands[name] = "CL.LIMIT %s 500 1d AT %d USING " + name
	}
	for name, command := range commands {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p.Client.Del(b.Context(), key)
				for i := range 500 {
					p.Do(b, fields(command, key, start+i*gap)...)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(p.Client.MemoryUsage(b.Context(), key, 0).Val()), "bytes/key")
		})
	}
}
