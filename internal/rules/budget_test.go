package rules

import (
	"fmt"
	"strings"
	"testing"
	_ "time/tzdata"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// limitsFor words each match as its key, label and count.
func limitsFor(set *Set, text string) string {
	var all []string
	for _, m := range set.match("d", request(text)) {
		all = append(all, fmt.Sprint(strings.TrimPrefix(m.Key, "cl:fixed:d:"), " ", m.Label, " ", m.Rule.Count))
	}
	return strings.Join(all, ", ")
}

func listed(entries ...string) string {
	const common = ", unit: day, requests_per_unit: 1}"
	return "rate_limits: [{" + strings.Join(entries, common+", {") + common + "]"
}

func TestNetworksAndListsMatch(t *testing.T) {
	set := mustCompile(t, domain(
		"key: ip, value: '*.9', "+daily(1),
		"key: ip, cidr: 10.0.0.0/8, "+daily(2),
		"key: ip, cidr: 10.1.0.0/16, "+daily(3),
		"key: ip, value: 10.1.1.1, "+daily(4),
		"key: ip, cidr: '2001:DB8::/48', "+daily(5),
		"key: ip, cidr: 192.0.2.0/24, share_threshold: true, "+daily(6),
		"key: ip, cidr: 10.2.2.2",
		"key: u, "+listed("name: a", "name: 'b=c'"),
		"key: v, detailed_metric: true, "+listed("name: v, replaces: [{name: a}]"),
	))
	for _, c := range []struct{ name, request, want string }{
		{"an exact value comes first", "ip=10.1.1.1", "ip=10.1.1.1 ip_10.1.1.1 4"},
		{"then the longest prefix, before a wildcard", "ip=10.1.1.9", "ip=10.1.1.9 ip_10.1.0.0/16 3"},
		{"then a shorter one", "ip=10.2.1.9", "ip=10.2.1.9 ip_10.0.0.0/8 2"},
		{"then the wildcard", "ip=11.1.1.9", "ip=11.1.1.9 ip_*.9 1"},
		{"a value that is no address meets no network", "ip=10.1.1.2:80", ""},
		{"a lone address is a network", "ip=10.2.2.2", ""},
		{"IPv4 in IPv6 is IPv4", "ip=::ffff:10.2.1.1", "ip=10.2.1.1 ip_10.0.0.0/8 2"},
		{"and does not get round an exact value", "ip=::ffff:10.1.1.1", "ip=%3A%3Affff%3A10.1.1.1 ip_10.1.1.1 4"},
		{"spellings share a counter", "ip=2001:DB8:0::1%eth0", "ip=2001%3Adb8%3A%3A1 ip_2001:db8::/48 5"},
		{"a network can share one", "ip=192.0.2.7", "ip~192.0.2.0/24 ip_192.0.2.0/24 6"},
		{"each listed limit has a key that no entry can make", "u=1", "u=1:a u:a 1, u=1:b%3Dc u:b=c 1"},
		{"replaces drops one limit of a list", "u=1 AND v=2", "u=1:b%3Dc u:b=c 1, v=2:v v_2:v 1"},
	} {
		if got := limitsFor(set, c.request); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	var c engine.Call
	descriptors := request("ip=10.2.1.9")
	if n := testing.AllocsPerRun(10, func() { c.Reset(); set.Apply(&c, "d", descriptors, []int64{1}) }); n > 1 {
		t.Errorf("an address takes %v allocations, want only its key's", n)
	}
}

func TestShadowModeIsForOneListedLimitOrForAll(t *testing.T) {
	set := mustCompile(t, domain(
		"key: one, "+listed("name: a", "name: b, shadow_mode: true"),
		"key: all, shadow_mode: true, "+listed("name: a", "name: b"),
	))
	var got []bool
	for _, m := range set.match("d", request("one=1 AND all=1")) {
		got = append(got, m.Rule.Shadow)
	}
	if fmt.Sprint(got) != "[false true true true]" {
		t.Errorf("got %v", got)
	}
}

func TestACalendarRuleHasItsZoneAndBillingDay(t *testing.T) {
	set := mustCompile(t, withLimit("algorithm: Calendar, unit: MONTH, zone: Asia/Tokyo, since: 1970-03-02, requests_per_unit: 1"))
	if _, end := set.rules[0].limit.Schedule.PeriodAt(0); end != 15*3_600_000 {
		t.Errorf("the first period ends at %d, and not at midnight before 2 January in Tokyo", end)
	}
}

func TestSlipsInBudgetFieldsNameTheRemedy(t *testing.T) {
	const monthly = "requests_per_unit: 1, unit: month, "
	for text, want := range map[string]string{
		withLimit(monthly + "algorithm: calendar, zone: Mars/Olympus"):             "use an IANA name",
		withLimit(monthly + "algorithm: calendar, since: 31.01.2027"):              "write yyyy-mm-dd",
		withLimit(monthly + "zone: UTC"):                                           "set algorithm to calendar",
		withLimit(monthly + "charge: yes"):                                         "use allowed or always",
		withLimit(monthly + "on_outage: open"):                                     "use error, allow, deny or local",
		withLimit("requests_per_unit: 1, period: 1mo"):                             "set algorithm to calendar",
		withLimit("requests_per_unit: 1, unit: hour, algorithm: calendar"):         "use day, week, month or year",
		withLimit("requests_per_unit: 1, period: 24h, algorithm: calendar"):        "with d, w, mo or y",
		withLimit("unlimited: true, charge: always"):                               "remove charge or unlimited",
		domain("key: k, value: 10.0.0.0/8, " + daily(1)):                           "write cidr in place of value",
		domain("key: k, cidr: 10.0.0.1/8"):                                         "write 10.0.0.0/8",
		domain("key: k, cidr: 10.0.0.0/33"):                                        "write one such as",
		domain("key: k, cidr: '::ffff:10.0.0.0/104'"):                              "write it as IPv4",
		domain("key: k, cidr: 10.0.0.0/8, value: x"):                               "both value and cidr",
		domain("key: k, cidr: 10.0.0.0/8", "key: k, cidr: 10.0.0.0/8"):             "already on line 3",
		domain("key: k, " + listed("name: a", "name: a")):                          "give each limit in the list its own",
		domain("key: k, " + listed("charge: always")):                              "name is missing",
		domain("key: k, " + listed(strings.Fields(strings.Repeat("name ", 9))...)): "over 8 limits",
		domain("key: k, " + daily(1) + ", " + listed("name: a")):                   "move the one into the list",
		domain("key: k, rate_limits: {name: a}"):                                   "must be a list",
		domain("key: k, rate_limits: []"):                                          "rate_limits is empty",
	} {
		_, warnings, err := compileText(text)
		if got := fmt.Sprint(err, warnings); !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestADomainMaySpanFiles(t *testing.T) {
	base := domain("key: plan, descriptors: [{key: id, rate_limit: {name: usual, unit: day, requests_per_unit: 1}}]", "key: exempt")
	compile := func(o Options, second string) (*Set, []Problem, error) {
		return Input{Files: []File{{"a.yaml", []byte(second)}, {"b.yaml", []byte(base)}}}.compile(o, newLabelBook())
	}
	override := domain("key: plan, descriptors: [{key: id, value: vip, rate_limit: {replaces: [{name: usual}], unit: day, requests_per_unit: 2}}]")
	set, warnings, err := compile(Options{MergeDomains: true}, override)
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	if got := limitsFor(set, "plan=x id=vip") + ", " + limitsFor(set, "plan=x id=1"); got != "plan=x:id=vip plan.id_vip 2, plan=x:id=1 plan.id 1" {
		t.Errorf("got %s", got)
	}
	if _, _, err := compile(Options{}, override); !strings.Contains(fmt.Sprint(err), "use --merge-domains") {
		t.Errorf("without the option: %v", err)
	}
	for second, want := range map[string]string{
		domain("key: plan, descriptors: [{key: id, " + daily(2) + "}]"):         "already defined at a.yaml:3",
		domain("key: exempt, " + daily(2)):                                      "already defined at a.yaml:3",
		domain("key: plan, value_to_metric: true, descriptors: [{key: other}]"): "set them alike in both",
	} {
		if _, _, err := compile(Options{MergeDomains: true}, second); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got %v\nwant %s", second, err, want)
		}
	}
}
