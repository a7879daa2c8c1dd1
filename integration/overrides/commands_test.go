package overrides

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestAnOverrideChangesOneLimitForOneCaller(t *testing.T) {
	onBothStores(t, func(t *testing.T, p *harness.Sidecar, w *harness.Wire) {
		w.Expect(
			"CL.CHECK d account=1 COST 10", "[0 10 0 ...]",
			"CL.OVERRIDE d account=1 LIMIT quota COUNT 500 NOTE deal", "OK",
			"CL.EXPLAIN d account=1", "[[... limit 100 remaining 90 ... used 10] [... limit 500 remaining 490 ... used 10 kind override note deal until 0]]",
			"CL.CHECK d account=1 COST 91", "[1 100 90 ...]",
			"CL.CHECK d account=2 COST 11", "[1 10 10 ...]",
			"CL.OVERRIDE d account=1 LIMIT quota COUNT 12", "OK",
			"CL.CHECK d account=1", "[0 12 1 ...]",
			"CL.OVERRIDE d account=1 LIMIT rate UNLIMITED", "OK",
			"CL.OVERRIDE d account=1 LIMIT quota UNLIMITED", "OK",
			"CL.CHECK d account=1 COST 999", unlimited,
			"CL.LIFT d account=1 LIMIT quota", "1",
			"CL.EXPLAIN d account=1", "[[... limit 10 remaining 0 ... used 11] [index 0 rule account:rate reason an override makes ... kind override ...]]",
			"CL.OVERRIDE d account=1 LIMIT quota COUNT 0", "OK",
			"CL.EXPLAIN d account=1", "[[... limit 0 remaining 0 wait_ms -1 ... used 11 kind override ...] ...]",
			"CL.LIFT d account=1", "2",
			"CL.LIFT d account=1", "0",
		)
	})
}

func TestANewBillingDayKeepsWhatWasUsed(t *testing.T) {
	onBothStores(t, func(t *testing.T, _ *harness.Sidecar, w *harness.Wire) {
		const at = " AT 1800000000000" // 15 January 2027, 08:00 UTC
		w.Expect(
			"CL.CHECK d account=1 COST 7"+at, "[0 10 3 ...]",
			"CL.OVERRIDE d account=1 LIMIT quota SINCE 1927-01-17 ZONE Asia/Tokyo", "OK",
			"CL.CHECK d account=1"+at, fmt.Sprintf("[0 10 2 0 %d 0]", (31*time.Hour).Milliseconds()),
		)
	})
}

func TestARaisedGCRALimitAdmitsAtOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, _ *harness.Sidecar, w *harness.Wire) {
		w.Expect(
			"CL.CHECK d user=a COST 2", "[0 2 0 ...]",
			"CL.OVERRIDE d user=a COUNT 20", "OK",
			"CL.CHECK d user=a COST 20", "[0 20 0 ...]",
			"CL.OVERRIDE d user=a COUNT 20 NOTE again", "OK",
			"CL.CHECK d user=a", "[1 20 0 ...]",
			"CL.OVERRIDE d user=a COUNT 30 BURST 5", "OK",
			"CL.CHECK d user=a", "[0 5 4 0 2880000 0]",
			"CL.RESET d user=a", "1",
			"CL.LIFT d user=a", "1",
			"CL.CHECK d user=a", "[1 2 0 ...]",
		)
	})
}

func TestTheCommandsWorkHoweverTheyAreSent(t *testing.T) {
	onBothStores(t, func(t *testing.T, p *harness.Sidecar, _ *harness.Wire) {
		for name, deliver := range harness.Deliveries {
			w := harness.Dial(t, p.Address)
			w.Expect("SELECT 3", "OK")
			deliver(w, "cl.ban d user=a for 1h note abuse", "OK", "CL.OVERRIDE d user=b COUNT 7", "OK", "CL.BAN d", "-ERR ...",
				"CL.OVERRIDES d 0", "[0 [... kind ban note abuse until ...]]")
			deliver(w, "CL.CHECK d user=b AND user=a", "[1 0 0 3... 1]", "CL.CHECK d user=b", "[0 7 6 ...]", "CL.USAGE d 0", "[0 [[descriptor [user=b] ...]]]")
			deliver(w, "CL.RESET d user=b", "1", "CL.LIFT d user=a", "1", "CL.LIFT d user=b", "1", "CL.OVERRIDES d 0", "[0 []]")
			if name != "in MULTI" { // where every command is read before any runs
				deliver(w, "CL.BAN d user=c FOR 1h", "OK", "CL.CHECK d user=c", bannedAnHour, "CL.LIFT d user=c", "1", "CL.CHECK d user=c PEEK", "[0 ...]")
			}
		}
		w := harness.Dial(t, p.Address)
		w.Expect("MULTI", "OK", "CL.BAN d user=e FOR 1h", "QUEUED", "DISCARD", "OK", "CL.OVERRIDES d 0", "[0 []]")
	})
}

