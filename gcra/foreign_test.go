package gcra_test

import (
	"bytes"
	"context"
	"log"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/permit"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
)

// scripted is a store from another module, which keeps its last request and has one answer.
type scripted struct {
	asked  gcra.Request
	answer gcra.Result
}

func (s *scripted) Take(_ context.Context, req gcra.Request) (gcra.Result, error) {
	s.asked = req
	return s.answer, nil
}

func TestAForeignStoresRequestsAndAnswersPassUnchanged(t *testing.T) {
	// A wrapper that only watches allows what it would have denied, and may have changed the limit.
	foreign := &scripted{answer: gcra.Result{Allowed: true, Limit: 77, RetryAfter: time.Minute, ResetAfter: time.Hour, Index: 1}}
	limit, ctx := gcra.Per(7, time.Minute).WithBurst(3), t.Context()
	and := []gcra.Bucket{{Key: "b", Limit: gcra.Per(9, time.Hour)}}
	for _, store := range []gcra.Store{foreign, outage.New(foreign, outage.Deny, time.Minute, nil), lease.New(foreign, time.Nanosecond)} {
		expect := func(want gcra.Request) func(gcra.Result, error) {
			return func(res gcra.Result, err error) {
				t.Helper()
				if !reflect.DeepEqual(foreign.asked, want) || res != foreign.answer || err != nil {
					t.Errorf("it was asked %+v, want %+v, and its answer became %+v, %v", foreign.asked, want, res, err)
				}
			}
		}
		for _, cost := range []int64{2, 0, -2, math.MaxInt64, math.MinInt64 + 1, math.MinInt64} {
			expect(gcra.Request{Key: "p:k", Limit: limit, Cost: cost})(gcra.New(store, limit).WithPrefix("p:").AllowN(ctx, "k", cost))
		}
		expect(gcra.Request{Key: "a", Limit: limit, Cost: 1, And: and})(gcra.AllowAll(ctx, store, 1, gcra.Bucket{Key: "a", Limit: limit}, and[0]))
		whole := gcra.Request{Key: "k", Limit: limit, Cost: 1, MaxWait: time.Second, Extra: 2}
		expect(whole)(store.Take(ctx, whole))
	}
}

func TestAForeignWrapperConforms(t *testing.T) {
	storetest.Run(t, func(*testing.T) gcra.Store { return opened{gcra.NewMemory()} })
}

// tenant is a wrapper that changes keys, so that passing it by is wrong.
type tenant struct {
	opened
	name string
}

func (s tenant) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	req.Key = s.name + ":" + req.Key
	return s.Store.Take(ctx, req)
}

func TestPassingAWrapperByIsLoggedOnce(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	store, ctx := tenant{opened{gcra.NewMemory()}, "red"}, t.Context()
	smooth := gcra.New(store, storetest.Hourly(5))
	for name, call := range map[string]func() (gcra.Result, error){
		"Sliding": func() (gcra.Result, error) { return gcra.New(store, gcra.Sliding(5, time.Hour)).Allow(ctx, "window") },
		"Force":   func() (gcra.Result, error) { return smooth.Force(ctx, "k", 1) },
		"ChargeAll": func() (gcra.Result, error) {
			return gcra.ChargeAll(ctx, store, gcra.Charge{Bucket: smooth.Bucket("k"), Cost: 1})
		},
		"permits": func() (gcra.Result, error) { return permit.New(store, 1, time.Hour).Acquire(ctx, "permits", "id") },
		"in outage": func() (gcra.Result, error) {
			return gcra.New(outage.New(store, outage.Error, time.Minute, nil), gcra.Log(5, time.Hour)).Allow(ctx, "log")
		},
	} {
		gcra.ForgetWarnings()
		logged.Reset()
		if _, err := smooth.Allow(ctx, "k"); err != nil || logged.Len() > 0 {
			t.Errorf("a call that the wrapper saw: %v, %s", err, &logged)
		}
		for range 2 {
			if res, err := call(); err != nil || !res.Allowed {
				t.Errorf("%s: %+v, %v", name, res, err)
			}
		}
		if text := logged.String(); strings.Count(text, "WARN") != 1 || !strings.Contains(text, "gcra_test.tenant") {
			t.Errorf("%s logged %q", name, text)
		}
	}
}
