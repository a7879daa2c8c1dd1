package command_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/rules"
)

func withCosts(t *testing.T, places ...*limitstest.Place) limitstest.Places {
	set, _, err := rules.Options{}.Load("testdata/costs.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range places {
		p.Rules = set
	}
	return places
}

func TestSpendAndSettle(t *testing.T) {
	places := withCosts(t, limitstest.Start(t)[:2]...)
	halfAnHourAgo := time.Now().Add(-30 * time.Minute).UnixMilli()
	for name, transcript := range map[string]string{
		"a cost is charged in place of the request's own, and concurrent is skipped": `
			CL.CHECK api account=1 COST 3 AT 0  => 0 1000 900 0 60000 0
			CL.CHECK api account=1 AT 0         => 0 1000 800 0 60000 0
			CL.CHECK api account=1 COST 0 AT 0  => 0 1000 800 0 60000 0
			CL.CHECK api account=1 COST -1 AT 0 => 0 1000 800 0 60000 0`,
		"a budget stands beside a limit on calls, all or none": `
			CL.CHECK api small=1 SPEND tokens 600 AT 0 => 0 2 1 0 60000 0
			CL.CHECK api small=1 SPEND tokens 600 AT 0 => 1 1000 400 60000 60000 0
			CL.CHECK api small=1 SPEND tokens 400 AT 0 => 0 2 0 0 60000 0`,
		"each cost has its own SPEND": `
			CL.CHECK api account=2 AND painter=2 spend images 4 SPEND tokens 1000 AT 0 => 0 1000 0 0 60000 0
			CL.CHECK api painter=2 AT 0                                                => 0 5 1 0 60000 0`,
		"settling touches the cost's limits alone": `
			CL.CHECK api small=3 AT 0                                  => 0 2 1 0 60000 0
			CL.SETTLE api painter=3 AND small=3 SPEND tokens 1100 AT 0 => 1 1000 0 -1 60000 1
			CL.SETTLE api small=3 SPEND tokens -700 AT 0               => 0 1000 500 0 60000 0
			CL.CHECK api small=3 COST 0 AT 0                           => 0 2 1 0 60000 0
			CL.SETTLE api painter=3 SPEND tokens 5                     => 0 -1 -1 0 0 -1`,
		"a late refund leaves the next window alone": `
			CL.CHECK api account=4 SPEND tokens 900 AT 59000   => 0 1000 100 0 1000 0
			CL.CHECK api account=4 SPEND tokens 1000 AT 60000  => 0 1000 0 0 60000 0
			CL.SETTLE api account=4 SPEND tokens -800 AT 59000 => 0 1000 0 0 61000 0
			CL.CHECK api account=4 SPEND tokens 1 AT 60000     => 1 1000 0 60000 60000 0`,
		"gcra does not refund what time has given back": fmt.Sprintf(`
			CL.CHECK api smooth=5 SPEND tokens 1000 AT %[1]d  => 0 1000 0 0 3600000 0
			CL.SETTLE api smooth=5 SPEND tokens -400 AT %[1]d => 0 1000 0 0 3600000 0`, halfAnHourAgo),
	} {
		t.Run(name, func(t *testing.T) { places.Play(t, transcript) })
	}
}

func TestSpendNamesBadArguments(t *testing.T) {
	for command, want := range map[string]string{
		"CL.CHECK api small=1 SPEND":                          "SPEND needs the name of a cost and a number",
		"CL.CHECK api small=1 SPEND token 1":                  "domain 'api' has no cost 'token'",
		"CL.CHECK api small=1 SPEND tokens 1 SPEND token 1":   "has no cost 'token'",
		"CL.CHECK api small=1 SPEND tokens -1":                "SPEND must be a whole number from 0",
		"CL.CHECK api small=1 SPEND tokens 1 SPEND tokens 2":  "SPEND is given twice for 'tokens'",
		"CL.LIMIT k 1 1m SPEND tokens 1":                      "unknown option 'SPEND'",
		"CL.SETTLE":                                           "takes one SPEND",
		"CL.SETTLE api small=1":                               "takes one SPEND",
		"CL.SETTLE api SPEND tokens 1":                        "needs a name=value",
		"CL.SETTLE web small=1 SPEND tokens 1":                "domain 'web' has no cost",
		"CL.SETTLE api small=1 SPEND tokens x":                "SPEND must be a whole number",
		"CL.SETTLE api small=1 SPEND tokens 1 SPEND images 1": "takes one SPEND",
		"CL.SETTLE api small=1 SPEND tokens 1 AT soon":        "AT must be a whole number",
	} {
		if got := withCosts(t, new(limitstest.Place))[0].Do(t, strings.Fields(command)...); !strings.HasPrefix(got, "ERR ") || !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", command, got, want)
		}
	}
}
