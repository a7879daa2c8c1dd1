package operations

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/proxy"
)

// onCallRules writes rules whose limits do not move while a test runs.
func onCallRules(t *testing.T) string {
	t.Helper()
	const text = `domain: d
descriptors:
  - {key: user, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 2}}
  - {key: ip, rate_limit: {algorithm: log, unit: day, requests_per_unit: 3}}
  - {key: trial, shadow_mode: true, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 1}}
  - {key: blocked, rate_limit: {unit: day, requests_per_unit: 0}}
  - {key: plan, value: free, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 9}}
  - key: every
    rate_limits:
      - {name: a, algorithm: gcra, period: 36500d, requests_per_unit: 5, charge: always}
      - {name: b, algorithm: fixed, period: 36500d, requests_per_unit: 5}
      - {name: c, algorithm: sliding, period: 36500d, requests_per_unit: 5}
      - {name: d, algorithm: counters, period: 36500d, requests_per_unit: 5}
      - {name: e, algorithm: log, period: 36500d, requests_per_unit: 5}
      - {name: f, algorithm: calendar, unit: year, requests_per_unit: 5}
`
	return harness.SaveFile(t, filepath.Join(t.TempDir(), "d.yaml"), text)
}

const (
	checkAllowed = "[0 ...]"
	checkDenied  = "[1 ...]"
)

var explainAndReset = []string{
	"CL.EXPLAIN d user=ada",
	"[[index 0 rule user source ...d.yaml:3 key cl:gcra:d:user=ada algorithm gcra limit 2 remaining 2 wait_ms 0 reset_ms 0 shadow 0 used 0]]",
	"CL.RESET d user=ada", "0",
	"CL.CHECK d user=ada AND ip=::1 AND trial=x", checkAllowed,
	"CL.EXPLAIN d user=ada", "[[... remaining 1 wait_ms 0 reset_ms 43... shadow 0 used 1]]",
	"CL.CHECK d user=ada", checkAllowed,
	"CL.CHECK d user=ada", checkDenied,
	"cl.explain d plan=Free and user=ada AND ip=::1 AND trial=x AND blocked=1",
	`[[index 0 reason matching stopped at "plan=Free": ... letter case] [index 1 ... remaining 0 wait_ms 43... reset_ms 86... shadow 0 used 2] ` +
		"[index 2 ... key cl:log:d:ip=%3A%3A1 algorithm log limit 3 remaining 2 wait_ms 0 ...] [index 3 ... remaining 0 wait_ms 86... shadow 1 used 1] " +
		"[index 4 ... limit 0 remaining 0 wait_ms -1 reset_ms 0 shadow 0 used 0]]",
	"CL.RESET d user=ada AND user=ada AND ip=::1 AND user=bob AND plan=Free AND blocked=1", "2",
	"CL.CHECK d user=ada", "[0 2 1 ...]",
	"CL.EXPLAIN d trial=x", "[[... remaining 0 ...]]",

	"CL.CHECK d every=1 COST 2", checkAllowed,
	"CL.EXPLAIN d every=1", "[" + strings.TrimSpace(strings.Repeat("[index 0 ... remaining 3 wait_ms 0 ...] ", 6)) + "]",
	"CL.RESET d every=1", "6",
	"CL.EXPLAIN d every=1", "[" + strings.TrimSpace(strings.Repeat("[index 0 ... remaining 5 wait_ms 0 reset_ms 0 shadow 0 used 0] ", 6)) + "]",

	"CL.EXPLAIN e user=ada", `[[index 0 reason the rules have no domain "e"]]`,
	"CL.RESET e user=ada", "0",
	"CL.EXPLAIN", "-ERR each descriptor needs a name=value entry: CL.EXPLAIN ...",
	"CL.RESET d user=ada AND", "-ERR each descriptor needs a name=value entry: CL.RESET ...",
	"CL.RESET d user=ada PEEK", "-ERR unknown argument 'PEEK': use name=value or AND",
	"CL.RESET d " + strings.Repeat("a=b AND ", 16) + "a=b", "-ERR AND joins at most 16 descriptors...",
	"CL.TOP 0", "-ERR n must be a whole number from 1 to 1000, not '0'",
	"CL.TOP 1 2", "-ERR wrong number of arguments: CL.TOP [n] [FULL]",
	"CL.TOP", "[[cl:gcra:d:user=ada 1]]",
}

