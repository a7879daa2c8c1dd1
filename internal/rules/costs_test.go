package rules

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

func withCost(fields string) string {
	return withLimit("unit: day, requests_per_unit: 100, cost: c") + "costs: {c: {" + fields + "}}\n"
}

func TestSlipsInCostsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		withCost("before: -1"):                                   `4: before "-1" is out of range`,
		withCost("before: 1.5"):                                  "is not a whole number",
		withCost("before: client"):                               "is never an amount",
		withCost("before: heder X"):                              "unknown source",
		withCost("before: 101"):                                  "3: the before of cost \"c\" is more than this limit ever allows",
		withCost("after: body"):                                  `unknown after "body"`,
		withCost("after: "):                                      `unknown after ""`,
		withCost("after: status 4x1"):                            "something other than statuses",
		withCost("after: json $.usage"):                          "is no path of members",
		withCost("after: 'json a[0]'"):                           "is no path of members",
		withCost("after: 'header X-Used:'"):                      "cannot be the name of a header",
		withCost("later: bytes"):                                 "a cost takes before, after",
		withCost("") + "---\n" + domain("key: j") + "costs: [c]": "costs must be a mapping",
		domain("key: k") + "costs: {c: {}, c: {}}":               `cost "c" is already defined`,
		domain("key: k") + "costs: {c: {}}":                      `no limit has the cost "c"`,
		withLimit("unit: day, requests_per_unit: 1, cost: x"):    `3: no cost is named "x"`,
		withLimit("unit: day, requests_per_unit: 1, before: 2"):  "it belongs in a cost",
		withLimit("concurrent: 2, unit: day"):                    "a concurrent limit takes no unit",
		withLimit("concurrent: 2, unlimited: true"):              "an unlimited rule takes no concurrent",
		withLimit("concurrent: many"):                            "is not a whole number",
		domain("key: k, value: secret") + "sources: {k: bearer}": `3: this value matches no request, as bearer gives a token's hash: write "sha256-2bb80d537b1da3e38bd30361aa855686"`,
	} {
		_, warnings, err := compileText(text)
		if got := fmt.Sprint(err, warnings); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestAMergedDomainMayHaveItsCostsInAnotherFile(t *testing.T) {
	set, warnings, err := Input{Files: []File{
		{"a.yaml", []byte(withLimit("unit: day, requests_per_unit: 9, cost: c"))},
		{"b.yaml", []byte("domain: d\ncosts: {c: {before: 7, after: 'Status 401, 5XX'}}")},
	}}.compile(Options{MergeDomains: true}, newLabelBook())
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	if cost := set.Rules()[0].Cost; cost.Before != 7 || fmt.Sprint(cost.After) != "{status [401 5xx]}" {
		t.Errorf("got %+v", cost)
	}
}

func TestSourcesAndCostsCanBeMergedFromAnAnchor(t *testing.T) {
	const limits = "descriptors: [{key: ip, rate_limit: {unit: day, requests_per_unit: 9, cost: c}}, {key: user, rate_limit: {unit: day, requests_per_unit: 9}}]\n"
	set := mustCompile(t, "domain: a\nsources: &sources {ip: client, user: bearer}\ncosts: &costs {c: {before: 7}}\n"+limits+
		"---\ndomain: b\nsources: {<<: *sources, user: header X-User}\ncosts: {<<: [*costs]}\n"+limits)
	if got := fmt.Sprint(set.Sources("b"), set.Cost("b", "c").Before); got != "map[ip:{client } user:{header X-User}] 7" {
		t.Errorf("got %s", got)
	}
}

func TestAFileThatCannotBeParsedIsNotBlamedOnOthers(t *testing.T) {
	_, _, err := Input{Files: []File{
		{"a.yaml", []byte(withLimit("unit: day, requests_per_unit: 9, cost: c"))},
		{"b.yaml", []byte("domain: d\ncosts: {c: {before: 7}")},
	}}.compile(Options{MergeDomains: true}, newLabelBook())
	if err == nil || strings.Contains(err.Error(), "a.yaml") {
		t.Errorf("got %v", err)
	}
}

func TestBeforeComesFromItsSource(t *testing.T) {
	set := mustCompile(t, withCost("before: header X-Most")+"sources: {k: constant all}")
	for values, want := range map[string]int64{
		"": 1, "0": 1, "-5": 1, "many": 1, "NaN": 1, "40": 40, " 40 ": 40, "2.5": 3,
		"1|40": 40, "40|1": 40, "99999999999999999999": algorithm.MaxInteger, "1e999": algorithm.MaxInteger,
	} {
		var c engine.Call
		set.ApplyRequest(&c, "d", &Request{Header: http.Header{"X-Most": strings.Split(values, "|")}}, 1)
		if len(c.Charges) != 1 || c.Charges[0].Cost != want || c.Key() != "cl:fixed:d:k=all" {
			t.Errorf("%q gives %+v, want a cost of %d", values, c.Charges, want)
		}
	}
}

func TestEverySpellingOfATokenHasOneCounter(t *testing.T) {
	const hash = "sha256-2bb80d537b1da3e38bd30361aa855686" // of "secret", by sha256sum
	set := mustCompile(t, domain("key: k, "+daily(1))+"sources: {k: bearer}")
	meets := func(values ...string) bool {
		var c engine.Call
		set.ApplyRequest(&c, "d", &Request{Header: http.Header{"Authorization": values}}, 1)
		return c.Find("cl:fixed:d:k="+hash) != nil
	}
	for _, values := range []string{
		"Bearer secret", "bearer secret", "BEARER \t secret ", "secret", "Token secret", "Bearer Bearer secret",
		"Bearer secret x", "Bearer x secret", "Bearer x|Bearer secret", "Bearer secret|",
	} {
		if !meets(strings.Split(values, "|")...) {
			t.Errorf("%q has another counter", values)
		}
	}
	if meets("Bearer "+hash) || meets(hash) || meets("Bearer Secret") {
		t.Error("a visitor without the token can spend its limit")
	}
	for _, given := range []string{"secret", "Bearer secret", hash} {
		var c engine.Call
		if set.Apply(&c, "d", [][]Entry{{{"k", given}}}, []int64{1}); c.Key() != "cl:fixed:d:k="+hash {
			t.Errorf("a command's %q has the key %s", given, c.Key())
		}
	}
}

func TestSettlingChargesTheDifference(t *testing.T) {
	for _, c := range []struct {
		after   string
		outcome Outcome
		age     int64
		want    string
	}{
		{"json a", Outcome{Amount: 25, Reported: true, Status: 200}, 5, "15"},
		{"json a", Outcome{Amount: 4, Reported: true, Status: 500}, 5, "-6 at 1000"},
		{"json a", Outcome{Amount: 10, Reported: true}, 5, ""},
		{"json a", Outcome{Amount: 1e15, Reported: true}, 5, "990"},
		{"bytes", Outcome{Amount: 5000, Reported: true}, 5, "4990"},
		{"json a", Outcome{Status: 200}, 5, ""},
		{"json a", Outcome{Status: 400}, 5, "-10 at 1000"},
		{"json a", Outcome{Status: 502, CutShort: true}, 5, ""},
		{"json a", Outcome{Amount: 4, Reported: true, CutShort: true}, 5, ""},
		{"json a", Outcome{Amount: 25, Reported: true, CutShort: true}, 5, "15"},
		{"json a", Outcome{Amount: 4, Reported: true}, 60, ""}, // its window has ended
		{"json a", Outcome{Amount: 25, Reported: true}, 60, "15"},
		{"status 401 5xx", Outcome{Status: 503}, 5, "-9 at 1000"},
		{"status 401 5xx", Outcome{Status: 403}, 5, "-10 at 1000"},
		{"null", Outcome{Status: 500}, 5, ""},
	} {
		set := mustCompile(t, withCost("before: 10, after: "+c.after))
		var decided engine.Call
		set.Apply(&decided, "d", request("k=1"), []int64{1})
		decided.Charges[0].Verdict.Reset = algorithm.Millis(60)
		settlement, got := set.Cost("d", "c").Settle(&decided, c.outcome, 1000, 1000+c.age), ""
		for _, charge := range settlement.Charges {
			if got = fmt.Sprint(charge.SignedCost()); settlement.Replay {
				got += fmt.Sprint(" at ", settlement.At)
			}
		}
		if got != c.want {
			t.Errorf("%s, %+v after %d ms: got %q, want %q", c.after, c.outcome, c.age, got, c.want)
		}
		decided.Charges[0].Verdict.Denied = true
		if settlement := set.Cost("d", "c").Settle(&decided, c.outcome, 1000, 1000+c.age); len(settlement.Charges) > 0 {
			t.Errorf("%s, %+v: a limit that was never charged is settled", c.after, c.outcome)
		}
	}
}

func TestAGatewayIsChargedBeforeAndSkipsConcurrent(t *testing.T) {
	set := mustCompile(t, domain("key: k, rate_limits: [{name: a, unit: day, requests_per_unit: 99, cost: c}, {name: b, concurrent: 1}]")+
		"costs: {c: {before: 7}}\nsources: {k: constant all}")
	var envoy, auth engine.Call
	set.ApplyEach(&envoy, "d", []Descriptor{{Entries: []Entry{{"k", "1"}}, Cost: 3}})
	set.ApplyRequest(&auth, "d", &Request{}, 1)
	for _, c := range []engine.Call{envoy, auth} {
		if len(c.Charges) != 1 || c.Charges[0].Cost != 7 || c.Key() != "cl:fixed:d:k=all:a" {
			t.Errorf("got %+v", c.Charges)
		}
	}
}
