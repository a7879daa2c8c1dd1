package outage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const timeout = time.Second

type storeFunc func(context.Context, gcra.Request) (gcra.Result, error)

func (f storeFunc) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	return f(ctx, req)
}

func failing(err error) gcra.Store {
	return storeFunc(func(context.Context, gcra.Request) (gcra.Result, error) {
		return gcra.Result{}, fmt.Errorf("store: %w", err)
	})
}

// freezer is a memory store that is silent about the keys for which it is told to be.
type freezer struct {
	gcra.Store
	keys sync.Map
}

func (f *freezer) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	if _, ok := f.keys.Load(req.Key); ok {
		return frozen{}.Take(ctx, req)
	}
	return f.Store.Take(ctx, req)
}

// withFreezer runs test on a fake clock, and lets the last probe end.
func withFreezer(t *testing.T, test func(*testing.T, *freezer)) {
	synctest.Test(t, func(t *testing.T) {
		f := &freezer{Store: gcra.NewMemory()}
		defer time.Sleep(2 * timeout)
		defer f.keys.Clear()
		test(t, f)
	})
}

func TestConforms(t *testing.T) {
	for name, open := range map[string]func(*testing.T) gcra.Store{
		"store up": func(*testing.T) gcra.Store { return outage.New(gcra.NewMemory(), outage.Deny, time.Minute, nil) },
		"Local, store down": func(*testing.T) gcra.Store {
			// Reset is the one call that Local does not stand in for.
			resets, down := gcra.NewMemory(), failing(rediserr.Reply("LOADING"))
			return outage.New(storeFunc(func(ctx context.Context, req gcra.Request) (gcra.Result, error) {
				if req.Cost < -1e18 {
					return resets.Take(ctx, req)
				}
				return down.Take(ctx, req)
			}), outage.Local, time.Minute, nil)
		},
	} {
		t.Run(name, func(t *testing.T) { storetest.Run(t, open) })
	}
}

func TestPoliciesDescribeTheBucketThatBinds(t *testing.T) {
	buckets := []gcra.Bucket{{Key: "a", Limit: gcra.Per(60, time.Second)}, {Key: "b", Limit: storetest.Hourly(5)}}
	fresh := gcra.Result{Allowed: true, Limit: 5, Remaining: 3, ResetAfter: 2 * time.Hour, Index: 1}
	for policy, want := range map[outage.Policy]gcra.Result{
		outage.Error: {},
		outage.Allow: fresh,
		outage.Deny:  {Limit: 5, RetryAfter: time.Second, ResetAfter: time.Second, Index: 1},
		outage.Local: fresh,
	} {
		var reported error
		store := outage.New(failing(io.EOF), policy, timeout, func(err error) { reported = err })
		res, err := gcra.AllowAll(t.Context(), store, 2, buckets...)
		if res != want || errors.Is(err, outage.ErrUnavailable) != (policy == outage.Error) {
			t.Errorf("policy %d: %+v, %v; want %+v", policy, res, err, want)
		}
		if !errors.Is(reported, outage.ErrUnavailable) || !errors.Is(reported, io.EOF) {
			t.Errorf("policy %d reported %v", policy, reported)
		}
		if err := gcra.New(store, buckets[0].Limit).Reset(t.Context(), "a"); !errors.Is(err, outage.ErrUnavailable) {
			t.Errorf("policy %d: a Reset that was lost returned %v", policy, err)
		}
	}
}

func TestARefusalIsAnOutageThatOpensNoBreaker(t *testing.T) {
	for _, refusal := range []rediserr.Reply{"LOADING Redis is loading", "NOREPLICAS Not enough", "CLUSTERDOWN The cluster is down", "ERR max number of clients reached"} {
		synctest.Test(t, func(t *testing.T) {
			asked := 0
			l := gcra.New(outage.New(storeFunc(func(context.Context, gcra.Request) (gcra.Result, error) {
				asked++
				return gcra.Result{}, refusal
			}), outage.Deny, timeout, nil), storetest.Hourly(10))
			time.Sleep(timeout)
			expect(t, l, "k", 0, 0)
			expect(t, l, "k", 0, 0)
			if asked != 2 {
				t.Errorf("%s: the store was asked %d times in 2 calls", refusal, asked)
			}
		})
	}
}

