package replay

import "testing"

func TestBansLastOnTheLogsClock(t *testing.T) {
	const limits = `costs: {failures: {after: status 401}}
descriptors:
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2, cost: failures, ban_for: 1h}}
  - {key: path, value: /docs, rate_limit: {unit: day, requests_per_unit: 1}}`
	rows := []string{
		"0,eve,/login,401", "1,ada,/login,200", "2,eve,/login,401", "3,ada,/login,200", "4,ada,/login,200",
		"5,eve,/login,401", // denied, which starts the ban
		"6,eve,/login,401", "7,eve,/docs,401", "3604,eve,/login,200",
		"3605,eve,/login,200", "3606,ada,/docs,200", // the ban has ended, and charged /docs nothing
	}
	report := run(t, Config{
		Rules: load(t, limits), Against: load(t, perUser("unit: hour, requests_per_unit: 100")),
		Logs: table("user,path,status", rows...),
	})
	wantText(t, textOf(t, report), "denied 4 ", "Denied by bans: 3 requests from 1 key\n  3  user=eve", "Newly denied: 4 requests from 1 key")
	if rule := report.Rules[0]; rule.Denied != 4 || rule.Peak.Highest != 5 {
		t.Errorf("the limit's denials and its peak should have the banned requests:\n%s", textOf(t, report))
	}
}

func TestAShadowBansNobody(t *testing.T) {
	set := load(t, "descriptors: [{key: user, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1, ban_for: 1h}}]")
	wantText(t, textOf(t, run(t, Config{Rules: set, Logs: table("user", "0,a", "1,a", "100,a")})), "denied 0 ", "Denied by bans: none")
}

func TestABansDenialsCountUnderTheLimitThatStartedIt(t *testing.T) {
	const loose, tight = "unit: hour, requests_per_unit: 100, ban_for: 1h", "unit: minute, requests_per_unit: 1, ban_for: 1h"
	for name, limits := range map[string]string{
		"on the same entries": "[{key: user, rate_limits: [{name: loose, " + loose + "}, {name: tight, " + tight + "}]}]",
		"before the other":    "[{key: user, rate_limits: [{name: tight, " + tight + "}, {name: loose, " + loose + "}]}]",
		"on more entries":     "[{key: user, rate_limit: {" + loose + "}}, {key: path, descriptors: [{key: user, rate_limit: {" + tight + "}}]}]",
	} {
		report := run(t, Config{Rules: load(t, "descriptors: "+limits), Logs: table("user,path", "0,eve,/a", "1,eve,/a", "100,eve,/a", "200,eve,/a")})
		for _, rule := range report.Rules {
			if isTight := rule.rule.Count == 1; isTight && rule.Denied != 3 || !isTight && rule.Denied != 0 {
				t.Errorf("%s:\n%s", name, textOf(t, report))
			}
		}
	}
}
