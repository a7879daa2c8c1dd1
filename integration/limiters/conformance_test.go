package limiters

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/permit"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/algorithm/catalog"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// This file runs every algorithm through every door, on both stores.

// conformingCount is the capacity of each limit. None regains anything while the test runs.
const conformingCount = 20

// A conformingLimit is one limit, as each kind of door spells it.
type conformingLimit struct {
	algorithm string
	arguments string // of CL.LIMIT, after the count
	fields    string // of a rule
	inGo      gcra.Limit
	// A call that finds the limit just used up must wait until some time from soonest to latest.
	soonest, latest time.Time
}

func conformingLimits(t *testing.T) []conformingLimit {
	const day, century = 24 * time.Hour, 36500 * 24 * time.Hour
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now, windowEnd := time.Now(), time.Unix(0, 0).Add(century)
	year, month, _ := now.AddDate(0, -6, 0).Date()
	since := time.Date(year, month, 17, 0, 0, 0, 0, berlin)
	date, yearEnd := since.Format(time.DateOnly), since.AddDate(1, 0, 0)
	return []conformingLimit{
		{"gcra", "20d", "period: 20d", gcra.Per(conformingCount, 20*day), now.Add(day), now.Add(day)},
		{"fixed", "36500d", "period: 36500d", gcra.Fixed(conformingCount, century), windowEnd, windowEnd},
		{"sliding", "36500d", "period: 36500d", gcra.Sliding(conformingCount, century), windowEnd, windowEnd},
		{"counters", "60d", "period: 60d", gcra.Counters(conformingCount, 60*day), now.Add(60 * day), now.Add(61 * day)},
		{"log", "3d", "period: 3d", gcra.Log(conformingCount, 3*day), now.Add(3 * day), now.Add(3 * day)},
		{
			"calendar", "1y ZONE Europe/Berlin SINCE " + date, "unit: year, zone: Europe/Berlin, since: " + date,
			gcra.Calendar(conformingCount, "1y", berlin).Since(since.Date()), yearEnd, yearEnd,
		},
	}
}

// conformingRules has a descriptor for each limit, whose key is its algorithm.
func conformingRules(limits []conformingLimit) string {
	sources, descriptors := "sources:\n", "descriptors:\n"
	for _, l := range limits {
		sources += fmt.Sprintf("  %s: header %s\n", l.algorithm, l.header())
		descriptors += fmt.Sprintf("  - {key: %s, rate_limit: {algorithm: %[1]s, requests_per_unit: %d, %s}}\n", l.algorithm, conformingCount, l.fields)
	}
	return "domain: d\n" + sources + descriptors
}

func (l *conformingLimit) header() string { return "x-" + l.algorithm }

// key is the one that the rules give a caller.
func (l *conformingLimit) key(caller string) string {
	return fmt.Sprintf("cl:%s:d:%[1]s=%s", l.algorithm, caller)
}

// A conformingStep is a cost, and what must come of it.
type conformingStep struct {
	cost      int64
	allowed   bool
	remaining int64
}

func (l *conformingLimit) check(t *testing.T, door limitDoor, caller string, step conformingStep) {
	t.Helper()
	got := door.ask(t, l, caller, step.cost)
	if door.envoy && !step.allowed {
		step.remaining = 0
	}
	if got.allowed != step.allowed || got.limit != conformingCount || got.remaining != step.remaining {
		t.Fatalf("%s answered %+v; want %+v", door.name, got, step)
	}
	const slack = 10 * time.Minute
	switch retry := time.Now().Add(got.wait); {
	case door.envoy:
	case step.allowed:
		if got.wait != 0 {
			t.Fatalf("%s allowed a call, with a wait of %v", door.name, got.wait)
		}
	case step.cost > conformingCount:
		if got.wait != gcra.Never {
			t.Fatalf("%s gave a wait of %v for a cost that never fits", door.name, got.wait)
		}
	case retry.Before(l.soonest.Add(-slack)) || retry.After(l.latest.Add(slack)):
		t.Fatalf("%s said to retry at %v; want %v to %v", door.name, retry, l.soonest, l.latest)
	}
}

