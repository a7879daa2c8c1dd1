package topology

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/proxy"
)

// These tests fail one of a call's limits, and require that the others still hold.

// ruleKey is the key that domain d has for an entry such as user=ann.
func ruleKey(w *harness.Wire, entry string) string {
	w.Send("CL.EXPLAIN d " + entry)
	reply := w.Value()
	return reply.Items[0].Field("key").Text
}

// entryOnMaster returns an entry for name whose key is on one of three masters.
func entryOnMaster(w *harness.Wire, name string, master int) string {
	for {
		entry := fmt.Sprintf("%s=%d", name, harness.SlotsUsed.Add(1))
		if slot.Of(ruleKey(w, entry))*3/slot.Count == master {
			return entry
		}
	}
}

// outcomes makes a call three times, and returns a letter for each: allowed, denied or error.
func outcomes(call func() (allowed, denied bool)) (letters string) {
	for range 3 {
		switch allowed, denied := call(); {
		case allowed:
			letters += "a"
		case denied:
			letters += "d"
		default:
			letters += "e"
		}
	}
	return letters
}

func commandOutcomes(w *harness.Wire, command string) string {
	return outcomes(func() (allowed, denied bool) {
		reply := w.Do(strings.Fields(command)...)
		return strings.HasPrefix(reply, "[0"), strings.HasPrefix(reply, "[1")
	})
}

func serviceOutcomes(s harness.Service, request string) string {
	return outcomes(func() (allowed, denied bool) {
		response := s.Ask(request)
		return strings.HasPrefix(response, "OK"), strings.HasPrefix(response, "OVER")
	})
}

func TestADeadNodeWaivesOnlyItsOwnLimits(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, 3, 0)
	// Each case has a limit of 2 on the first master, and one of 100 on the last.
	var cases []func()
	expect := func(name, want string, got func() string) {
		cases = append(cases, func() {
			if got := got(); got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		})
	}
	for _, tt := range []struct {
		policy, onOutage, charge string
		// A client's error is no admission, so it is not charged. A gateway's may be one.
		client, gateway string
	}{
		{"allow", "", "", "aad", "aad"},
		{"local", "", "", "aad", "aad"},
		{"deny", "", "", "ddd", "ddd"},
		{"error", "", "", "eee", "eed"},
		{"error", ", on_outage: allow", "", "aad", "aad"},
		{"allow", ", on_outage: deny", "", "ddd", "ddd"},
		{"deny", ", on_outage: local", "", "aad", "aad"},
		{"allow", "", ", charge: always", "aad", "aad"},
		{"error", "", ", charge: always", "eee", "eed"},
	} {
		name := tt.policy + tt.onOutage + tt.charge
		p := startClusterFront(t, cluster, harness.WithGateways(t, harness.TwoLimitRules(tt.onOutage, tt.charge), proxy.Config{OnOutage: tt.policy})).awaitPorts(t)
		w := harness.Dial(t, p.Address)
		pair := func() string { return entryOnMaster(w, "user", 0) + " AND " + entryOnMaster(w, "tenant", 2) }
		forCheck, forGRPC, grpc := pair(), pair(), harness.OverGRPC(t, p.GRPCAddr().String())
		expect(name+", CL.CHECK", tt.client, func() string { return commandOutcomes(w, "CL.CHECK d "+forCheck) })
		expect(name+", gRPC", tt.gateway, func() string { return serviceOutcomes(grpc, forGRPC) })
		if name != tt.policy {
			continue
		}
		live, spent, dead := harness.KeyOnMaster(0, 3), harness.KeyOnMaster(0, 3), harness.KeyOnMaster(2, 3)
		w.Expect("CL.LIMIT "+spent+" 1 1d", "[0 ...]")
		expect(name+", CL.LIMIT", tt.client, func() string { return commandOutcomes(w, "CL.LIMIT "+live+" 2 1d AND "+dead+" 100 1d") })
		expect(name+", spent", "ddd", func() string { return commandOutcomes(w, "CL.LIMIT "+spent+" 1 1d AND "+dead+" 100 1d") })
		left := map[bool]string{true: "[1 2 0 ...]", false: "[0 2 1 ...]"}[tt.client == "aad"]
		cases = append(cases, func() { w.Expect("CL.LIMIT "+live+" 2 1d PEEK", left) })
	}
	cluster.Nodes[2].Kill(t)
	for _, check := range cases {
		check()
	}
}

func TestAFrozenNodeLeavesTimeToChargeTheOthers(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	cluster := testredis.StartCluster(t, 3, 0)
	w := harness.Dial(t, startClusterFront(t, cluster, proxy.Config{OnOutage: "allow", Timeout: timeout}).awaitPorts(t).Address)
	store := outage.New(redisstore.New(cluster.Client(t)), outage.Allow, timeout, nil)
	dead := gcra.Bucket{Key: harness.KeyOnMaster(2, 3), Limit: gcra.Per(100, 24*time.Hour)}
	live := gcra.Bucket{Key: harness.KeyOnMaster(0, 3), Limit: gcra.Per(2, 24*time.Hour)}
	harness.AwaitDecision(t, w, harness.KeyOnMaster(2, 3))
	if _, err := gcra.AllowAll(t.Context(), store, 0, live, dead); err != nil {
		t.Fatal(err)
	}
	cluster.Nodes[2].Freeze(t)
	defer cluster.Nodes[2].Thaw(t)

	if got := commandOutcomes(w, "CL.LIMIT "+harness.KeyOnMaster(0, 3)+" 2 1d USING log AND "+dead.Key+" 100 1d"); got != "aad" {
		t.Errorf("the proxy: %s", got)
	}
	allowAll := func(buckets ...gcra.Bucket) string {
		return outcomes(func() (allowed, denied bool) {
			res, err := gcra.AllowAll(t.Context(), store, 1, buckets...)
			return res.Allowed, err == nil
		})
	}
	// The first calls leave the frozen node's breaker open.
	if got := allowAll(dead) + allowAll(live, dead) + allowAll(live); got != "aaa"+"aad"+"ddd" {
		t.Errorf("Go: %s", got)
	}
}

func TestABadKeyDoesNotTurnAGatewaysOtherLimitsOff(t *testing.T) {
	t.Parallel()
	for _, charge := range []string{"", ", charge: always"} {
		harness.OnBothStores(t, harness.WithGateways(t, harness.TwoLimitRules("", charge), proxy.Config{}), func(t *testing.T, p *harness.Sidecar) {
			w := harness.Dial(t, p.Address)
			w.Expect("CL.LIMIT "+ruleKey(w, "tenant=bad")+" 5 1d USING log", "[0 ...]")
			if got := serviceOutcomes(harness.OverGRPC(t, p.GRPCAddr().String()), "user=ann AND tenant=bad"); got != "eed" {
				t.Errorf("a key of another type%s: %s", charge, got)
			}
			if got := harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/d", "", "X-User", "ann", "X-Tenant", "bad"); got.Status != 429 {
				t.Errorf("/auth answered %d", got.Status)
			}
			w.Expect("CL.CHECK d user=ann AND tenant=bad", "-...")
		})

		server := testredis.Start(t, "--user", "narrow", "on", ">pw", "~*user*", "+@all")
		p := harness.StartProxy(t, harness.WithGateways(t, harness.TwoLimitRules("", charge), proxy.Config{Upstream: "redis://narrow:pw@" + server.Addr}))
		if got := serviceOutcomes(harness.OverGRPC(t, p.GRPCAddr().String()), "user=ann AND tenant=a"); got != "eed" {
			t.Errorf("a forbidden key%s: %s", charge, got)
		}
	}
}
