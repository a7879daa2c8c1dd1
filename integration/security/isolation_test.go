package security

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// refusedClients are two ways to have every script refused by a Redis from startGuarded.
var refusedClients = []struct{ name, signIn, refusal string }{
	{"a client that has not signed in", "PING", "-NOAUTH "},
	{"a user who may not run scripts", "AUTH reader pw", "-NOPERM "},
}

func startGuarded(t *testing.T) *testredis.Server {
	t.Helper()
	return testredis.Start(t, "--requirepass", "secret", "--user", "reader", "on", ">pw", "~*", "+@read", "+@connection")
}

// requireAllRefused sends n commands, which are format with each number from 0.
func requireAllRefused(t *testing.T, w *harness.Wire, n int, format, refusal string) {
	t.Helper()
	const step = 100
	for from := 0; from < n; from += step {
		commands := make([]string, step)
		for i := range commands {
			commands[i] = fmt.Sprintf(format, from+i)
		}
		if replies, err := w.Try(commands...); harness.CountPrefixed(replies, refusal) != step {
			t.Fatalf("not every reply is %s: %.200s, %v", refusal, strings.Join(replies, ", "), err)
		}
	}
}

func TestRefusedScriptsEvictNoApplicationsScript(t *testing.T) {
	const remembered = 10_000
	for _, tt := range refusedClients {
		t.Run(tt.name, func(t *testing.T) {
			p := harness.StartProcess(t, harness.Command(t, "--upstream", startGuarded(t).Addr, "--timeout", "30s"))
			app, refused := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
			app.Expect("AUTH secret", "OK")
			sha := app.Do("SCRIPT", "LOAD", harness.ThrottlingScript)
			refused.Expect(tt.signIn, "...")
			requireAllRefused(t, refused, remembered, "EVAL return'cl.throttle:%d' 0", tt.refusal)
			requireAllRefused(t, refused, remembered, "SCRIPT LOAD return'cl.throttle/%d'", tt.refusal)
			app.Expect("EVALSHA "+sha+" 1 k 3600", "[0 5 4 -1 3600]")
		})
	}
}

func TestRefusedChecksTakeNoMetricLabels(t *testing.T) {
	t.Parallel()
	const labelsForARule = 100
	rules := harness.FileHolding(t, "rules.yaml", harness.OneRule+"    detailed_metric: true\n")
	test := func(t *testing.T, config proxy.Config, signIn, refusal string) {
		config.Rules = rules
		p := harness.StartProxy(t, config)
		refused := harness.Dial(t, p.Address)
		refused.Expect(signIn, "...")
		requireAllRefused(t, refused, labelsForARule, "CL.CHECK api user=%d", refusal)
		harness.Dial(t, p.Address).Expect("AUTH secret", "OK", "CL.CHECK api user=ann", "[0 5 4 ...]")
		if p.Metric("cellproxy_rule_decisions_total", `rule="user_ann"`) != 1 {
			t.Error("the first call that was decided got no label of its own")
		}
	}
	for _, tt := range refusedClients {
		t.Run(tt.name, func(t *testing.T) { test(t, proxy.Config{Upstream: startGuarded(t).Addr}, tt.signIn, tt.refusal) })
	}
	t.Run("the embedded store", func(t *testing.T) { test(t, proxy.Config{Password: "secret"}, "PING", "-NOAUTH ") })
}

func TestMadeUpDatabasesTakeNoLocalStateFromOtherUsers(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "ann", "on", ">pw", "~*", "+@all", "--user", "bob", "on", ">pw", "~*", "+@all")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	harness.Dial(t, p.Address).Expect("AUTH ann pw", "OK", "AUTH bob pw", "OK")
	harness.StopRedis(t, server, p)
	greedy := harness.Dial(t, p.Address)
	for db := 1000; db < 1300; db++ {
		_, _ = greedy.Try(fmt.Sprint("SELECT ", db), harness.HourlyCall("k")) // what this user gets does not matter
	}
	harness.Dial(t, p.Address).Expect("AUTH ann pw", "OK", harness.HourlyCall("k"), harness.HourlyAllowed, harness.HourlyCall("k"), harness.HourlyDenied)

	server.Restart(t)
	harness.AwaitRedisDecides(t, p)
	harness.StopRedis(t, server, p)
	harness.Dial(t, p.Address).Expect("AUTH bob pw", "OK", harness.HourlyCall("k"), harness.HourlyAllowed, harness.HourlyCall("k"), harness.HourlyDenied)
}