// useUp spends a limit one unit at a time, by each of the doors in turn. Then all must deny.
func (l *conformingLimit) useUp(t *testing.T, caller string, doors ...limitDoor) {
	for i := range conformingCount {
		l.check(t, doors[i%len(doors)], caller, conformingStep{1, true, int64(conformingCount - 1 - i)})
	}
	for _, door := range doors {
		l.check(t, door, caller, conformingStep{1, false, 0})
	}
}

func (l *conformingLimit) spendCosts(t *testing.T, caller string, door limitDoor) {
	steps := []conformingStep{{0, true, 20}, {15, true, 5}, {6, false, 5}, {21, false, 5}, {0, true, 5}, {5, true, 0}}
	if door.takes == refundsToo {
		steps = append(steps, conformingStep{-3, true, 3}, conformingStep{-99, true, 20})
	}
	for _, step := range steps {
		l.check(t, door, caller, step)
	}
}

func TestEveryAlgorithmConformsAtEveryDoor(t *testing.T) {
	limits := conformingLimits(t)
	for _, a := range catalog.All {
		if !slices.ContainsFunc(limits, func(l conformingLimit) bool { return l.algorithm == a.Name }) {
			t.Errorf("%s needs a function in package gcra, and a row in conformingLimits", a.Name)
		}
	}
	server := testredis.Start(t)
	stores := map[string]struct {
		upstream string
		inGo     gcra.Store
	}{"memory": {"", gcra.NewMemory()}, "redis": {server.Addr, redisstore.New(server.Client(t))}}

	for _, name := range slices.Sorted(maps.Keys(stores)) {
		store, config := stores[name], harness.WithGateways(t, conformingRules(limits), proxy.Config{Upstream: stores[name].upstream})
		ofProxy, ofGo := proxyDoors(t, harness.StartProxy(t, config)), goDoors(t, store.inGo, config.Rules)
		all := slices.Concat(ofProxy, ofGo)
		for _, l := range limits {
			for i, door := range all {
				t.Run(name+"/"+l.algorithm+"/"+door.name, func(t *testing.T) {
					l.useUp(t, fmt.Sprint("ones", i), door)
					if door.takes != onlyOnes {
						l.spendCosts(t, fmt.Sprint("costs", i), door)
					}
				})
			}
			t.Run(name+"/"+l.algorithm+"/doors share keys", func(t *testing.T) {
				if store.upstream != "" {
					l.useUp(t, "shared", all...)
					return
				}
				// The proxy and the program each have a memory of their own.
				l.useUp(t, "shared", ofProxy...)
				l.useUp(t, "shared", ofGo...)
			})
		}
	}
}

func TestGoSharesPermitsAndOverdraftsWithTheProxy(t *testing.T) {
	server, p := harness.StartPair(t)
	store, w, ctx := redisstore.New(server.Client(t)), harness.Dial(t, p.Address), t.Context()
	permits := permit.New(store, 2, time.Hour)
	w.Expect("CL.ACQUIRE jobs 2 1h a", "[0 2 1 0]")
	if res, err := permits.Acquire(ctx, "jobs", "b"); err != nil || res != (gcra.Result{Allowed: true, Limit: 2}) {
		t.Fatalf("Acquire: %+v, %v", res, err)
	}
	if held, err := permits.Release(ctx, "jobs", "a"); err != nil || !held {
		t.Fatalf("Release: %v, %v", held, err)
	}
	w.Expect("CL.RELEASE jobs a", "0", "CL.RELEASE jobs b", "1")

	if _, err := gcra.New(store, gcra.Log(10, time.Hour)).Force(ctx, "tokens", 14); err != nil {
		t.Fatal(err)
	}
	w.Expect("CL.LIMIT tokens 10 1h USING log COST 0", "[1 10 0 ...]", "CL.LIMIT tokens 10 1h USING log COST -5", "[0 10 1 ...]")
}
