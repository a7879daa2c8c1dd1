package limiters

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// deliverEveryWay plays each transcript on an empty database, by every delivery, on both stores.
func deliverEveryWay(t *testing.T, transcripts map[string][]string) {
	harness.OnBothStores(t, proxy.Config{Rules: harness.ExampleRules}, func(t *testing.T, p *harness.Sidecar) {
		for name, pairs := range transcripts {
			for delivery, deliver := range harness.Deliveries {
				t.Run(name+"/"+delivery, func(t *testing.T) {
					w := harness.Dial(t, p.Address)
					w.Expect("FLUSHALL", "OK")
					deliver(w, pairs...)
				})
			}
		}
	})
}

// countDown is five calls that use up a count of 5.
func countDown(command string, resetMS int) (pairs []string) {
	for remaining := 4; remaining >= 0; remaining-- {
		pairs = append(pairs, command, fmt.Sprintf("[0 5 %d 0 %d 0]", remaining, resetMS))
	}
	return pairs
}

func TestLimiterCommandsGiveTheKnownValues(t *testing.T) {
	deliverEveryWay(t, map[string][]string{
		"fixed admits its count on each side of an edge": slices.Concat(
			countDown("CL.LIMIT k 5 1m USING fixed AT 59000", 1000),
			[]string{"CL.LIMIT k 5 1m USING fixed AT 59000", "[1 5 0 1000 1000 0]"},
			countDown("CL.LIMIT k 5 1m USING fixed AT 60000", 60000),
		),
		"a strict log counts its denials": {
			"CL.LIMIT k 2 1m USING log STRICT AT 1000", "[0 2 1 0 60000 0]",
			"CL.LIMIT k 2 1m USING log STRICT AT 30000", "[0 2 0 0 60000 0]",
			"CL.LIMIT k 2 1m USING log STRICT AT 50000", "[1 2 0 40000 60000 0]",
			"CL.LIMIT k 2 1m USING log STRICT AT 100000", "[0 2 0 0 60000 0]",
		},
		"sliding weighs the last window": {
			"CL.LIMIT k 7 1m USING sliding COST 5 AT 0", "[0 7 2 0 ... 0]",
			"CL.LIMIT k 7 1m USING sliding COST 3 AT 78000", "[0 7 1 0 ... 0]",
			"CL.LIMIT k 7 1m USING sliding AT 78000", "[0 7 0 0 ... 0]",
			"CL.LIMIT k 7 1m USING sliding AT 78000", "[1 7 0 6001 ... 0]",
		},
		"counters hold a call to the end of its slice": {
			"CL.LIMIT k 3 1h USING counters COST 3 AT 36030000", "[0 3 0 0 3630000 0]",
			"CL.LIMIT k 3 1h USING counters AT 39635000", "[1 3 0 25000 25000 0]",
			"CL.LIMIT k 3 1h USING counters AT 39660000", "[0 3 2 0 3660000 0]",
		},
		"gcra shares its key with CL.THROTTLE": {
			"CL.LIMIT k 1 1d BURST 3 PEEK", "[0 3 2 0 86400000 0]",
			"CL.LIMIT k 1 1d BURST 3 COST 2", "[0 3 1 0 172800000 0]",
			"CL.THROTTLE k 2 1 86400", "[0 3 0 -1 ...]",
			"CL.LIMIT k 1 1d BURST 3", "[1 3 0 ... 0]",
			"CL.LIMIT k 1 1d BURST 3 COST 4", "[1 3 0 -1 ... 0]",
		},
		"MAXWAIT hands out slots": {
			"CL.LIMIT k 1 1s MAXWAIT 1s AT 0", "[0 1 0 0 1000 0]",
			"CL.LIMIT k 1 1s MAXWAIT 1s AT 0", "[0 1 0 1000 2000 0]",
			"CL.LIMIT k 1 1s MAXWAIT 1s AT 0", "[1 1 0 1000 2000 0]",
		},
		"layers are charged all or none": {
			"CL.LIMIT a 9 1m USING fixed AND b 1 1m USING log AT 0", "[0 1 0 0 60000 1]",
			"CL.LIMIT a 9 1m USING fixed AND b 1 1m USING log AT 0", "[1 1 0 60000 60000 1]",
			"CL.LIMIT a 9 1m USING fixed COST 0 AT 0", "[0 9 8 0 60000 0]",
		},
		"Smyte's bucket empties": {
			"RL.REDUCE k 2 60", "2", "RL.GET k 2 60", "1", "RL.REDUCE k 2 60", "1", "RL.REDUCE k 2 60", "0",
		},
		"Smyte's seconds and milliseconds share a bucket": {
			"RL.SESSIONIZE k 2 60 AT 7", "[2 7000]",
			"RL.PREDUCE k 2 60000 AT 7500", "1",
			"RL.PSESSIONIZE k 2 60000 AT 8000", "[0 7500]",
			"RL.PGET k 2 60000 AT 67999", "0",
			"RL.PGET k 2 60000 AT 68000", "2",
		},
		"rules limit, and a denial charges nothing": slices.Concat(
			countDown("CL.CHECK login user=ada AND ip=192.0.2.1 AT 0", 900000),
			[]string{
				"CL.CHECK login ip=192.0.2.1 AND user=ada AT 0", "[1 5 0 900000 900000 1]",
				"CL.CHECK login ip=192.0.2.1 AT 0", "[0 100 94 0 ... 0]",
				"DEL cl:log:login:user=ada", "1",
				"CL.CHECK login user=ada AT 0", "[0 5 4 0 900000 0]",
			},
		),
		"rules block and exempt": {
			"CL.CHECK login ip=192.0.2.66", "[1 0 0 -1 0 0]",
			"CL.CHECK login ip=198.51.100.7", "[0 -1 -1 0 0 -1]",
			"CL.CHECK api plan=internal account=1", "[0 -1 -1 0 0 -1]",
			"CL.CHECK unknown a=b", "[0 -1 -1 0 0 -1]",
			"DBSIZE", "0",
		},
	})
}

