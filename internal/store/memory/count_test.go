package memory

import (
	"strconv"
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// BenchmarkCount charges known keys with Count, and in the way that serves every algorithm.
func BenchmarkCount(b *testing.B) {
	limit := algorithm.Limit{Algorithm: fixed.Algorithm, Capacity: algorithm.MaxInteger, Period: 3_600_000}
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	for name, decide := range map[string]func(*keyspace.Space, *engine.Call){"with": Decide, "without": decideOne} {
		b.Run(name, func(b *testing.B) {
			space := keyspace.New(keyspace.DefaultMaxKeys)
			var c engine.Call
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.Reset()
				c.Add(keys[i%len(keys)], limit, 1)
				if decide(space, &c); c.Err != nil || !c.Allowed() {
					b.Fatal(c.Err)
				}
			}
		})
	}
}
