package outage_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/permit"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// outcome is "error" for an outage, and otherwise whether a call was allowed.
func outcome(res gcra.Result, err error) string {
	switch {
	case errors.Is(err, outage.ErrUnavailable):
		return "error"
	case err != nil:
		return err.Error()
	}
	return fmt.Sprint(res.Allowed)
}

func TestPoliciesAnswerForEveryLimit(t *testing.T) {
	server, ctx := testredis.Start(t), t.Context()
	client := server.Client(t)
	storetest.RunEngine(t, outage.New(redisstore.New(client), outage.Allow, time.Minute, func(err error) { t.Errorf("reported %v", err) }))

	if err := client.ConfigSet(ctx, "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	for policy, want := range map[outage.Policy]string{
		outage.Error: "error error", outage.Allow: "true true", outage.Deny: "false false", outage.Local: "true false",
	} {
		reports := 0
		store := outage.New(redisstore.New(client), policy, time.Minute, func(error) { reports++ })
		for name, limitOf := range storetest.Algorithms {
			l := gcra.New(store, limitOf(1))
			if got := outcome(l.Force(ctx, name, 1)) + " " + outcome(l.Allow(ctx, name)); got != want {
				t.Errorf("policy %d, %s: %s, want %s", policy, name, got, want)
			}
		}
		permits := permit.New(store, 1, time.Hour)
		if got := outcome(permits.Acquire(ctx, "p", "a")) + " " + outcome(permits.Acquire(ctx, "p", "b")); got != want {
			t.Errorf("policy %d, permits: %s, want %s", policy, got, want)
		}
		if calls := 2 * (len(storetest.Algorithms) + 1); reports != calls {
			t.Errorf("policy %d: %d reports of %d calls", policy, reports, calls)
		}
	}
}

func TestAWindowGoesBackToARedisThatThaws(t *testing.T) {
	server, ctx := testredis.Start(t), t.Context()
	direct, limit := redisstore.New(server.Client(t)), gcra.Log(5, time.Hour)
	if _, err := gcra.New(direct, limit).AllowN(ctx, "k", 5); err != nil {
		t.Fatal(err)
	}
	var reports atomic.Int64
	l := gcra.New(outage.New(direct, outage.Local, 200*time.Millisecond, func(error) { reports.Add(1) }), limit)

	server.Freeze(t)
	if got := outcome(l.AllowN(ctx, "k", 5)) + " " + outcome(l.Allow(ctx, "k")); got != "true false" {
		t.Errorf("the local limit: %s", got)
	}
	if err := l.Reset(ctx, "k"); !errors.Is(err, outage.ErrUnavailable) {
		t.Errorf("a Reset that Redis missed: %v", err)
	}
	if got := outcome(l.Allow(ctx, "k")); got != "true" {
		t.Errorf("the local limit after a Reset: %s", got)
	}

	server.Thaw(t)
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		before := reports.Load()
		if _, err := l.AllowN(ctx, "k", 0); err == nil && reports.Load() == before {
			return
		}
	}
	t.Error("calls never went back to Redis")
}
