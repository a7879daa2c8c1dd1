package gcra_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
)

func TestMemoryConforms(t *testing.T) {
	storetest.Run(t, func(*testing.T) gcra.Store { return gcra.NewMemory() })
}

func TestKnownKeyAllocatesNothing(t *testing.T) {
	limiter, ctx := gcra.New(gcra.NewMemory(), storetest.Hourly(50)), t.Context()
	// The first run, which is not counted, adds the key. The last fifty are denied.
	allocs := testing.AllocsPerRun(100, func() {
		if _, err := limiter.Allow(ctx, "k"); err != nil {
			t.Fatal(err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a call", allocs)
	}
}

func TestFullMemoryRefusesOnlyNewDebts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, ctx := gcra.NewMemorySize(2), t.Context()
		l := gcra.New(store, gcra.Per(1, time.Millisecond))
		if res, err := l.Allow(ctx, "a"); err != nil || !res.Allowed {
			t.Fatal(res, err)
		}
		if _, err := gcra.AllowAll(ctx, store, 1, l.Bucket("b"), l.Bucket("c")); !errors.Is(err, gcra.ErrFull) {
			t.Fatalf("two keys into room for one: %v", err)
		}
		for _, step := range []struct {
			after   time.Duration
			key     string
			cost    int64
			allowed bool
			err     error
		}{
			{0, "c", 1, true, nil},
			{0, "b", 1, false, gcra.ErrFull},
			{0, "b", 0, true, nil},
			{0, "b", 2, false, nil},
			{0, "a", 1, false, nil},
			{time.Millisecond, "b", 1, true, nil},
		} {
			time.Sleep(step.after)
			if res, err := l.AllowN(ctx, step.key, step.cost); !errors.Is(err, step.err) || res.Allowed != step.allowed {
				t.Fatalf("%+v: %+v, %v", step, res, err)
			}
		}
	})
}

func TestDecideRefusesTimesOutOfRange(t *testing.T) {
	for _, at := range []struct{ arrival, now int64 }{{-1, 0}, {0, -1}, {7, math.MaxInt64 - 1}} {
		if _, next, err := gcra.Decide(storetest.Hourly(1), 1, at.arrival, at.now); !errors.Is(err, gcra.ErrInvalid) || next != at.arrival {
			t.Errorf("%+v: next %d, %v", at, next, err)
		}
	}
}

func TestWaitReleasesCallersOneIntervalApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := gcra.New(gcra.NewMemory(), gcra.Per(1, time.Second).WithBurst(2)), time.Now()
		var wg sync.WaitGroup
		for _, want := range []time.Duration{0, 0, time.Second, 2 * time.Second, 3 * time.Second} {
			wg.Go(func() {
				if err := l.Wait(t.Context(), "k"); err != nil || time.Since(start) != want {
					t.Errorf("released after %v with %v, want %v", time.Since(start), err, want)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestWaitFailsAtOnceOnlyIfTheDeadlineCannotBeMet(t *testing.T) {
	const longestBurst = 200 * 365 * 24 * 3600 // leaves no room for MaxWait
	for _, tt := range []struct {
		name           string
		burst          int64
		deadline, took time.Duration
		err            error
	}{
		{"in time", 1, time.Second + 1, time.Second, nil},
		{"just too late", 1, time.Second - 1, 0, gcra.ErrDeadline},
		{"in time, with no slot to reserve", longestBurst, time.Minute, time.Second, nil},
		{"too late, with no slot to reserve", longestBurst, time.Second - 1, 0, gcra.ErrDeadline},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, start := gcra.New(gcra.NewMemory(), gcra.Per(1, time.Second).WithBurst(tt.burst)), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), tt.deadline)
				defer cancel()
				if err := l.WaitN(ctx, "k", tt.burst); err != nil {
					t.Fatal(err)
				}
				if err := l.Wait(ctx, "k"); !errors.Is(err, tt.err) || time.Since(start) != tt.took {
					t.Errorf("%v after %v, want %v after %v", err, time.Since(start), tt.err, tt.took)
				}
			})
		})
	}
}