func TestAChangeKeepsItsPlaceAmongRelayedCommands(t *testing.T) {
	t.Parallel()
	w := harness.Dial(t, startOn(t, testredis.Start(t).Addr).Address)
	for range 20 { // the proxy lets commands pass each other only once it knows their keys
		w.Expect("EXISTS cl:overrides", "0", "CL.OVERRIDE d user=a COUNT 5", "OK", "DEL cl:overrides", "1")
	}
}

func TestBadArgumentsNameTheRemedyAndChangeNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, _ *harness.Sidecar, w *harness.Wire) {
		for command, want := range map[string]string{
			"CL.OVERRIDE d":                                            "needs a domain and a name=value entry",
			"CL.OVERRIDE user=a COUNT 5":                               "needs a domain and a name=value entry",
			"CL.OVERRIDE D user=a COUNT 5":                             `no domain "D"; "d" differs`,
			"CL.OVERRIDE d user=a":                                     "changes nothing: give a count",
			"CL.OVERRIDE d user= COUNT 5":                              "give a name and a value",
			"CL.OVERRIDE d usr=a COUNT 5":                              `no limit to override: matching stopped at "usr=a"`,
			"CL.OVERRIDE d staff=a COUNT 5":                            "which is unlimited",
			"CL.OVERRIDE d account=1 COUNT 5":                          `set the limit to "rate" or "quota"`,
			"CL.OVERRIDE d account=1 LIMIT month COUNT 5":              `use "rate" or "quota"`,
			"CL.OVERRIDE d user=a LIMIT rate COUNT 5":                  "leave out the limit",
			"CL.OVERRIDE d user=a COUNT 5,000":                         "COUNT must be a whole number",
			"CL.OVERRIDE d user=a COUNT 5 COUNT 6":                     "given twice",
			"CL.OVERRIDE d user=a COUNT":                               "needs a value",
			"CL.OVERRIDE d user=a COUNT 5 UNLIMITED":                   "remove them, or unlimited",
			"CL.OVERRIDE d user=a COUNT 9007199254740991":              "lower the count",
			"CL.OVERRIDE d user=a ZONE UTC":                            "only with calendar",
			"CL.OVERRIDE d user=a AND user=b COUNT 5":                  "one descriptor",
			"CL.OVERRIDE d login=a BURST 5":                            "only with gcra",
			"CL.OVERRIDE d every=a LIMIT log COUNT 100001":             "use the counters algorithm",
			"CL.OVERRIDE d account=1 LIMIT quota ZONE Paris":           "use an IANA name",
			"CL.OVERRIDE d account=1 LIMIT quota SINCE 2027-02-30":     "write yyyy-mm-dd",
			"CL.BAN d user=a":                                          "needs an end",
			"CL.BAN d user=a FOR 0":                                    "FOR must be",
			"CL.BAN d user=a FOR 1M":                                   "FOR must be",
			"CL.BAN d user=a FOR 1h COUNT 5":                           "use FOR, NOTE",
			"CL.BAN d user=a FOR 1h NOTE " + strings.Repeat("n", 1025): "shorten it",
			"CL.BAN other user=a FOR 1h":                               "give the domain of a rule file",
			"CL.BAN d ip=198.51.100.7/24 FOR 1h":                       "write 198.51.100.0/24",
			"CL.BAN d ip=198.51.100.0/33 FOR 1h":                       "no address or network",
			"CL.BAN site ip=198.51.100.256 FOR 1h":                     "no address or network",
			"CL.LIFT d account=1 LIMIT month":                          `use "rate" or "quota"`,
			"CL.LIFT other user=a":                                     "no domain",
			"CL.OVERRIDES d":                                           "a cursor of 0",
			"CL.OVERRIDES d x":                                         "start with 0",
			"CL.USAGE d -1":                                            "start with 0",
			"CL.USAGE d 0 OVER most":                                   "OVER must be",
			"CL.USAGE other 0":                                         "no domain",
		} {
			w.Expect(command, "-ERR ..."+want+"...")
		}
		w.Expect("CL.OVERRIDES d 0", "[0 []]", "CL.OVERRIDES site 0", "[0 []]", "DBSIZE", "0")
	})
	harness.Dial(t, harness.StartProxy(t, proxy.Config{}).Address).Expect("CL.BAN d a=b FOR 1h", "-ERR ... --rules", "CL.USAGE d 0", "-ERR ... --rules")
}

