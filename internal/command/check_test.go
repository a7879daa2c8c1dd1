package command_test

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

func withRules(t *testing.T, places ...*limitstest.Place) limitstest.Places {
	set, _, err := rules.Options{}.Load("testdata/rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range places {
		p.Rules = set
	}
	return places
}

func TestCheck(t *testing.T) {
	places := withRules(t, limitstest.Start(t)[:2]...)
	for name, transcript := range map[string]string{
		"no limit applies": `
			CL.CHECK api other=1 => 0 -1 -1 0 0 -1
			CL.CHECK web ip=1    => 0 -1 -1 0 0 -1`,
		"the index is the descriptor's": `
			CL.CHECK api other=1 AND route=/ method=GET and ip=a=b AT 0 => 0 2 1 0 60000 2
			CL.CHECK api route=/ method=GET COST 8 PEEK AT 0            => 0 9 0 0 3660000 0`,
		"a denied request charges nothing": `
			CL.CHECK api user=1 AND banned= AT 0 => 1 0 0 -1 0 1
			CL.CHECK api user=1 AT 0             => 0 5 4 0 300000 0`,
		"a shadow rule neither denies nor binds": `
			CL.CHECK api trial=1 AT 0            => 0 -1 -1 0 0 -1
			CL.CHECK api trial=1 AND user=2 AT 0 => 0 5 4 0 300000 1
			CL.CHECK api trial=1 AND user=2 AT 0 => 0 5 3 0 600000 1`,
		"each descriptor has its own cost, and FORCE overdraws": `
			CL.CHECK api ip=3 AND user=3 TAKE 5 AT 0          => 0 5 0 0 1500000 1
			CL.CHECK api ip=3 TAKE 2 AND user=3 COST -1 AT 0  => 1 2 1 60000 60000 0
			CL.CHECK api ip=3 TAKE 2 AND user=3 COST -1 FORCE AT 0 => 1 2 0 60000 60000 0
			CL.CHECK api user=3 COST 0 AT 0                   => 0 5 1 0 1200000 0
			CL.CHECK api ip=3 COST 0 AT 0                     => 1 2 0 60000 60000 0`,
		"a listed limit is charged always, and the other only if allowed": `
			CL.CHECK api account=1 COST 3 AT 0    => 1 2 0 -1 1000 0
			CL.CHECK api account=1 COST 0 AT 0    => 1 2 0 1000 1000 0
			CL.CHECK api account=1 COST 2 AT 1000 => 0 2 0 0 1000 0
			CL.CHECK api account=1 COST 6 FORCE AT 2000 => 1 2 0 -1 1000 0
			CL.CHECK api account=1 COST 0 AT 3000 => 0 9 1 0 2678397000 0`,
		"a repeated descriptor has its highest cost": `
			CL.CHECK api ip=4 AND ip=4 TAKE 2 AT 0 => 0 2 0 0 60000 0`,
		"a repeated descriptor counts once": `
			CL.CHECK api ip=2` + strings.Repeat(" AND ip=2", 15) + ` AT 0 => 0 2 1 0 60000 0`,
	} {
		t.Run(name, func(t *testing.T) { places.Play(t, transcript) })
	}
}

func outcomes(c *engine.Call) string {
	var all []string
	for _, charge := range c.Charges {
		outcome := "allowed"
		if charge.Verdict.Denied && charge.Shadow {
			outcome = "shadow_denied"
		} else if charge.Verdict.Denied {
			outcome = "denied"
		}
		all = append(all, charge.Origin.Rule.(*rules.Rule).Algorithm+":"+outcome)
	}
	return strings.Join(all, " ")
}

func TestOutcomesAreEachRulesOwn(t *testing.T) {
	places := withRules(t, limitstest.Start(t)[:2]...)
	for _, p := range places {
		for _, how := range []string{"whole", "split"} {
			for _, step := range []struct{ request, want string }{
				{"trial=# AND banned=#", "log:allowed fixed:denied"},
				{"trial=# AND ip=#", "log:allowed fixed:allowed"},
				{"trial=# AND ip=#", "log:shadow_denied fixed:allowed"},
				{"trial=# AND ip=# AND user=#", "log:shadow_denied fixed:denied gcra:allowed"},
			} {
				c := parse(t, p, "CL.CHECK api %s AT 0", strings.ReplaceAll(step.request, "#", how))
				if how == "split" {
					split(t, p, c, func() {})
				} else {
					p.Decide(t, c)
				}
				if got := outcomes(c); got != step.want || c.Allowed() == strings.Contains(got, ":denied") {
					t.Errorf("%s, %s: %s gives %s, allowed %v", p.Name, how, step.request, got, c.Allowed())
				}
			}
		}
	}
}

func TestAnAssumedDenialNeedsARuleThatCanDeny(t *testing.T) {
	p := withRules(t, &limitstest.Place{})[0]
	for request, want := range map[string]string{
		"other=1":          "0 -1 -1 0 0 -1",
		"trial=1":          "0 -1 -1 0 0 -1",
		"trial=1 AND ip=1": "1 2 0 60000 60000 1",
	} {
		c := parse(t, p, "CL.CHECK api %s", request)
		assume(c, false)
		if limitstest.Reply(c) != want {
			t.Errorf("%s: got %s, want %s", request, limitstest.Reply(c), want)
		}
	}
}

func TestCheckNamesBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"":                       "needs a name=value",
		"api":                    "needs a name=value",
		"api COST 1":             "needs a name=value",
		"api ip=1 AND":           "needs a name=value",
		"api ip":                 "unknown argument 'ip'",
		"api ip=1 STRICT":        "unknown option 'STRICT'",
		"api ip=1 PEEK b=2":      "unknown option 'b=2'",
		"api ip=1 COST x":        "COST must",
		"api ip=1 TAKE 1 TAKE 1": "TAKE is given twice",
		"api ip=1 PEEK TAKE 1":   "TAKE straight after a descriptor",
		"api ip=1 AT":            "AT needs a value",
		"api ip=1 PEEK peek ":    "PEEK is given twice",
		"api ip=1" + strings.Repeat(" AND ip=1", 16): "at most 16 descriptors",
	} {
		if got := withRules(t, new(limitstest.Place))[0].Do(t, fields("CL.CHECK %s", args)...); !strings.HasPrefix(got, "ERR ") || !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", args, got, want)
		}
	}
}
