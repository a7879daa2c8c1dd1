package gcra_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
)

func TestTheShortcutAnswersAsACallDoes(t *testing.T) {
	for _, limit := range []gcra.Limit{gcra.Per(7, time.Second), gcra.Fixed(7, time.Second), gcra.Sliding(7, time.Second), gcra.Log(7, time.Second)} {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 0))
			short, long := gcra.New(gcra.NewMemory(), limit).WithPrefix("p:"), gcra.New(gcra.NewMemory(), limit).WithoutShortcut()
			for step := range 1000 {
				time.Sleep(time.Duration(random.Int64N(int64(300 * time.Millisecond))))
				cost := random.Int64N(10) - 1
				got, gotErr := short.AllowN(t.Context(), "k", cost)
				if want, err := long.AllowN(t.Context(), "k", cost); got != want || gotErr != nil || err != nil {
					t.Fatalf("%v, step %d, cost %d: %+v, %v; want %+v, %v", limit, step, cost, got, gotErr, want, err)
				}
			}
		})
	}
}

func BenchmarkShortcut(b *testing.B) {
	with := gcra.New(gcra.NewMemory(), gcra.Per(1000, time.Second).WithBurst(1e9))
	for name, limiter := range map[string]*gcra.Limiter{"with": with, "without": with.WithoutShortcut()} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				if res, err := limiter.Allow(ctx, "k"); !res.Allowed {
					b.Fatal(res, err)
				}
			}
		})
	}
}
