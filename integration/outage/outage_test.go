package outage

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// readPastPushes skips the invalidations that a client from dialInPlace is sent.
func readPastPushes(w *harness.Wire) string {
	for {
		if v := w.Value(); v.Type != '>' {
			return harness.Show(v)
		}
	}
}

type outageKind struct {
	name       string
	timeout    time.Duration
	errorReply string
	// begin calls send when in-place calls should be sent.
	begin func(t *testing.T, server *testredis.Server, send func())
	end   func(t *testing.T, server *testredis.Server)
}

func tellRedis(command string) func(*testing.T, *testredis.Server) {
	return func(t *testing.T, server *testredis.Server) { harness.Dial(t, server.Addr).Expect(command, "OK") }
}

func restartRedis(t *testing.T, server *testredis.Server) { server.Restart(t) }

// beginLoading has Redis load its data for longer than the test needs.
func beginLoading(t *testing.T, server *testredis.Server) {
	loader, watcher := harness.Dial(t, server.Addr), harness.Dial(t, server.Addr)
	if server.AtLeast(7, 0) {
		loader.Expect("CONFIG SET rdbcompression no loading-process-events-interval-bytes 1024 key-load-delay 5000", "OK", "DEBUG POPULATE 10000 filler 1100", "OK")
		loader.Send("DEBUG RELOAD")
	} else {
		// It answers only after each 2 MB of an RDB file, but after each 1,000 commands of an AOF.
		loader.Expect("CONFIG SET appendonly yes", "OK", "CONFIG SET key-load-delay 1", "OK")
		harness.Eventually(t, "the AOF is made", func() bool { return strings.Contains(loader.Do("INFO", "persistence"), "aof_rewrite_in_progress:0") })
		loader.Do("EVAL", "for i = 1, 600000 do redis.call('INCR', 'n') end", "0")
		loader.Send("DEBUG LOADAOF")
	}
	harness.Eventually(t, "Redis is loading", func() bool { return strings.HasPrefix(watcher.Do("GET", "k"), "-LOADING") })
}

var outageKinds = []outageKind{
	{"down", 0, harness.UnavailableReply, func(t *testing.T, server *testredis.Server, send func()) {
		server.Freeze(t)
		send()
		server.Kill(t)
	}, restartRedis},
	{"frozen", 2 * time.Second, "-Cell error: Store error: ...time...", func(t *testing.T, server *testredis.Server, send func()) {
		server.Freeze(t)
		send()
	}, func(t *testing.T, server *testredis.Server) { server.Thaw(t) }},
	{"loading", 0, "-LOADING ...", func(t *testing.T, server *testredis.Server, send func()) {
		beginLoading(t, server)
		send()
	}, restartRedis},
	{"read-only", 0, "-READONLY ...", func(t *testing.T, server *testredis.Server, send func()) {
		master := testredis.Start(t)
		master.Kill(t) // its port stays reserved, and no sync makes the replica load
		tellRedis("REPLICAOF "+strings.Replace(master.Addr, ":", " ", 1))(t, server)
		send()
	}, tellRedis("REPLICAOF NO ONE")},
	{"full", 0, "-OOM ...", func(t *testing.T, server *testredis.Server, send func()) {
		tellRedis("CONFIG SET maxmemory 1")(t, server)
		send()
	}, tellRedis("CONFIG SET maxmemory 0")},
}

