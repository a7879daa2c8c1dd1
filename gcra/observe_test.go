package gcra_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/permit"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
)

const observedRules = `
domain: d
sources: {ip: client}
descriptors:
  - {key: ip, rate_limit: {unit: year, requests_per_unit: 7, algorithm: log}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 0}}
`

func TestObserveSeesEveryCallOnce(t *testing.T) { synctest.Test(t, observeEveryCall) }

func observeEveryCall(t *testing.T) {
	var seen []string
	store := gcra.Observe(gcra.NewMemory(), func(_ context.Context, e gcra.Event) {
		if e.Rule != "" {
			e.Key = "rule " + e.Rule
		}
		seen = append(seen, fmt.Sprint(e.Kind, " ", e.Key, " ", e.Cost, ": ", e.Result.Allowed, " ", e.Result.Remaining, " ", e.Err))
	})
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, []byte(observedRules), 0o600); err != nil {
		t.Fatal(err)
	}
	fromFile, err := rules.Open(store, path)
	if err != nil {
		t.Fatal(err)
	}
	byRules, err := fromFile.Middleware("d", httplimit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	expect := func(want string) {
		t.Helper()
		if !slices.Equal(seen, []string{want + " <nil>"}) {
			t.Errorf("saw %q, want %q", seen, want)
		}
		seen = nil
	}
	serve := func(limit func(http.Handler) http.Handler) {
		limit(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}

	ctx := t.Context()
	for name, limitOf := range storetest.Algorithms {
		l := gcra.New(store, limitOf(5)).WithPrefix(name)
		for _, step := range []struct {
			call func()
			want string
		}{
			{func() { _, _ = l.Allow(ctx, "") }, "charge K 1: true 4"},
			{func() { _ = l.Wait(ctx, "") }, "charge K 1: true 3"},
			{func() { _, _ = l.AllowN(ctx, "", 4) }, "charge K 4: false 3"},
			{func() { _, _ = l.AllowN(ctx, "", 0) }, "look K 0: true 3"},
			{func() { _, _ = gcra.AllowAll(ctx, store, 1, l.Bucket("roomier"), l.Bucket("")) }, "charge K 1: true 2"},
			{func() { _, _ = gcra.ChargeAll(ctx, store, gcra.Charge{Bucket: l.Bucket(""), Cost: 2}) }, "charge K 2: true 0"},
			{func() { _, _ = l.Force(ctx, "", 1) }, "force K 1: false 0"},
			{func() { _ = l.Refund(ctx, "", 3, time.Now()) }, "refund K -3: true 2"},
			{func() { _ = l.Reset(ctx, "") }, "reset K 0: true 5"},
			{func() { serve(httplimit.Middleware(l)) }, "charge K192.0.2.1 1: true 4"},
		} {
			step.call()
			expect(strings.Replace(step.want, "K", name, 1))
		}
	}
	permits, ip := permit.New(store, 2, time.Hour), rules.For("ip", "192.0.2.1")
	_, _ = permits.Acquire(ctx, "p", "job")
	expect("acquire p 1: true 1")
	_, _ = permits.Release(ctx, "p", "job")
	expect("release p 0: true 0")
	_, _ = fromFile.Allow(ctx, "d", rules.For("trial", "x"), ip)
	expect("charge rule ip 1: true 6")
	_, _ = fromFile.Allow(ctx, "d", rules.For("trial", "x"))
	expect("charge rule trial 1: true -1")
	serve(byRules)
	expect("charge rule ip 1: true 5")
	_, _ = fromFile.Explain(ctx, "d", ip)
	expect("look rule ip 1: true 4")
	_, _ = fromFile.Reset(ctx, "d", ip)
	expect("reset cl:log:d:ip=192.0.2.1 0: true 0")
}

// slow is a store that fails after a second.
type slow struct{}

func (slow) Take(context.Context, gcra.Request) (gcra.Result, error) {
	time.Sleep(time.Second)
	return gcra.Result{}, os.ErrClosed
}

func TestObserveSeesAFailureInsideOutageAndItsAnswerOutside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inside, outside gcra.Event
		store := gcra.Observe(slow{}, func(_ context.Context, e gcra.Event) { inside = e })
		store = gcra.Observe(outage.New(store, outage.Allow, time.Hour, nil), func(_ context.Context, e gcra.Event) { outside = e })
		res, err := gcra.New(store, storetest.Hourly(5)).Allow(t.Context(), "k")
		if want := (gcra.Event{Kind: "charge", Key: "k", Cost: 1, Result: res, Took: time.Second}); err != nil || outside != want {
			t.Errorf("outside: %+v, want %+v; the caller got %v", outside, want, err)
		}
		if !errors.Is(inside.Err, os.ErrClosed) || inside.Key != "k" || inside.Result != (gcra.Result{}) {
			t.Errorf("inside: %+v", inside)
		}
	})
}
