package limiters

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestBudgetsCalendarsAndPermitsGiveTheKnownValues(t *testing.T) {
	t.Parallel()
	const budget, monthly = "CL.LIMIT b 10000 1h USING fixed AT 0 COST ", "CL.LIMIT m 5 1mo USING calendar AT 1803859199000"
	deliverEveryWay(t, map[string][]string{
		"a budget is overdrawn and refunded": {
			budget + "9900", "[0 10000 100 0 3600000 0]",
			budget + "500 FORCE", "[1 10000 0 3600000 3600000 0]",
			budget + "0", "[1 10000 0 3600000 3600000 0]",
			budget + "-450", "[0 10000 50 0 3600000 0]",
		},
		"a calendar's key is an ordinary string": {
			monthly, "[0 5 4 0 1000 0]", "GET m", "c:2419200000:1803859200000:1", "EXPIRE m 1000", "1",
			monthly, "[0 5 3 0 1000 0]", "DEL m", "1", monthly, "[0 5 4 0 1000 0]",
			"CL.LIMIT live 5 1w USING calendar ZONE Asia/Tokyo", "[0 5 4 0 ... 0]",
			"CL.LIMIT j 5 1d AND k 5 1d USING calendar ZONE Tokyo", "-ERR unknown ZONE 'Tokyo': use an IANA name...", "EXISTS j k", "0",
		},
		"permits are held, renewed and released": {
			"CL.ACQUIRE k 2 1h a", "[0 2 1 0]", "CL.ACQUIRE k 2 1h a", "[0 2 1 0]", "CL.ACQUIRE k 2 1h b", "[0 2 0 0]",
			"GET k", "-WRONGTYPE ...", "EXPIRE k 7200", "1", "CL.ACQUIRE k 2 1h c", "[1 2 0 ...]",
			"CL.RELEASE k a", "1", "CL.RELEASE k a", "0", "CL.ACQUIRE k 2 1h c", "[0 2 0 0]",
			"DEL k", "1", "CL.RELEASE k b", "0", "CL.ACQUIRE k 0 1h a", "[1 0 0 -1]", "DBSIZE", "0",
		},
	})
}

func TestTwoProxiesNeverHoldMoreThanMaxPermits(t *testing.T) {
	t.Parallel()
	const most, connections, turns = 5, 64, 20
	server, first := harness.StartPair(t)
	proxies := []*harness.Sidecar{first, harness.StartProxy(t, proxy.Config{Upstream: server.Addr})}
	var holding, granted atomic.Int64
	var clients sync.WaitGroup
	for i := range connections {
		w := harness.Dial(t, proxies[i%2].Address)
		clients.Go(func() {
			for range turns {
				replies, err := w.Try(fmt.Sprintf("CL.ACQUIRE k %d 1h %d", most, i))
				if err != nil || harness.IsError(replies[0]) {
					t.Error(replies, err)
					return
				}
				if !strings.HasPrefix(replies[0], "[0 ") {
					continue
				}
				granted.Add(1)
				if n := holding.Add(1); n > most {
					t.Errorf("%d permits are held", n)
				}
				_, _ = w.Try("PING") // the work
				holding.Add(-1)
				if replies, err := w.Try(fmt.Sprint("CL.RELEASE k ", i)); err != nil || replies[0] != "1" {
					t.Error("a release gives", replies, err)
				}
			}
		})
	}
	clients.Wait()
	counted := func(labels ...string) int64 {
		return int64(proxies[0].Metric("cellproxy_decisions_total", labels...) + proxies[1].Metric("cellproxy_decisions_total", labels...))
	}
	if n := granted.Load(); n < most || counted(`command="cl.acquire"`, `outcome="allowed"`) != n || counted(`command="cl.release"`) != n {
		t.Errorf("%d permits were granted, or the metrics disagree", n)
	}
}