func TestLimiterCommandsNameABadArgumentAndChangeNothing(t *testing.T) {
	deliverEveryWay(t, map[string][]string{
		"bad arguments": {
			"CL.LIMIT", "-ERR ...needs a key...",
			"CL.LIMIT k x 1m", "-ERR count ...'x'",
			"CL.LIMIT k 5 1m AND j 5 1M", "-ERR period ...'1M'",
			"CL.LIMIT k 5 1m USING leaky", "-ERR ...USING...'leaky'...",
			"CL.LIMIT k 5 1m USING log BURST 2", "-ERR BURST ...",
			"CL.LIMIT k 5 1m COST 1.5", "-ERR COST ...",
			"CL.LIMIT k 5 1m MAXWAIT 1s STRICT", "-ERR MAXWAIT ...",
			"CL.LIMIT k 5 1m AND k 9 1h", "-ERR key 'k' is given twice...",
			"CL.LIMIT k 5 1m ]]'\"\\%s", "-ERR unknown option ']]'\"\\%s'...",
			"CL.CHECK login", "-ERR ...name=value...",
			"CL.CHECK login user=ada AND ip", "-ERR ...'ip'...",
			"CL.CHECK login user=ada COST x", "-ERR COST ...",
			"RL.REDUCE k 2", "-ERR wrong number of arguments...",
			"RL.REDUCE k 2 0", "-ERR refilltime ...",
			"RL.GET k 2 60 TAKE 1", "-ERR TAKE ...",
			"DBSIZE", "0",
		},
		"another algorithm's key": {
			"CL.LIMIT k 5 1m USING log AT 0", "[0 5 4 0 60000 0]",
			"CL.LIMIT j 5 1m AND k 5 1m USING fixed AT 0", "-WRONGTYPE ...",
			"CL.LIMIT k 5 1m", "-WRONGTYPE ...",
			"RL.REDUCE k 2 60", "-WRONGTYPE ...",
			"EXISTS j", "0",
			"CL.LIMIT k 5 1m USING log AT 0", "[0 5 3 0 60000 0]",
		},
	})
}