func TestEachOutageUnderEachPolicy(t *testing.T) {
	for _, kind := range outageKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			policies := []*struct {
				name, first, second string
				proxy               *harness.Sidecar
				lane, inPlace       *harness.Wire
			}{
				{name: "error", first: kind.errorReply, second: kind.errorReply},
				{name: "allow", first: harness.HourlyAllowed, second: harness.HourlyAllowed},
				{name: "deny", first: harness.HourlyDenied, second: harness.HourlyDenied},
				{name: "local", first: harness.HourlyAllowed, second: harness.HourlyDenied},
			}
			for _, p := range policies {
				p.proxy = harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: p.name, Timeout: kind.timeout})
				trial := harness.DialInPlace(t, p.proxy)
				if trial.Send(harness.HourlyCall("before:" + p.name)); readPastPushes(trial) != harness.HourlyAllowed || p.proxy.Metric("cellproxy_batch_size_count") != 0 {
					t.Fatal("a call that was meant to go in place failed, or took a lane")
				}
				p.lane, p.inPlace = harness.Dial(t, p.proxy.Address), harness.DialInPlace(t, p.proxy)
				p.lane.Expect(harness.HourlyCall("before:"+p.name), harness.HourlyDenied)
			}
			kind.begin(t, server, func() {
				for _, p := range policies {
					p.inPlace.Send(harness.HourlyCall("in-place"))
				}
			})
			for _, p := range policies {
				p.lane.Send(harness.HourlyCall("lane"))
			}
			for _, p := range policies {
				for way, w := range map[string]*harness.Wire{"in-place": p.inPlace, "lane": p.lane} {
					if got := readPastPushes(w); !harness.Matches(got, p.first) {
						t.Fatalf("%s, %s: got %s, want %s", p.name, way, got, p.first)
					}
				}
				p.lane.Expect(harness.HourlyCall("lane"), p.second, harness.HourlyCall("in-place"), p.second)
				p.lane.Expect("CL.THROTTLE k 1 x 1", "-...")
				if p.name == "error" {
					continue
				}
				if got := p.proxy.Metric("cellproxy_decisions_total", `source="fallback"`); got != 4 {
					t.Errorf("%s: %v decisions are counted as the policy's, want 4", p.name, got)
				}
				joinDuringOutage(t, p.proxy, p.name == "deny")
			}
			kind.end(t, server)
			for _, p := range policies {
				harness.AwaitRedisDecides(t, p.proxy)
				if p.name == "error" {
					continue
				}
				// No late reply to an abandoned call may take the place of these.
				for way, w := range map[string]*harness.Wire{"in-place": p.inPlace, "lane": p.lane} {
					w.Send("ECHO back", harness.HourlyCall(p.name+way), "EXISTS "+p.name+way)
					if got := [3]string{readPastPushes(w), readPastPushes(w), readPastPushes(w)}; got != [3]string{"back", harness.HourlyAllowed, "1"} {
						t.Errorf("%s, %s: after recovery, got %q", p.name, way, got)
					}
				}
			}
		})
	}
}

// joinDuringOutage connects two client libraries, and has each make a call.
func joinDuringOutage(t *testing.T, p *harness.Sidecar, limited bool) {
	t.Helper()
	check := func(library string, reply []int64, err error) {
		if err != nil || len(reply) != 5 || (reply[0] == 1) != limited {
			t.Errorf("%s got %v, %v; want limited = %v", library, reply, err, limited)
		}
	}
	first := redis.NewClient(&redis.Options{Addr: p.Address, DB: 2, ClientName: "app", ReadTimeout: harness.Patience, MaxRetries: -1})
	defer first.Close()
	if err := first.Ping(t.Context()).Err(); err != nil {
		t.Errorf("go-redis's health check: %v", err)
	}
	reply, err := first.Do(t.Context(), "CL.THROTTLE", "go-redis", 0, 1, 3600).Int64Slice()
	check("go-redis", reply, err)

	second, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.Address}, SelectDB: 2, ClientName: "app", DisableRetry: true})
	if err != nil {
		t.Fatalf("connecting rueidis: %v", err)
	}
	defer second.Close()
	reply, err = second.Do(t.Context(), second.B().ClThrottle().Key("rueidis").MaxBurst(0).CountPerPeriod(1).Period(3600).Build()).AsIntSlice()
	check("rueidis", reply, err)
}

func TestPoliciesAnswerEveryLimiterCommand(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	for policy, want := range map[string][4]string{
		"error": {"-ERR Redis is unavailable...", "-ERR Redis is unavailable...", "-ERR Redis is unavailable...", "-ERR Redis is unavailable..."},
		"allow": {"[0 1 0 ...]", "[0 1 0 ...]", "5", "5"},
		"deny":  {"[1 1 0 ...]", "[1 1 0 ...]", "0", "0"},
		"local": {"[0 1 0 ...]", "[1 1 0 ...]", "5", "4"},
	} {
		p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
		harness.Dial(t, p.Address).Expect("CL.LIMIT a 1 1h USING log", want[0], "CL.LIMIT a 1 1h USING log", want[1],
			"RL.REDUCE b 5 3600", want[2], "RL.REDUCE b 5 3600", want[3],
			"CL.THROTTLE k 1 x 1", "-Cell error: Store error: Couldn't parse as integer: x")
	}
}

