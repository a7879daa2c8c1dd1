package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/permit"
)

// century is a period whose first window, from 1970, no test outlasts.
const century = 100 * 365 * 24 * time.Hour

// Algorithms makes a limit of each algorithm that regains nothing while a test runs.
var Algorithms = map[string]func(count int64) gcra.Limit{
	"gcra":     Hourly,
	"fixed":    func(count int64) gcra.Limit { return gcra.Fixed(count, century) },
	"sliding":  func(count int64) gcra.Limit { return gcra.Sliding(count, century) },
	"counters": func(count int64) gcra.Limit { return gcra.Counters(count, time.Hour) },
	"log":      func(count int64) gcra.Limit { return gcra.Log(count, time.Hour) },
	"calendar": func(count int64) gcra.Limit {
		return gcra.Calendar(count, "1y", nil).Since(time.Now().AddDate(0, -6, 0).Date())
	},
}

// RunEngine is Run for what only this module's stores serve: the other algorithms,
// budgets and permits.
func RunEngine(t *testing.T, store gcra.Store) {
	run := func(name string, test func(suite)) {
		t.Run(name, func(t *testing.T) { test(suite{t, store, rand.Text() + ":"}) })
	}
	for name, limitOf := range Algorithms {
		run(name+"/costs and refunds", func(s suite) { s.budget(limitOf(10)) })
		run(name+"/refunds to an overdrawn key", func(s suite) { s.overdrawn(limitOf(10)) })
		run(name+"/ChargeAll", func(s suite) { s.chargeAll(limitOf(10)) })
		run(name+"/concurrency", func(s suite) { s.admitsExactly(limitOf(50)) })
		run(name+"/no capacity", func(s suite) { s.noCapacity(limitOf(0)) })
	}
	run("another algorithm's key", suite.foreignState)
	run("permits", suite.permits)
}

// leaves returns a check of whether a call was allowed, and of what remains.
func (s suite) leaves(allowed bool, remaining int64) func(gcra.Result, error) gcra.Result {
	return func(got gcra.Result, err error) gcra.Result {
		s.Helper()
		if err != nil || got.Allowed != allowed || got.Remaining != remaining {
			s.Fatalf("%+v, %v; want Allowed %v with %d remaining", got, err, allowed, remaining)
		}
		if waits := got.RetryAfter > 0; waits == allowed {
			s.Fatalf("%+v: RetryAfter must be set for a denial, and only then", got)
		}
		return got
	}
}

func (s suite) succeeds(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s suite) budget(limit gcra.Limit) {
	l, ctx, started := s.limiter(limit), s.Context(), time.Now()
	s.leaves(true, 10)(l.AllowN(ctx, "k", 0))
	s.leaves(true, 6)(l.AllowN(ctx, "k", 4))
	s.leaves(false, 6)(l.AllowN(ctx, "k", 7))
	if res := s.leaves(false, 6)(l.AllowN(ctx, "k", 11)); res.RetryAfter != gcra.Never || res.Limit != 10 {
		s.Fatalf("a cost over the limit: %+v", res)
	}
	s.leaves(true, 7)(l.AllowN(ctx, "k", -1))
	s.leaves(true, 2)(l.Force(ctx, "k", 5))
	s.leaves(false, 0)(l.Force(ctx, "k", 5))
	s.leaves(false, 0)(l.AllowN(ctx, "k", 0))
	s.succeeds(l.Refund(ctx, "k", 1, started))
	s.leaves(false, 0)(l.AllowN(ctx, "k", 0))
	s.succeeds(l.Refund(ctx, "k", 4, started))
	s.leaves(true, 2)(l.AllowN(ctx, "k", 0))
	s.leaves(true, 10)(l.AllowN(ctx, "k", math.MinInt64+1))
	s.leaves(false, 0)(l.Force(ctx, "k", 25))
	s.succeeds(l.Reset(ctx, "k"))
	s.leaves(true, 9)(l.Allow(ctx, "k"))
}