func TestLimiterCommandsFollowTheOutagePolicy(t *testing.T) {
	commands := []string{"CL.LIMIT g 1 1d", "CL.LIMIT a 9 1d AND b 1 1d USING log AT 0", "CL.CHECK login user=ada COST 5 AT 0", "RL.REDUCE r 1 86400"}
	allowed := []string{"[0 1 0 0 86400000 0]", "[0 1 0 0 86400000 1]", "[0 5 0 0 900000 0]", "1"}
	denied := []string{"[1 1 0 ... 0]", "[1 1 0 86400000 86400000 1]", "[1 5 0 900000 900000 0]", "0"}
	failed := slices.Repeat([]string{"-ERR Redis is unavailable..."}, len(commands))
	for policy, c := range map[string]struct {
		first, second []string
		fallbacks     float64
	}{
		"error": {failed, failed, 0},
		"allow": {allowed, allowed, 8},
		"deny":  {denied, denied, 8},
		"local": {allowed, denied, 8},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy, Rules: harness.ExampleRules})
			play := func(delivery string, replies []string) {
				t.Helper()
				var pairs []string
				for i, command := range commands {
					pairs = append(pairs, command, replies[i])
				}
				harness.Deliveries[delivery](harness.Dial(t, p.Address), pairs...)
			}
			play("alone", allowed)

			server.Kill(t)
			play("alone", c.first)
			play("pipelined", c.second)
			if got := p.Metric("cellproxy_decisions_total", `source="fallback"`); got != c.fallbacks {
				t.Errorf("%v decisions are counted as the policy's, want %v", got, c.fallbacks)
			}
			harness.Dial(t, p.Address).Expect("CL.LIMIT k x 1m", "-ERR count ...")

			server.Restart(t)
			direct := harness.Dial(t, server.Addr)
			harness.Eventually(t, "Redis decides again", func() bool {
				w := harness.Dial(t, p.Address)
				defer w.Close()
				w.Do("RL.REDUCE", "back", "1", "86400")
				return direct.Do("EXISTS", "back") == "1"
			})
			play("pipelined", allowed)
			play("alone", denied)
		})
	}
}

func TestLimiterDecisionsAreCountedByCommandAndByRule(t *testing.T) {
	const search = "CL.CHECK api path=/search COST 20 AT 0"
	pairs := []string{
		"CL.LIMIT k 1 1d", "[0 ...]", "CL.LIMIT k 1 1d", "[1 ...]", "CL.LIMIT k x 1d", "-ERR ...",
		"RL.REDUCE r 1 86400", "1", "RL.REDUCE r 1 86400", "0", "RL.GET k 1 60", "-WRONGTYPE ...",
		"CL.CHECK login user=ada COST 5", "[0 ...]", "CL.CHECK login user=ada", "[1 ...]",
		// The shadow rule is used up by the first of these, and denies neither.
		search, "[0 -1 -1 0 0 -1]", search, "[0 -1 -1 0 0 -1]",
	}
	each := map[string]float64{
		`decisions_total`: 10,
		`decisions_total command="cl.limit" outcome="allowed"`:                          1,
		`decisions_total command="cl.limit" outcome="denied"`:                           1,
		`decisions_total command="cl.limit" outcome="error" source="none"`:              1,
		`decisions_total command="rl.reduce" outcome="allowed"`:                         1,
		`decisions_total command="rl.reduce" outcome="denied"`:                          1,
		`decisions_total command="rl.get" outcome="error"`:                              1,
		`decisions_total command="cl.check" outcome="allowed"`:                          3,
		`decisions_total command="cl.check" outcome="denied"`:                           1,
		`rule_decisions_total domain="login" rule="user" outcome="allowed"`:             1,
		`rule_decisions_total domain="login" rule="user" outcome="denied"`:              1,
		`rule_decisions_total domain="api" rule="path_/search" outcome="allowed"`:       1,
		`rule_decisions_total domain="api" rule="path_/search" outcome="shadow_denied"`: 1,
		`rule_decisions_total`: 4,
	}
	harness.OnBothStores(t, proxy.Config{Rules: harness.ExampleRules}, func(t *testing.T, p *harness.Sidecar) {
		w, rounds := harness.Dial(t, p.Address), 0.0
		for delivery, deliver := range harness.Deliveries {
			w.Expect("FLUSHALL", "OK")
			deliver(w, pairs...)
			rounds++
			for series, want := range each {
				words := strings.Fields(series)
				if got := p.Metric("cellproxy_"+words[0], words[1:]...); got != want*rounds {
					t.Errorf("after the calls %s, %s is %v, want %v", delivery, series, got, want*rounds)
				}
			}
			if t.Failed() {
				return
			}
		}
	})
}
