package rules_test

import (
	"errors"
	"maps"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func (f *fixture) override(o rules.Override) {
	f.t.Helper()
	if err := f.Override(f.t.Context(), "d", o); err != nil {
		f.t.Fatal(err)
	}
}

func TestOverridesAreSetListedExplainedAndLifted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store gcra.Store) {
		f, until := open(t, store, budgets), time.Now().Add(time.Hour).Truncate(time.Millisecond)
		f.expect("true 4/5 #0 user", user)
		f.override(rules.Override{Descriptor: user, Count: new(int64(50)), Note: "deal", Until: until})
		f.override(rules.Override{Descriptor: trial, Ban: true, Until: until})
		f.expect("true 48/50 #0 user", user)
		open(t, store, budgets).expect("false 0/0 #1 (ban)", user, trial)

		found, err := f.Explain(t.Context(), "d", user)
		if err != nil || found[0].Used != 2 || found[0].Kind != "override" || found[0].Note != "deal" || !found[0].Until.Equal(until) {
			t.Errorf("Explain gives %+v, %v", found, err)
		}
		for o, err := range f.Overrides(t.Context(), "d") {
			entries := maps.Collect(o.Descriptor.All())
			if err != nil || o.Ban != (entries["trial"] == "ada") || !o.Until.Equal(until) || !o.Ban && *o.Count != 50 {
				t.Errorf("Overrides gives %+v, %v", o, err)
			}
			if removed, err := f.Lift(t.Context(), "d", o.Descriptor, o.Limit); removed != 1 || err != nil {
				t.Errorf("Lift gives %d, %v", removed, err)
			}
		}
		f.expect("true 2/5 #0 user", user, trial)
	})
}

func TestAMistakenOverrideIsRefused(t *testing.T) {
	f, soon := open(t, gcra.NewMemory(), budgets), time.Now().Add(time.Hour)
	for want, o := range map[string]rules.Override{
		"rules.For":       {Unlimited: true},
		"changes nothing": {Descriptor: user},
		"from 0 to":       {Descriptor: user, Count: new(int64(-1))},
		"next 200 years":  {Descriptor: user, Unlimited: true, Until: time.Now().Add(-time.Second)},
		"needs an end":    {Descriptor: user, Ban: true},
		"has no limit or": {Descriptor: user, Ban: true, Until: soon, Burst: 5},
	} {
		if err := f.Override(t.Context(), "d", o); !errors.Is(err, gcra.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", o, err)
		}
	}
	f.expect("true 4/5 #0 user", user)
}

func TestBansHoldInTheMiddlewareBehindEveryWrapper(t *testing.T) {
	const text = `domain: d
sources: {account: header X-Account}
descriptors: [{key: account, rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 1, ban_for: 1h}}]
`
	server := testredis.Start(t)
	store := outage.New(lease.New(redisstore.New(server.Client(t)), time.Minute), outage.Allow, time.Minute, nil)
	f := open(t, store, text)
	h := f.handler(httplimit.Options{FailOpen: true})
	f.get(h, "204 0/1", "/", "X-Account", "greedy")
	f.get(h, "429 0/1", "/", "X-Account", "greedy")
	f.override(rules.Override{Descriptor: rules.For("account", "abuser"), Ban: true, Until: time.Now().Add(time.Hour)})
	server.Kill(t)
	for _, account := range []string{"greedy", "abuser"} {
		if wait := f.get(h, "429 0/0", "/", "X-Account", account).Get("Retry-After"); len(wait) != len("3600") {
			t.Errorf("%s is told to wait %s s", account, wait)
		}
	}
}

func TestALimiterThatIsDroppedStopsFollowing(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client(t)
	looks := func() string {
		return client.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_hmget")
	}
	// A fixture would not do: the Limiter could be reached from its own log.
	if _, err := rules.Open(redisstore.New(client), "testdata/site.yaml"); err != nil || looks() == "" {
		t.Fatalf("it has not looked at all: %v", err)
	}
	harness.Eventually(t, "it is quiet for over a second", func() bool {
		runtime.GC()
		before := looks()
		time.Sleep(1200 * time.Millisecond)
		return looks() == before
	})
}