func TestExplainAndResetHoweverTheyAreSent(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{Rules: onCallRules(t)}, func(t *testing.T, p *harness.Sidecar) {
		db := 0
		for name, deliver := range harness.Deliveries {
			db++
			t.Run(name, func(t *testing.T) {
				w := harness.Dial(t, p.Address)
				w.Expect(fmt.Sprint("SELECT ", db), "OK")
				deliver(w, explainAndReset...)
			})
		}
	})
}

func TestExplainAndResetOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, 3, 0)
	for _, name := range []string{"alone", "pipelined", "among other commands"} {
		for _, node := range cluster.Nodes {
			harness.Dial(t, node.Addr).Expect("FLUSHALL", "OK")
		}
		front := harness.StartBeforeCluster(t, cluster, proxy.Config{Rules: onCallRules(t)})
		harness.Deliveries[name](harness.Dial(t, front.Address), explainAndReset...)
	}
}

func TestOnCallCommandsSpeakBothProtocolsAndCountNothing(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{Rules: onCallRules(t)}, func(t *testing.T, p *harness.Sidecar) {
		w := harness.Dial(t, p.Address)
		for protocol, kind := range map[string]byte{"2": '*', "3": '%'} {
			// The first two are answered in their turn, and the others by a lane.
			w.Send("HELLO "+protocol, "CL.EXPLAIN d user=a AND no=1", "CL.TOP FULL")
			w.Value()
			for range 2 {
				if explained, top := w.Value(), w.Value(); explained.Items[0].Type != kind || explained.Items[1].Type != kind || top.Type != kind {
					t.Errorf("in RESP%s: %v and %v", protocol, explained, top)
				}
				w.Send("CL.EXPLAIN d user=a AND no=1", "CL.TOP FULL")
			}
			w.Value()
			w.Value()
		}
		w.Expect("CL.EXPLAIN d blocked=1", "[[...]]", "CL.EXPLAIN d no=1", "[[...]]", "CL.EXPLAIN d", "-ERR ...", "DBSIZE", "0")
		w.Expect("CL.RESET d user=a", "0", "CL.RESET d no=1", "0", "CL.TOP", "[]")
		for _, name := range []string{"decisions_total", "rule_decisions_total", "unmatched_requests_total", "decision_duration_seconds_count"} {
			if got := p.Metric("cellproxy_" + name); got != 0 {
				t.Errorf("%s is %v", name, got)
			}
		}
		w.Expect("COMMAND INFO cl.explain cl.reset cl.top",
			"[[cl.explain -1 [readonly module] 0 0 0 ...] [cl.reset -1 [write module] 0 0 0 ...] [cl.top -1 [readonly module] 0 0 0 ...]]")
	})
	harness.Dial(t, harness.StartProxy(t, proxy.Config{}).Address).Expect("CL.EXPLAIN d a=b", "-ERR CL.EXPLAIN needs rules...", "CL.TOP", "[]")
}

func TestUnmatchedRequestsAreCountedAndPeeksAreNot(t *testing.T) {
	t.Parallel()
	p := harness.StartProxy(t, proxy.Config{Rules: onCallRules(t)})
	w := harness.Dial(t, p.Address)
	for _, request := range []string{"d plan=Free", "d no=1 AND no=2", "d no=1 AND user=a", "d no=1 PEEK", "d user=a PEEK", "d blocked=1 PEEK", "x a=b", "y a=b"} {
		w.Expect("CL.CHECK "+request, "[...]")
	}
	_, text := p.Get("/metrics")
	const unmatched = "cellproxy_unmatched_requests_total"
	got := []float64{
		harness.SumSeries(text, unmatched, `domain="d"`), harness.SumSeries(text, unmatched), float64(strings.Count(text, unmatched+"{")),
		harness.SumSeries(text, "cellproxy_rule_decisions_total"),
	}
	if want := []float64{2, 4, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("unmatched in d, in all, their series, and rules' decisions: got %v, want %v", got, want)
	}
	w.Expect("CL.TOP", "[]")
}