// overdrawn gives 15 of 30 units back in each way, and sees by 6 more whether that was done.
func (s suite) overdrawn(limit gcra.Limit) {
	l := s.limiter(limit)
	ctx, cancel := context.WithTimeout(s.Context(), slack)
	defer cancel()
	ways := map[string]func(key string){
		"AllowN": func(key string) { s.leaves(true, 0)(l.AllowN(ctx, key, -15)) },
		"AllowAll": func(key string) {
			s.leaves(true, 0)(gcra.AllowAll(ctx, s.store, -15, l.Bucket("other"), l.Bucket(key)))
		},
		"WaitN": func(key string) { s.succeeds(l.WaitN(ctx, key, -15)) },
	}
	if limit.Interval() > 0 {
		ways["Take"] = func(key string) {
			s.leaves(true, 0)(s.store.Take(ctx, gcra.Request{Key: l.Bucket(key).Key, Limit: limit, Cost: -15, Extra: 1}))
		}
	}
	for key, refund := range ways {
		s.leaves(false, 0)(l.Force(ctx, key, 30))
		refund(key)
		s.succeeds(l.Refund(ctx, key, 6, time.Now()))
		s.leaves(true, 1)(l.AllowN(ctx, key, 0))
	}
}

// chargeAll uses keys with no hash tag, which a cluster or a ring keeps apart.
func (s suite) chargeAll(limit gcra.Limit) {
	ctx := s.Context()
	requests, tokens := s.limiter(gcra.Log(3, time.Hour)).Bucket("requests"), s.limiter(limit).Bucket("tokens")
	spend := func(cost int64) (gcra.Result, error) {
		return gcra.ChargeAll(ctx, s.store, gcra.Charge{Bucket: requests, Cost: 1}, gcra.Charge{Bucket: tokens, Cost: cost})
	}
	first := s.leaves(true, 2)(spend(6))
	denial := s.leaves(false, 4)(spend(5))
	if first.Index != 0 || denial.Index != 1 {
		s.Fatalf("the results describe charges %d and %d, want 0 and 1", first.Index, denial.Index)
	}
	s.leaves(true, 1)(gcra.AllowAll(ctx, s.store, 1, tokens, requests)) // the denial took no request
	s.leaves(true, 0)(spend(-2))
	s.leaves(false, 0)(spend(1))
	s.leaves(true, 5)(gcra.AllowAll(ctx, s.store, 0, tokens))
}

func (s suite) admitsExactly(limit gcra.Limit) {
	l := s.limiter(limit)
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			for range 5 {
				res, err := l.Allow(s.Context(), "k")
				if err != nil {
					s.Error(err)
				} else if res.Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	if admitted.Load() != limit.Burst() {
		s.Errorf("%d of 80 calls were admitted, want %d", admitted.Load(), limit.Burst())
	}
}

func (s suite) noCapacity(limit gcra.Limit) {
	if err := s.limiter(limit).Wait(s.Context(), "k"); !errors.Is(err, gcra.ErrNeverFits) {
		s.Errorf("Wait: %v", err)
	}
	s.succeeds(s.limiter(limit).Reset(s.Context(), "k"))
}

// foreignState also shows that no outage policy answers for such a mistake.
func (s suite) foreignState() {
	for owner, limitOf := range Algorithms {
		l := s.limiter(limitOf(5))
		s.leaves(true, 4)(l.Allow(s.Context(), owner))
		for other, otherLimitOf := range Algorithms {
			if other == owner {
				continue
			}
			if res, err := s.limiter(otherLimitOf(5)).Allow(s.Context(), owner); err == nil {
				s.Errorf("%s on a key of %s: %+v", other, owner, res)
			}
		}
		s.leaves(true, 4)(l.AllowN(s.Context(), owner, 0))
	}
}

func (s suite) permits() {
	l, ctx, key := permit.New(s.store, 2, time.Hour), s.Context(), s.prefix+"k"
	s.leaves(true, 1)(l.Acquire(ctx, key, "a"))
	s.leaves(true, 1)(l.Acquire(ctx, key, "a"))
	s.leaves(true, 0)(l.Acquire(ctx, key, "b"))
	if res := s.leaves(false, 0)(l.Acquire(ctx, key, "c")); res.RetryAfter > time.Hour || res.RetryAfter < time.Hour-slack {
		s.Fatalf("%+v; want a wait of an hour", res)
	}
	for _, want := range []bool{true, false} {
		if held, err := l.Release(ctx, key, "a"); held != want || err != nil {
			s.Fatalf("Release: %v, %v; want %v", held, err, want)
		}
	}
	s.leaves(true, 0)(l.Acquire(ctx, key, "c"))
	s.leaves(false, 0)(permit.New(s.store, 0, time.Hour).Acquire(ctx, key, "d"))
}
