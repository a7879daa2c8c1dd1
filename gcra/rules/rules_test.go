package rules_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// A fixture is a limiter on a file of its own.
type fixture struct {
	*rules.Limiter
	t    *testing.T
	path string
	log  bytes.Buffer
}

func open(t *testing.T, store gcra.Store, text string) *fixture {
	t.Helper()
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "rules.yaml")}
	f.save(text)
	var err error
	if f.Limiter, err = (rules.Options{Log: slog.New(slog.NewTextHandler(&f.log, nil))}).Open(store, f.path); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) save(text string) {
	if err := os.WriteFile(f.path, []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// brief writes a decision as "true 4/5 #0 user", with any shadowed rule after that.
func brief(d rules.Decision, err error) string {
	switch {
	case errors.Is(err, outage.ErrUnavailable):
		return "outage"
	case err != nil:
		return err.Error()
	}
	return strings.TrimSpace(fmt.Sprintf("%v %d/%d #%d %s %s", d.Allowed, d.Remaining, d.Limit, d.Index, d.Rule, d.Shadowed))
}

func (f *fixture) expect(want string, descriptors ...rules.Descriptor) {
	f.t.Helper()
	if got := brief(f.Allow(f.t.Context(), "d", descriptors...)); got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}

func onEveryStore(t *testing.T, test func(*testing.T, gcra.Store)) {
	t.Run("memory", func(t *testing.T) { test(t, gcra.NewMemory()) })
	for name, connect := range map[string]func(*testing.T) gcra.Store{
		"redis":   func(t *testing.T) gcra.Store { return redisstore.New(testredis.Start(t).Client(t)) },
		"cluster": func(t *testing.T) gcra.Store { return redisstore.New(testredis.StartCluster(t, 3, 0).Client(t)) },
	} {
		t.Run(name, func(t *testing.T) { test(t, outage.New(connect(t), outage.Error, time.Minute, nil)) })
	}
}

const budgets = `domain: d
descriptors:
  - {key: user, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 5}}
  - {key: plan, value: free, descriptors: [{key: tokens, rate_limit: {algorithm: counters, unit: hour, requests_per_unit: 100}}]}
  - {key: trial, shadow_mode: true, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 1}}
`

var (
	user   = rules.For("user", "ada")
	tokens = rules.For("plan", "free").With("tokens", "ada")
	trial  = rules.For("trial", "ada")
)

func TestARequestIsChargedExplainedAndReset(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store gcra.Store) {
		f, ctx := open(t, store, budgets), t.Context()
		f.expect("true -1/-1 #-1", rules.For("nobody", "x"))
		f.expect("true 4/5 #1 user", trial, user, tokens.WithCost(60))
		f.expect("false 40/100 #1 plan_free.tokens", user, tokens.WithCost(41))
		f.expect("true 3/5 #0 user trial", user, trial)
		f.expect("true 50/100 #0 plan_free.tokens", tokens.WithCost(-10))
		if got := brief(f.Force(ctx, "d", user, tokens.WithCost(70))); got != "false 0/100 #1 plan_free.tokens" {
			t.Fatalf("Force: %s", got)
		}

		found, err := f.Explain(ctx, "d", rules.For("User", "ada"), user, tokens, trial)
		var got []string
		for _, e := range found {
			got = append(got, fmt.Sprintf("%d %v %s %s %s %d/%d waits:%v shadow:%v",
				e.Index, e.Reason != "", filepath.Base(e.Source), e.Key, e.Algorithm, e.Remaining, e.Limit, e.RetryAfter > 0, e.Shadow))
		}
		want := []string{
			"0 true .   0/0 waits:false shadow:false",
			"1 false rules.yaml:3 cl:log:d:user=ada log 2/5 waits:false shadow:false",
			"2 false rules.yaml:4 cl:counters:d:plan=free:tokens=ada counters 0/100 waits:true shadow:false",
			"3 false rules.yaml:5 cl:log:d:trial=ada log 0/1 waits:true shadow:true",
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("Explain: %v\n got %q\nwant %q", err, got, want)
		}

		if removed, err := f.Reset(ctx, "d", user, tokens, rules.For("user", "new")); removed != 2 || err != nil {
			t.Fatalf("Reset: %d, %v", removed, err)
		}
		f.expect("true 4/5 #0 user", user, tokens)
	})
}

func TestDescriptorsFromOneParentStayApart(t *testing.T) {
	f := open(t, gcra.NewMemory(), `{domain: d, descriptors: [{key: a, descriptors: [{key: b, descriptors: [{key: c, descriptors: [
  {key: e, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 1}}]}]}]}]}`)
	parent := rules.For("a", "1").With("b", "1").With("c", "1") // its slice has room for a fourth entry
	first, second := parent.With("e", "1"), parent.With("e", "2")
	f.expect("true 0/1 #0 a.b.c.e", first)
	f.expect("true 0/1 #0 a.b.c.e", second)
}