func TestOneKeyDenied45TimesAmong100000HeadsTop(t *testing.T) {
	t.Parallel()
	p := harness.StartProxy(t, proxy.Config{})
	w := harness.Dial(t, p.Address)
	for round := range 50 {
		var calls []string
		for i := range 2000 {
			calls = append(calls, fmt.Sprintf("CL.THROTTLE key-%d-%d -1 1 60", round, i))
		}
		if round < 45 {
			calls = append(calls, "CL.THROTTLE abuser -1 1 60")
		}
		if _, err := w.Try(calls...); err != nil {
			t.Fatal(err)
		}
	}
	w.Send("CL.TOP 2")
	top := w.Value()
	if head, _ := resp.ParseInt(top.Items[0].Items[1].Text); !harness.Matches(harness.Show(top), "[[abuser ...] [key-... 1]]") || head < 45-24 || head > 45 {
		t.Errorf("CL.TOP is %s", harness.Show(top))
	}
	if _, metrics := p.Get("/metrics"); strings.Contains(metrics+p.Logs.String(), "abuser") {
		t.Error("a key has reached the metrics or the log")
	}
}

func TestTopCoversEveryLimiter(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{Rules: onCallRules(t)}, func(t *testing.T, p *harness.Sidecar) {
		harness.Dial(t, p.Address).Expect(
			"CL.THROTTLE a -1 1 60", checkDenied, "CL.LIMIT roomy 5 1d AND b 0 1d", checkDenied, "CL.ACQUIRE c 0 1h job", checkDenied,
			"RL.REDUCE e 1 86400", "1", "RL.REDUCE e 1 86400", "0", "RL.GET e 1 86400", "0",
			"CL.CHECK d blocked=1", checkDenied, "CL.CHECK d blocked=1", checkDenied, "CL.CHECK d trial=1 COST 2", checkAllowed,
			"CL.TOP", "[[cl:fixed:d:blocked=1 2] [a 1] [b 1] [c 1] [e... 1]]",
			"CL.THROTTLE a", "-...",
			"CL.TOP 2 FULL", "[uptime_ms ... allowed 2 denied 7 errors 1 fallback 0 rules [[d blocked 2 0] [d trial 0 1]] keys [[cl:fixed:d:blocked=1 2] [a 1]]]",
		)
	})
}

func TestOnCallCommandsCoverTheGateways(t *testing.T) {
	t.Parallel()
	const rules = "domain: d\ndescriptors: [{key: user, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 1}}]\n"
	harness.OnBothStores(t, harness.WithGateways(t, rules, proxy.Config{}), func(t *testing.T, p *harness.Sidecar) {
		w := harness.Dial(t, p.Address)
		harness.OnBothServiceDoors(t, p, func(_ *testing.T, s harness.Service) {
			for _, request := range []string{"user=ada", "user=ada", "User=ada"} {
				s.Ask(request)
			}
			w.Expect("CL.EXPLAIN d user=ada", "[[... remaining 0 ...]]", "CL.RESET d user=ada", "1")
		})
		w.Expect("CL.TOP FULL", "[... rules [[d user 2 0]] keys [[cl:gcra:d:user=ada 2]]]")
		if got := p.Metric("cellproxy_unmatched_requests_total", `domain="d"`); got != 2 {
			t.Errorf("%v requests are unmatched", got)
		}
	})
}

// signedIn connects as a user whose password is "secret".
func signedIn(t *testing.T, p *harness.Sidecar, user string) *harness.Wire {
	t.Helper()
	w := harness.Dial(t, p.Address)
	w.Expect("AUTH "+user+" secret", "OK")
	return w
}