func TestAKilledHoldersPermitReturnsHoweverBusyTheKey(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		const ttl = 200 * time.Millisecond
		killed, w, start := harness.Dial(t, p.Address), harness.Dial(t, p.Address), time.Now()
		w.Expect("CL.ACQUIRE k 2 1h busy", "[0 2 1 0]")
		killed.Expect(fmt.Sprintf("CL.ACQUIRE k 2 %v killed", ttl), "[0 2 0 0]")
		killed.Close()
		harness.Eventually(t, "the permit returns", func() bool {
			w.Expect("CL.ACQUIRE k 2 1h busy", "[0 2 ...]")
			return strings.HasPrefix(w.Do("CL.ACQUIRE", "k", "2", "1h", "next"), "[0 ")
		})
		// The stores count whole milliseconds.
		if held := time.Since(start); held < ttl-time.Millisecond {
			t.Errorf("the permit returned after %v", held)
		}
	})
}

func TestPermitsAndRefundsFollowTheOutagePolicy(t *testing.T) {
	commands := []string{"CL.ACQUIRE k 1 1h a", "CL.ACQUIRE k 1 1h b", "CL.RELEASE k a", "CL.LIMIT g 1 1d COST 3 FORCE", "CL.LIMIT g 1 1d COST -1"}
	const failed = "-ERR Redis is unavailable..."
	for policy, replies := range map[string][]string{
		"error": {failed, failed, failed, failed, failed},
		"allow": {"[0 1 0 0]", "[0 1 0 0]", "0", "[0 1 0 0 ...]", "[0 1 1 0 ...]"},
		"deny":  {"[1 1 0 3600000]", "[1 1 0 3600000]", "0", "[1 1 0 -1 ...]", "[0 1 0 0 ...]"},
		"local": {"[0 1 0 0]", "[1 1 0 ...]", "1", "[1 1 0 -1 ...]", "[0 1 0 0 ...]"},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
			harness.AwaitRedisDecides(t, p)
			server.Kill(t)
			w := harness.Dial(t, p.Address)
			for i, command := range commands {
				w.Expect(command, replies[i])
			}
		})
	}
}

func TestMergedRulesOutrankTheOutagePolicy(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	writeRule(t, filepath.Join(folder, "base.yaml"), "day", 1)
	const override = "{domain: d, descriptors: [{key: k, value: vip, rate_limit: {unit: day, requests_per_unit: 9, on_outage: allow}}]}"
	if err := os.WriteFile(filepath.Join(folder, "vip.yaml"), []byte(override), 0o644); err != nil {
		t.Fatal(err)
	}
	if output, err := harness.Command(t, "check", "--merge-domains", folder).CombinedOutput(); string(output) != "ok: domains 1, rules 2\n" {
		t.Errorf("check: %s (%v)", output, err)
	}

	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: folder, MergeDomains: true})
	harness.AwaitRedisDecides(t, p)
	harness.StopRedis(t, server, p)
	harness.Dial(t, p.Address).Expect("HELLO 2", "[server ...]", "CL.CHECK d k=vip", "[0 9 8 ...]", "CL.CHECK d k=other", "-ERR Redis is unavailable...")
}

func TestARefundDropsALocalDenial(t *testing.T) {
	t.Parallel()
	p := harness.StartProxy(t, proxy.Config{Upstream: testredis.Start(t).Addr, SyncInterval: time.Hour})
	for name, deliver := range harness.Deliveries {
		for i, refund := range []string{"CL.LIMIT %s 1 1h BURST 10 COST -3", "CL.THROTTLE %s 9 1 3600 -3"} {
			w, key := harness.Dial(t, p.Address), fmt.Sprint(strings.ReplaceAll(name, " ", "-"), i)
			w.Expect(harness.HourlyThrottle(key)+" 10", harness.HourlyLeft(0))
			w.Expect(harness.HourlyThrottle(key), "[1 10 0 ...]")
			deliver(w, fmt.Sprintf(refund, key), "[0 10 3 ...]")
			w.Expect(harness.HourlyThrottle(key), harness.HourlyLeft(2))
		}
	}
}