func TestAnOverrideWhoseRuleHasGoneIsListedAsSuchAndCanBeLifted(t *testing.T) {
	t.Parallel()
	config := withRules(t, proxy.Config{})
	harness.OnBothStores(t, config, func(t *testing.T, p *harness.Sidecar) {
		reload := func(rules string) float64 {
			_, before := p.Get("/metrics")
			harness.SaveFile(t, config.Rules, rules)
			p.ReloadRules()
			_, digest, _ := strings.Cut(before, "cellproxy_rules_info{")
			return p.Metric("cellproxy_rules_info", digest[:strings.Index(digest, "}")])
		}
		w := harness.Dial(t, p.Address)
		w.Expect("CL.OVERRIDE d account=1 LIMIT quota COUNT 5", "OK", "CL.OVERRIDE d user=a BURST 9", "OK", "CL.BAN site ip=192.0.2.1 FOR 1h", "OK")
		if reload(testRules) != 1 || reload("domain: d\ndescriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 3}}]\n") != 0 {
			t.Error("the digest does not follow the rules")
		}
		w.Expect(
			"CL.OVERRIDES d 0", "[0 [... limit quota count 5 idle its rule has gone]...]]",
			"CL.OVERRIDES d 0", "[0 [... burst 9 idle a burst works only with gcra...]]",
			"CL.CHECK d user=a", "[0 3 2 ...]",
			"CL.CHECK site ip=192.0.2.1", bannedAnHour,
			"CL.LIFT d account=1", "1", "CL.LIFT site ip=192.0.2.1", "1",
		)
		reload(testRules)
		w.Expect("CL.CHECK d user=a", "[0 9 8 ...]")
	})
}

func TestUsageCountsPastTheLimitUnderEveryAlgorithm(t *testing.T) {
	onBothStores(t, func(t *testing.T, p *harness.Sidecar, w *harness.Wire) {
		w.Expect("CL.CHECK d every=over COST 13 FORCE", "[1 ...]", "CL.CHECK d every=near COST 8", "[0 ...]", "CL.CHECK d every=a:b%~ COST 7", "[0 ...]",
			"CL.OVERRIDE d user=a COUNT 50", "OK", "CL.CHECK d user=a COST 45", "[0 ...]",
			"CL.THROTTLE cl:gcra:d:gone=1 1 1 3600", "[0 ...]", "CL.THROTTLE cl:fixed:d:login=foreign 1 1 3600", "[0 ...]")
		want := []string{"[descriptor [user=a] rule user limit 50 used 45 remaining 5 reset_ms ...]"}
		for _, algorithm := range []string{"gcra", "fixed", "sliding", "counters", "log", "calendar"} {
			want = append(want, "[descriptor [every=over] rule every:"+algorithm+" limit 10 used 13 remaining 0 reset_ms ...]",
				"[descriptor [every=near] rule every:"+algorithm+" limit 10 used 8 remaining 2 reset_ms ...]")
		}
		got := readAll(w, "CL.USAGE", "d", "OVER 80")
		slices.Sort(got)
		slices.Sort(want)
		if !slices.EqualFunc(got, want, harness.Matches) {
			t.Errorf("got\n%s", strings.Join(got, "\n"))
		}
		all := readAll(w, "CL.USAGE", "d", "")
		if len(all) != 19 || !strings.Contains(strings.Join(all, ""), "[every=a:b%~]") {
			t.Errorf("with no OVER:\n%s", strings.Join(all, "\n"))
		}
		w.Expect("CL.EXPLAIN d every=over", "["+strings.TrimSpace(strings.Repeat("[... limit 10 remaining 0 ... used 13] ", 6))+"]")
		if near := p.Metric("cellproxy_rule_near_limit_total"); near != 1 {
			t.Errorf("%v decisions were past 80%%, and only that of user=a should be", near)
		}
	})
}

func TestListingsGoOnOverManyPages(t *testing.T) {
	onBothStores(t, func(t *testing.T, p *harness.Sidecar, w *harness.Wire) {
		const users = 2500
		var commands []string
		for _, format := range []string{"CL.OVERRIDE d user=%d COUNT 9", "CL.CHECK d user=%d"} {
			for user := range users {
				commands = append(commands, fmt.Sprintf(format, user))
			}
		}
		_, err := w.Try(commands...)
		must(t, err)
		for _, command := range []string{"CL.OVERRIDES", "CL.USAGE"} {
			w.Send(command + " d 0")
			firstCursor := w.Value().Items[0].Text
			if found := len(slices.Compact(slices.Sorted(slices.Values(readAll(w, command, "d", ""))))); found != users || firstCursor == "0" {
				t.Errorf("%s finds %d, and its first cursor is %s", command, found, firstCursor)
			}
		}
		if held := p.Metric("cellproxy_overrides", `domain="d"`); held != users {
			t.Errorf("the metric counts %v", held)
		}
		w.Expect("FLUSHALL", "OK")
		await(w, "CL.CHECK d user=1 PEEK", "[0 2 ...]")
	})
}