// startWithUsers has the users ada and bob, who may use only their own keys, and default.
func startWithUsers(t *testing.T, config proxy.Config) (*testredis.Server, *harness.Sidecar) {
	t.Helper()
	server := testredis.Start(t)
	harness.Dial(t, server.Addr).Expect("ACL SETUSER ada on >secret ~*ada* +@all", "OK", "ACL SETUSER bob on >secret ~*bob* +@all", "OK")
	config.Upstream, config.Rules = server.Addr, onCallRules(t)
	return server, harness.StartProxy(t, config)
}

func TestOneUserLearnsNothingOfAnothersKeys(t *testing.T) {
	t.Parallel()
	server, p := startWithUsers(t, proxy.Config{})
	ada, bob := signedIn(t, p, "ada"), signedIn(t, p, "bob")
	ada.Expect("CL.CHECK d user=ada COST 2", checkAllowed, "CL.CHECK d user=ada", checkDenied)
	bob.Expect("CL.CHECK d user=bob", checkAllowed)
	for _, name := range []string{"alone", "among other commands"} {
		harness.Deliveries[name](bob,
			"CL.EXPLAIN d user=ada", "-NOPERM ...", "CL.EXPLAIN d user=adam", "-NOPERM ...",
			"CL.RESET d user=bob AND user=ada", "-NOPERM ...", "CL.TOP", "[]", "CL.TOP FULL", "[... rules [] keys []]")
	}
	bob.Expect("MULTI", "OK", "CL.RESET d user=ada", "-NOPERM ...", "EXEC", "-EXECABORT ...")
	bob.Expect("CL.EXPLAIN d user=bob", "[[... remaining 1 ...]]")
	harness.Dial(t, p.Address).Expect("CL.TOP", "[]")

	const own = "[[cl:gcra:d:user=ada 1]]"
	ada.Expect("CL.TOP", own, "SELECT 1", "OK", "CL.TOP", "[]", "SELECT 0", "OK", "AUTH bob secret", "OK", "CL.TOP", "[]")
	ada.Expect("MULTI", "OK", "CL.TOP", "QUEUED", "AUTH ada secret", "QUEUED", "CL.TOP", "QUEUED", "EXEC", "[[] OK "+own+"]")

	// After this HELLO, only Redis knows which user the connection has.
	ada.Expect("HELLO 2 AUTH bob secret NONSENSE", "-ERR ...")
	ada.Expect("CL.TOP", "-ERR cellproxy cannot tell which user ...", "CL.THROTTLE ada-or-bob -1 1 60", checkDenied)
	ada.Expect("AUTH ada secret", "OK", "CL.TOP", own)

	harness.Dial(t, server.Addr).Expect("ACL SETUSER ada -del", "OK")
	ada.Expect("CL.RESET d user=ada", "-...", "CL.CHECK d user=ada", checkDenied)
}

func TestOnCallCommandsNeedASignIn(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	rules := onCallRules(t)
	relay := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: rules, OnOutage: "local"})
	asked := []string{"CL.TOP", "CL.TOP FULL", "CL.EXPLAIN d no=1", "CL.EXPLAIN d user=a", "CL.RESET d no=1", "CL.RESET d user=a"}
	for _, p := range []*harness.Sidecar{relay, harness.StartProxy(t, proxy.Config{Password: "secret", Rules: rules})} {
		signedIn(t, p, "default").Expect("CL.THROTTLE k -1 1 60", checkDenied, "CL.TOP", "[[k 1]]")
		for _, c := range asked {
			harness.Dial(t, p.Address).Expect(c, "-NOAUTH ...")
		}
	}
	harness.StopRedis(t, server, relay)
	for _, c := range asked {
		harness.Dial(t, relay.Address).Expect(c, "-ERR Redis is unavailable...")
	}
	signedIn(t, relay, "default").Expect("CL.TOP", "[[k 1]]")
}

// adaThrottle is the limit of onCallRules for user=ada, as the command that --sync-interval covers.
const (
	adaKey      = "cl:gcra:d:user=ada"
	adaThrottle = "CL.THROTTLE " + adaKey + " 1 2 86400"
)

