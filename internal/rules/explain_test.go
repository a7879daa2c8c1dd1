package rules

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/cellproxy/cellproxy/internal/engine"
)

var explained = domain(
	"key: plan, value: free, descriptors: [{key: account, "+daily(1)+"}]",
	"key: path, value: '/export/*', "+daily(2),
	"key: ip, "+daily(3),
	"key: ip, value: office",
	"key: tier, rate_limit: {unlimited: true}",
	"key: tier, value: Gold, "+daily(4),
	"key: named, rate_limit: {name: n, unit: day, requests_per_unit: 5}",
	"key: over, rate_limit: {name: o, replaces: [{name: n}], unit: day, requests_per_unit: 6}",
	"key: two, rate_limits: [{name: a, unit: day, requests_per_unit: 7}, {name: b, unit: hour, requests_per_unit: 8}]",
	"key: site, descriptors: [{key: ip, "+daily(9)+"}]",
)

var placeInFile = regexp.MustCompile(`at [^ ]+:(\d+)`)

func explain(set *Set, domain string, descriptors [][]Entry) []Standing {
	c := engine.Call{Admin: new(engine.Admin)}
	set.Inspect(&c, domain, descriptors)
	return Standings(&c)
}

func TestAMissNamesItsCauseAndAnyNearMiss(t *testing.T) {
	const (
		noSuchDomain  = "the rules have no domain"
		noSuchValue   = ": no rule has that value"
		noSuchName    = `": the rules expect`
		tooDeep       = ": the rules end at"
		tooShallow    = "matching stopped after"
		exempt        = "matches the descriptor"
		unlimitedRule = "which is unlimited"
		replaced      = "which is replaced"
	)
	set := mustCompile(t, explained)
	for _, c := range []struct {
		domain, request string // _ stands for a space
		cause           string
		entry           int // at which matching stopped
		ending          string
	}{
		{"other", "ip=1", noSuchDomain, 0, `the rules have no domain "other"`},
		{"D", "ip=1", noSuchDomain, 0, `"d" differs only in letter case`},
		{"d ", "ip=1", noSuchDomain, 0, `"d" differs only in the spaces around it`},
		{"d", "plan=gold account=1", noSuchValue, 0, `matching stopped at "plan=gold": no rule has that value for "plan"`},
		{"d", "plan=fre account=1", noSuchValue, 0, `no rule has that value for "plan"`},
		{"d", "plan=Free account=1", noSuchValue, 0, `"plan=free" at line 3 would match but for letter case`},
		{"d", "plan=free_ account=1", noSuchValue, 0, `"plan=free" at line 3 would match but for the spaces around the value`},
		{"d", "plan=_FREE account=1", noSuchValue, 0, `but for letter case and the spaces around the value`},
		{"d", "path=/Export/a", noSuchValue, 0, `"path=/export/*" at line 4 would match but for letter case`},
		{"d", "Plan=free account=1", noSuchName, 0, `"plan" differs only in letter case`},
		{"d", "plan=free account_=1", noSuchName, 1, `the rules expect "account" there; "account" differs only in the spaces around it`},
		{"d", "plan=free acount=1", noSuchName, 1, `"account" differs a little in spelling`},
		{"d", "colour=red", noSuchName, 0, `"ip" or "named" or "over" or "path" or "plan" or another name there`},
		{"d", "account=1 plan=free", noSuchName, 0, `in another order: "plan", "account"`},
		{"d", "ip=1 site=a", tooDeep, 1, `in another order: "site", "ip"`},
		{"d", "account=1", noSuchName, 0, `the rule at line 3 takes these names in one descriptor: "plan", "account"`},
		{"d", "plan=free", tooShallow, 1, `the rules expect "account" after it`},
		{"d", "ip=1 colour=red", tooDeep, 1, `the rules end at "ip=1"; the entries before it match rule "ip" at line 5`},
		{"d", "ip=1 named=x", tooDeep, 1, `"named" starts a descriptor of its own, so put AND before it`},
		{"d", "ip=office", exempt, 1, `matches the descriptor at line 6, which has no limit`},
		{"d", "tier=x", unlimitedRule, 1, `rule "tier" at line 7, which is unlimited`},
		{"d", "tier=gold", unlimitedRule, 1, `which is unlimited; "tier=Gold" at line 8 would match but for letter case`},
		{"d", "named=1 AND over=1", replaced, 1, `rule "named" at line 9, which is replaced by rule "over" at line 10`},
		{"d", "plan=\x1b[2J\xff" + strings.Repeat("x", 1<<20), noSuchValue, 0, `xxx...": no rule has that value for "plan"`},
	} {
		descriptors := request(c.request)
		for i, e := range descriptors[0] {
			descriptors[0][i] = Entry{strings.ReplaceAll(e.Name, "_", " "), strings.ReplaceAll(e.Value, "_", " ")}
		}
		misses := slices.DeleteFunc(explain(set, c.domain, descriptors), func(s Standing) bool { return s.Rule != nil })
		if len(misses) != 1 {
			t.Errorf("%.50q: %v", c.request, misses)
			continue
		}
		miss := misses[0]
		reason := placeInFile.ReplaceAllString(miss.Reason, "at line $1")
		blamed := quoteEntry(descriptors[0][min(c.entry, len(descriptors[0])-1)])
		if c.cause == noSuchDomain {
			blamed = quote(c.domain)
		}
		if firstQuoted := reason[strings.IndexByte(reason, '"'):]; !strings.Contains(reason, c.cause) || !strings.HasPrefix(firstQuoted, blamed) || !strings.HasSuffix(reason, c.ending) {
			t.Errorf("%.50q: got %+v, want cause %q at entry %d, ending in %s", c.request, miss, c.cause, c.entry, c.ending)
		}
		if len(reason) > 500 || strings.ContainsFunc(reason, unicode.IsControl) {
			t.Errorf("%.50q: the reason is not fit to show: %.600q", c.request, reason)
		}
	}
}