func TestBadSettingsAndAFullMemoryAreErrors(t *testing.T) {
	for name, tt := range map[string]struct {
		store gcra.Store
		want  error
	}{
		"unknown policy": {outage.New(gcra.NewMemory(), outage.Local+1, timeout, nil), gcra.ErrInvalid},
		"no timeout":     {outage.New(gcra.NewMemory(), outage.Allow, 0, nil), gcra.ErrInvalid},
		"full memory":    {outage.New(gcra.NewMemorySize(0), outage.Allow, timeout, nil), gcra.ErrFull},
	} {
		if _, err := gcra.New(tt.store, storetest.Hourly(1)).Allow(t.Context(), "k"); !errors.Is(err, tt.want) {
			t.Errorf("%s: %v, want %v", name, err, tt.want)
		}
	}
}

// expect makes a call under Deny, so a denial is the policy's answer.
func expect(t *testing.T, l *gcra.Limiter, key string, remaining int64, wait time.Duration) {
	t.Helper()
	start := time.Now()
	if res, err := l.Allow(t.Context(), key); err != nil || res.Remaining != remaining || time.Since(start) != wait {
		t.Fatalf("%+v, %v after %v; want %d remaining after %v", res, err, time.Since(start), remaining, wait)
	}
}

func TestOnlyTheFirstCallWaitsAndProbesChargeNothing(t *testing.T) {
	withFreezer(t, func(t *testing.T, f *freezer) {
		l := gcra.New(outage.New(f, outage.Deny, timeout, nil), storetest.Hourly(10))
		for left := int64(9); left > 7; left-- {
			expect(t, l, "k", left, 0)
			f.keys.Store("k", true)
			expect(t, l, "k", 0, timeout)
			for range 50 {
				expect(t, l, "k", 0, 0)
				time.Sleep(timeout / 7)
			}
			f.keys.Clear()
			time.Sleep(2 * timeout) // with no call to prompt a probe
		}
		expect(t, l, "k", 7, 0)
	})
}

func TestOneSilentNodeDoesNotShutOutTheOthers(t *testing.T) {
	withFreezer(t, func(t *testing.T, f *freezer) {
		l := gcra.New(outage.New(f, outage.Deny, timeout, nil), storetest.Hourly(10))
		f.keys.Store("dead", true)
		time.AfterFunc(timeout/2, func() { _, _ = l.Allow(t.Context(), "live") })
		expect(t, l, "dead", 0, timeout)
		expect(t, l, "live", 8, 0)

		// With no other traffic the breaker opens, until a probe tries a live key.
		expect(t, l, "dead", 0, timeout)
		expect(t, l, "live", 0, 0)
		time.Sleep(timeout)
		expect(t, l, "live", 7, 0)
	})
}

func TestACallersMistakeStaysAnErrorInAnOutage(t *testing.T) {
	withFreezer(t, func(t *testing.T, f *freezer) {
		store := outage.New(f, outage.Deny, timeout, nil)
		l := gcra.New(store, storetest.Hourly(10))
		f.keys.Store("k", true)
		ctx, cancel := context.WithTimeout(t.Context(), timeout/2)
		defer cancel()
		for _, wait := range []time.Duration{timeout, 0} { // the breaker closed, then open
			if _, err := l.Allow(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("past the caller's deadline: %v", err)
			}
			if _, err := store.Take(t.Context(), gcra.Request{Key: "k"}); !errors.Is(err, gcra.ErrInvalid) {
				t.Errorf("with no limit: %v", err)
			}
			expect(t, l, "k", 0, wait)
		}
	})
}

func TestWaitOutlastsAnOutageThatDenies(t *testing.T) {
	withFreezer(t, func(t *testing.T, f *freezer) {
		f.keys.Store("k", true)
		time.AfterFunc(10*time.Second, f.keys.Clear)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		l, start := gcra.New(outage.New(f, outage.Deny, timeout, nil), gcra.Per(1, time.Second)), time.Now()
		if err := l.Wait(ctx, "k"); err != nil || time.Since(start) < 10*time.Second {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestProbesEndWithTheStoresLastReference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		l := gcra.New(outage.New(storeFunc(func(context.Context, gcra.Request) (gcra.Result, error) {
			calls.Add(1)
			return gcra.Result{}, io.EOF
		}), outage.Deny, timeout, nil), storetest.Hourly(1))
		time.Sleep(timeout)
		expect(t, l, "k", 0, 0)
		time.Sleep(timeout + 1)
		synctest.Wait()
		runtime.KeepAlive(l)
		runtime.GC()
		before := calls.Load()
		time.Sleep(time.Minute)
		if before < 2 || calls.Load() != before {
			t.Errorf("%d calls while in use, and %d after", before, calls.Load()-before)
		}
	})
}