// freeings are the ways to give ada's key room again.
var freeings = map[string][]string{
	"reset":    {"CL.RESET d user=ada", "..."},
	"DEL":      {"DEL other-ada " + adaKey, "..."},
	"UNLINK":   {"UNLINK " + adaKey, "..."},
	"a refund": {"CL.LIMIT " + adaKey + " 1 1d BURST 7 COST -1", checkAllowed},
}

func TestFreeingAKeyDropsItsLeases(t *testing.T) {
	t.Parallel()
	server, p := startWithUsers(t, proxy.Config{SyncInterval: time.Hour})
	direct, ada, bob := harness.Dial(t, server.Addr), signedIn(t, p, "ada"), signedIn(t, p, "bob")
	for name, free := range freeings {
		for how, deliver := range harness.Deliveries {
			t.Log(name, "sent", how)
			ada.Expect("DEL "+adaKey, "...")
			ada.Expect(adaThrottle+" 2", checkAllowed)
			ada.Expect(adaThrottle, checkDenied)
			direct.Expect("DEL "+adaKey, "1") // so that only the lease denies

			bob.Expect(free[0], "-NOPERM ...")
			harness.Dial(t, p.Address).Expect("SELECT 1", "OK", free[0], free[1])
			ada.Expect("MULTI", "OK", free[0], "QUEUED", "DISCARD", "OK")
			ada.Expect(adaThrottle, checkDenied)

			deliver(harness.Dial(t, p.Address), free...)
			ada.Expect(adaThrottle, checkAllowed)
		}
	}
}

func TestFreeingAKeyDropsItsOutageState(t *testing.T) {
	t.Parallel()
	server, p := startWithUsers(t, proxy.Config{OnOutage: "local"})
	direct, ada, bob := harness.Dial(t, server.Addr), signedIn(t, p, "ada"), signedIn(t, p, "bob")
	for name, free := range freeings {
		if name == "a refund" {
			continue // it gives back only its amount: see below
		}
		t.Log(name)
		direct.Expect("CONFIG SET maxmemory 1", "OK")
		ada.Expect(adaThrottle+" 2", "[...]")
		ada.Expect(adaThrottle, checkDenied)
		direct.Expect("CONFIG SET maxmemory 0", "OK")

		bob.Expect(free[0], "-NOPERM ...")
		direct.Expect("CONFIG SET maxmemory 1", "OK")
		ada.Expect(adaThrottle, checkDenied)
		direct.Expect("CONFIG SET maxmemory 0", "OK")

		harness.Dial(t, p.Address).Expect(free...)
		direct.Expect("CONFIG SET maxmemory 1", "OK")
		ada.Expect(adaThrottle+" 2", checkAllowed)
	}
	// Redis is full, but takes a refund that finds no key.
	ada.Expect(adaThrottle+" -1", checkAllowed, adaThrottle+" 2", checkDenied, adaThrottle, checkAllowed)
}

func TestOnCallCommandsInAnOutage(t *testing.T) {
	t.Parallel()
	server, p := startWithUsers(t, proxy.Config{OnOutage: "local"})
	signedIn(t, p, "ada")
	signedIn(t, p, "bob")
	harness.StopRedis(t, server, p)
	ada, bob := signedIn(t, p, "ada"), signedIn(t, p, "bob")
	const away = "-...Redis is unavailable..."
	for _, free := range []string{"CL.RESET d user=ada", "DEL " + adaKey} {
		ada.Expect("CL.CHECK d user=ada COST 2", checkAllowed)
		bob.Expect(free, away)
		ada.Expect("CL.CHECK d user=ada", checkDenied, "CL.EXPLAIN d user=ada", away, free, away, "CL.CHECK d user=ada PEEK", checkAllowed)
	}
	ada.Expect("CL.TOP", "[["+adaKey+" 2]]", "CL.EXPLAIN d plan=Free", "[[index 0 reason ...]]")
	bob.Expect("CL.TOP", "[]")
}
