package overrides

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func requireBannedAnHour(t *testing.T, got harness.Fetched) {
	t.Helper()
	wait, _ := strconv.Atoi(got.Header.Get("Retry-After"))
	if got.Status != http.StatusTooManyRequests || wait < 3500 || wait > 3600 {
		t.Fatalf("got %d, with Retry-After %d: %s", got.Status, wait, got.Body)
	}
}

func TestABanOnANetworkHoldsAtEveryDoorWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, withRules(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"}))
	w := harness.Dial(t, p.Address)
	w.Expect("CL.BAN site ip=198.51.100.0/24 FOR 1h", "OK")
	check := func() {
		t.Helper()
		denied := auth(t, p, "198.51.100.7", "/has/no/rule")
		if requireBannedAnHour(t, denied); !strings.Contains(denied.Body, "banned") {
			t.Errorf("the body is %s", denied.Body)
		}
		if got := auth(t, p, "198.51.101.7", "/"); got.Status != http.StatusOK {
			t.Errorf("another network gets %d", got.Status)
		}
		w.Expect("CL.CHECK site path=/login ip=198.51.100.7", bannedAnHour)
		for _, s := range []harness.Service{harness.OverGRPC(t, p.GRPCAddr().String()), harness.OverJSON(t, p.HTTPAddr().String())} {
			response, err := s.Call(harness.LimitRequest(t, "site", "a=b AND ip=198.51.100.7 limit:9/YEAR"))
			if err != nil || !harness.Matches(harness.Brief(response), "OVER: OK -, OVER 0/0 ...") || response.ResponseHeadersToAdd[0].Key != "Retry-After" {
				t.Errorf("got %v, %v", response, err)
			}
		}
	}
	check()
	w.Expect("KEYS cl:*:site:*", "[]")
	harness.StopRedis(t, server, p)
	check()
	w.Expect("CL.LIFT site ip=198.51.100.0/24", "-...unavailable...")
	if byRule, bySource := p.Metric("cellproxy_rule_decisions_total", `rule="(ban)"`, `domain="site"`), p.Metric("cellproxy_decisions_total", `source="ban"`); byRule != 8 || bySource != 8 {
		t.Errorf("8 denials count as %v and %v", byRule, bySource)
	}
	if bans := p.Metric("cellproxy_bans", `kind="ban"`); bans != 1 {
		t.Errorf("%v bans are counted", bans)
	}
	harness.Eventually(t, "the copy is seen to age", func() bool { return p.Metric("cellproxy_overrides_age_seconds") > 1.1 })
}

func TestABanOutranksOverridesAndUnlimitedAndChargesNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, _ *harness.Sidecar, w *harness.Wire) {
		w.Expect(
			"CL.OVERRIDE d user=a UNLIMITED", "OK", "CL.BAN d user=a FOR 1h NOTE spam", "OK", "CL.BAN d staff=a FOR 1h", "OK",
			"CL.CHECK d user=a", bannedAnHour, "CL.CHECK d staff=a COST 0", bannedAnHour, "CL.CHECK d account=1 AND user=a FORCE", bannedAnHour,
			"CL.EXPLAIN d account=1", "[[... used 0] [... used 0]]",
			"CL.EXPLAIN d user=a", "[[index 0 rule (ban) source user=a ... wait_ms 3... kind ban note spam until ...] [... kind override ...]]",
			"CL.LIFT d user=a", "2", "CL.CHECK d user=a", "[0 2 1 ...]",
			"CL.BAN d user=b FOR 50ms", "OK", "CL.OVERRIDE d user=b COUNT 9 FOR 50ms", "OK",
		)
		await(w, "CL.CHECK d user=b PEEK", "[0 2 1 ...]")
		w.Expect("CL.OVERRIDES d 0", "[0 [[descriptor [staff=a] kind ban note  until ...]]]", "CL.LIFT d user=b", "0")
	})
}

func TestBanForOnOneProxyBansOnTheOther(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	first, second := startOn(t, server.Addr), startOn(t, server.Addr)
	w, other := harness.Dial(t, first.Address), harness.Dial(t, second.Address)
	w.Expect("CL.CHECK d trial=a COST 2", unlimited, "CL.CHECK d login=peeks COST 2 PEEK", "[1 ...]", "CL.EXPLAIN d login=peeks", "[[... used 0]]")

	auth(t, first, "192.0.2.1", "/login")
	requireBannedAnHour(t, auth(t, first, "192.0.2.1", "/login/"))
	w.Expect("CL.CHECK site ip=192.0.2.1 path=/login", bannedAnHour)
	await(other, "CL.CHECK site ip=192.0.2.1 path=/login", bannedAnHour)
	requireBannedAnHour(t, auth(t, second, "::ffff:192.0.2.1", "//login?again"))
	if got := auth(t, second, "192.0.2.1", "/"); got.Status != http.StatusOK {
		t.Errorf("another path gets %d", got.Status)
	}
	other.Expect("CL.OVERRIDES site 0", "[0 [[descriptor [ip=192.0.2.1 path=/login] kind ban_for note path_/login.ip until ...]]]", "CL.OVERRIDES d 0", "[0 []]",
		"CL.LIFT site path=/login ip=192.0.2.1", "1")
	await(w, "CL.CHECK site ip=192.0.2.1 path=/login", unlimited)

	// A lift that comes before the ban has reached Redis still lifts it.
	w.Expect("CL.CHECK d guess=a", "[0 ...]", "CL.CHECK d guess=a", "[1 1 0 3600000 3600000 0]", "CL.LIFT d guess=a", "1", "CL.OVERRIDES d 0", "[0 []]")
}

func TestAnOutageBansNobody(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, withRules(t, proxy.Config{Upstream: server.Addr, OnOutage: "deny"}))
	harness.StopRedis(t, server, p)
	for range 2 {
		if got := auth(t, p, "192.0.2.1", "/login"); got.Header.Get("Retry-After") != "1" {
			t.Errorf("got %d, %v", got.Status, got.Header)
		}
	}
}
