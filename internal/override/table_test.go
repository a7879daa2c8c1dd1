package override

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestASweepRemovesJustWhatHasEnded(t *testing.T) {
	var now int64
	table := &Table{Clock: func() int64 { return now }}
	ends, random := map[Name]int64{}, rand.New(rand.NewPCG(29, 4))
	for range 60 {
		for range 1000 {
			c := &Change{Name: Name{Kind(random.IntN(3)), "d", fmt.Sprint("ip=", random.IntN(5000))}}
			terms := Terms{Until: now + 1000*(1+random.Int64N(20)), HasCount: true}
			if c.Kind == Override && random.IntN(3) == 0 {
				terms.Until = 0
			}
			if delete(ends, c.Name); random.IntN(5) > 0 {
				c.Value, ends[c.Name] = terms.Encode(), terms.Until
			}
			_ = table.Change(t.Context(), []*Change{c})
		}
		now += 1000
		table.Sweep()
		maps.DeleteFunc(ends, func(_ Name, end int64) bool { return end != 0 && end <= now })
		held := map[Name]int64{}
		for name, value := range table.All() {
			held[name] = endOf(value)
		}
		if !maps.Equal(held, ends) {
			t.Fatalf("at %d ms it has %d records, and not %d", now, len(held), len(ends))
		}
	}
	now += 100_000
	if table.Sweep(); len(table.Ended(now, 1)) > 0 {
		t.Error("a sweep of many records leaves some")
	}
}

// BenchmarkBanFlood bans a new caller at each step of the clock. The time for each should not depend on how many are banned.
func BenchmarkBanFlood(b *testing.B) {
	for _, banned := range []int64{1000, MaxBanFor} {
		b.Run(fmt.Sprint("banned=", banned), func(b *testing.B) {
			const step = 100 // milliseconds
			var now int64
			table := &Table{Clock: func() int64 { return now }}
			ban := func() {
				now += step
				table.BanFor("d", fmt.Sprint("ip=", now), Terms{Until: now + banned*step})
			}
			for range banned {
				ban()
			}
			for b.Loop() {
				ban()
			}
		})
	}
}