func TestAClientsOwnMistakeIsNoOutage(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	w := harness.Dial(t, p.Address)
	w.Expect(harness.HourlyCall("k"), "-NOAUTH ...", "AUTH wrong", "-WRONGPASS ...", harness.HourlyCall("k"), "-NOAUTH ...")
	w.Expect("AUTH secret", "OK", "RPUSH list x", "1", "SET text hello", "OK", "ACL SETUSER narrow on >pw ~list ~text +@all", "OK", "AUTH narrow pw", "OK")
	for call, want := range map[string]string{
		harness.HourlyCall("list"): "-WRONGTYPE ...", harness.HourlyCall("text"): "-Cell error: ...", harness.HourlyCall("other"): "-NOPERM ...", "CL.THROTTLE list 1": "-Cell error: ...Usage...",
	} {
		w.Expect(call, want)
		w.Expect("GET text", "hello", call, want)
	}
	if sum := p.Metric("cellproxy_decisions_total", `source="fallback"`) + p.Metric("cellproxy_breaker_state") + p.Metric("cellproxy_upstream_errors_total"); sum != 0 {
		t.Errorf("the metrics show an outage: %v", sum)
	}
}

func TestTheBreakerSparesLaterCallsTheWait(t *testing.T) {
	t.Parallel()
	const timeout, calls = 2 * time.Second, 100
	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "deny", Timeout: timeout})
	w := harness.Dial(t, p.Address)
	w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	server.Freeze(t)
	start := time.Now()
	for i := range calls {
		w.Expect(harness.HourlyCall(fmt.Sprint("k", i)), harness.HourlyDenied, "PING", "PONG")
		if time.Since(start) > harness.Patience {
			t.Fatalf("%d calls took %v: each waits for the timeout", i+1, time.Since(start))
		}
	}
	if p.Metric("cellproxy_breaker_state") != 2 || p.Metric("cellproxy_upstream_errors_total", `kind="timeout"`) == 0 {
		t.Error("the metrics do not show an open breaker and a timeout")
	}
	server.Thaw(t)
	harness.AwaitBreaker(t, p, 0)
	// Only the call that opened the breaker was sent.
	w.Expect("EXISTS k1 k2 k50 k99", "0", harness.HourlyCall("k1"), harness.HourlyAllowed)
	for _, line := range []string{`msg="Redis is unavailable"`, `msg="Redis is serving again"`} {
		if n := strings.Count(p.Logs.String(), line); n != 1 {
			t.Errorf("%s is logged %d times, want once", line, n)
		}
	}
}

func TestReadinessFollowsRedisOnlyUnderTheErrorPolicy(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	strict := harness.StartProxy(t, proxy.Config{Upstream: server.Addr})
	lenient := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	status := func(p *harness.Sidecar, path string) int { code, _ := p.Get(path); return code }
	expectUnready := func(when string) {
		t.Helper()
		got := [...]int{status(strict, "/healthz"), status(strict, "/readyz"), status(lenient, "/healthz"), status(lenient, "/readyz")}
		if got != [...]int{200, 503, 200, 200} {
			t.Fatalf("%s, the statuses are %v", when, got)
		}
	}
	awaitReady := func() {
		t.Helper()
		harness.Eventually(t, "the proxy is ready", func() bool { return status(strict, "/readyz") == http.StatusOK })
	}
	harness.AwaitBreaker(t, strict, 2)
	expectUnready("with Redis down")
	server.Restart(t)
	awaitReady()

	// An unready proxy gets no calls, so it must find out by itself whether Redis is still full.
	admin := harness.Dial(t, server.Addr)
	admin.Expect("CONFIG SET maxmemory 1", "OK")
	harness.Dial(t, strict.Address).Expect(harness.HourlyCall("k"), "-OOM ...")
	harness.Eventually(t, "the proxy has asked three more times", func() bool {
		expectUnready("with Redis full")
		return strict.Metric("cellproxy_upstream_errors_total", `kind="oom"`) >= 4
	})
	admin.Expect("CONFIG SET maxmemory 0", "OK")
	awaitReady()
	admin.Expect("DBSIZE", "0")
	if n := strings.Count(strict.Logs.String(), "Redis refuses writes"); n != 1 {
		t.Errorf("one outage is logged %d times", n)
	}
}