func TestMistakesAreRefused(t *testing.T) {
	f := open(t, gcra.NewMemory(), budgets)
	for name, descriptors := range map[string][]rules.Descriptor{
		"none": nil, "17": slices.Repeat([]rules.Descriptor{user}, 17), "the zero value": {user, {}}, "a huge cost": {user.WithCost(1 << 53)},
	} {
		if _, err := f.Allow(t.Context(), "d", descriptors...); !errors.Is(err, gcra.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	f.expect("true 5/5 #0 user", user.WithCost(0))

	foreign := struct{ gcra.Store }{gcra.NewMemory()}
	for _, store := range []gcra.Store{nil, foreign, lease.New(foreign, time.Second), outage.New(gcra.NewMemory(), outage.Allow, 0, nil)} {
		if _, err := rules.Open(store, f.path); !errors.Is(err, gcra.ErrInvalid) {
			t.Errorf("opening on %T: %v", store, err)
		}
	}
}

func TestMergeDomains(t *testing.T) {
	f := open(t, gcra.NewMemory(), budgets)
	f.save(budgets + "---\n{domain: d, descriptors: [{key: user, value: ada, rate_limit: {unit: year, requests_per_unit: 50}}]}\n")
	if _, err := rules.Open(gcra.NewMemory(), f.path); err == nil {
		t.Error("a domain was defined twice")
	}
	var err error
	if f.Limiter, err = (rules.Options{MergeDomains: true}).Open(gcra.NewMemory(), f.path); err != nil {
		t.Fatal(err)
	}
	f.expect("true 49/50 #0 user_ada", user)
}

func TestReloadingKeepsCountersAndGoodRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, gcra.NewMemory(), budgets)
		f.expect("true 4/5 #0 user", user)
		f.save(strings.Replace(budgets, "hour", "huor", 1))
		if err := f.Reload(); err == nil || !strings.Contains(err.Error(), `rules.yaml:3: unknown unit "huor"`) {
			t.Fatalf("Reload: %v", err)
		}
		f.expect("true 3/5 #0 user", user)

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go f.Watch(ctx)
		f.save(strings.Replace(budgets, "unit: 5", "unit: 9", 1))
		time.Sleep(2 * time.Second)
		f.expect("true 6/9 #0 user", user)
	})
}

func TestOnOutageOutranksTheStoresPolicy(t *testing.T) {
	text := "domain: d\ndescriptors:\n  - {key: plain, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 1}}\n"
	for _, mode := range []string{"error", "allow", "deny", "local"} {
		text += fmt.Sprintf("  - {key: %s, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 1, on_outage: %[1]s}}\n", mode)
	}
	server := testredis.Start(t)
	bare := redisstore.New(server.Client(t))
	server.Kill(t)
	for name, c := range map[string]struct {
		store gcra.Store
		plain string
	}{
		"no policy":            {bare, "outage"},
		"no policy, and lease": {lease.New(bare, time.Second), "outage"},
		"Allow":                {outage.New(bare, outage.Allow, 50*time.Millisecond, nil), "true 0/1 #0 plain"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := open(t, c.store, text)
			f.expect(c.plain, rules.For("plain", "x"))
			f.expect("outage", rules.For("error", "x"))
			f.expect("true 0/1 #0 allow", rules.For("allow", "x"))
			f.expect("outage", rules.For("allow", "x"), rules.For("error", "x"))
			f.expect("false 0/1 #1 deny", rules.For("error", "x"), rules.For("deny", "x"))
			f.expect("true 0/1 #0 local", rules.For("local", "x"))
			f.expect("false 0/1 #0 local", rules.For("local", "x"))
			_, explainErr := f.Explain(t.Context(), "d", rules.For("allow", "x"))
			_, resetErr := f.Reset(t.Context(), "d", rules.For("allow", "x"))
			if !errors.Is(explainErr, outage.ErrUnavailable) || !errors.Is(resetErr, outage.ErrUnavailable) {
				t.Errorf("Explain: %v; Reset: %v", explainErr, resetErr)
			}
			if logged := strings.Contains(f.log.String(), "did not decide"); logged != (c.plain == "outage") {
				t.Errorf("the log: %q", &f.log)
			}
		})
	}
}

func TestADescriptorThatIsBuiltUpFromNothingCostsOne(t *testing.T) {
	f := open(t, gcra.NewMemory(), "domain: d\ndescriptors: [{key: user, rate_limit: {algorithm: log, unit: day, requests_per_unit: 5}}]")
	var none rules.Descriptor
	f.expect("true 4/5 #0 user", none.With("user", "ada"))
	f.expect("true 4/5 #0 user", none.WithCost(0).With("user", "ada"))
	f.expect("true 2/5 #0 user", none.WithCost(2).With("user", "ada"))
}
