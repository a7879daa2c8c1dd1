package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const (
	unavailableReply = "-Cell error: Store error: Redis is unavailable: ..."
	// Replies to "CL.THROTTLE key 0 1 3600".
	hourlyAllowed = "[0 1 0 -1 3600]"
	hourlyDenied  = "[1 1 0 3... 3...]"
)

func hourlyCall(key string) string { return "CL.THROTTLE " + key + " 0 1 3600" }

// awaitRedisDecides returns once p's calls reach Redis again.
func awaitRedisDecides(t *testing.T, p *sidecar, signIn ...string) {
	t.Helper()
	decided := func() float64 { return p.metric("cellproxy_decisions_total", `source="redis"`, `outcome="allowed"`) }
	w, before := dial(t, p.addr), decided()
	defer w.Close()
	eventually(t, "Redis decides", func() bool {
		if len(signIn) > 0 {
			w.do(signIn...)
		}
		w.do("CL.THROTTLE", "recovery", "1000000", "1", "1")
		return decided() > before
	})
}

func awaitBreaker(t *testing.T, p *sidecar, state float64) {
	t.Helper()
	eventually(t, fmt.Sprint("the breaker's state is ", state), func() bool { return p.metric("cellproxy_breaker_state") == state })
}

// stopRedis returns when the proxy knows that Redis is gone.
func stopRedis(t *testing.T, server *testredis.Server, p *sidecar) {
	t.Helper()
	server.Kill(t)
	_ = dial(t, p.addr).Close() // the proxy finds out now, and not at its next check
	awaitBreaker(t, p, 2)
}

// dialInPlace returns a client whose next limiter call cannot take a lane,
// because CLIENT CACHING waits for it.
func dialInPlace(t *testing.T, p *sidecar) *wire {
	t.Helper()
	w := dial(t, p.addr)
	w.expect("HELLO 3", "...", "CLIENT TRACKING ON OPTIN", "OK", "CLIENT CACHING YES", "OK")
	return w
}

// readPastPushes skips the invalidations that a client from dialInPlace is sent.
func readPastPushes(w *wire) string {
	for {
		if v := w.value(); v.Type != '>' {
			return show(v)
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
	return func(t *testing.T, server *testredis.Server) { dial(t, server.Addr).expect(command, "OK") }
}

func restartRedis(t *testing.T, server *testredis.Server) { server.Restart(t) }

// beginLoading has Redis load its data for longer than the test needs.
func beginLoading(t *testing.T, server *testredis.Server) {
	loader, watcher := dial(t, server.Addr), dial(t, server.Addr)
	if server.AtLeast(7, 0) {
		loader.expect("CONFIG SET rdbcompression no loading-process-events-interval-bytes 1024 key-load-delay 5000", "OK", "DEBUG POPULATE 10000 filler 1100", "OK")
		loader.send("DEBUG RELOAD")
	} else {
		// It answers only after each 2 MB of an RDB file, but after each 1,000 commands of an AOF.
		loader.expect("CONFIG SET appendonly yes", "OK", "CONFIG SET key-load-delay 1", "OK")
		eventually(t, "the AOF is made", func() bool { return strings.Contains(loader.do("INFO", "persistence"), "aof_rewrite_in_progress:0") })
		loader.do("EVAL", "for i = 1, 600000 do redis.call('INCR', 'n') end", "0")
		loader.send("DEBUG LOADAOF")
	}
	eventually(t, "Redis is loading", func() bool { return strings.HasPrefix(watcher.do("GET", "k"), "-LOADING") })
}

var outageKinds = []outageKind{
	{"down", 0, unavailableReply, func(t *testing.T, server *testredis.Server, send func()) {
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
				proxy               *sidecar
				lane, inPlace       *wire
			}{
				{name: "error", first: kind.errorReply, second: kind.errorReply},
				{name: "allow", first: hourlyAllowed, second: hourlyAllowed},
				{name: "deny", first: hourlyDenied, second: hourlyDenied},
				{name: "local", first: hourlyAllowed, second: hourlyDenied},
			}
			for _, p := range policies {
				p.proxy = startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: p.name, Timeout: kind.timeout})
				trial := dialInPlace(t, p.proxy)
				if trial.send(hourlyCall("before:" + p.name)); readPastPushes(trial) != hourlyAllowed || p.proxy.metric("cellproxy_batch_size_count") != 0 {
					t.Fatal("a call that was meant to go in place failed, or took a lane")
				}
				p.lane, p.inPlace = dial(t, p.proxy.addr), dialInPlace(t, p.proxy)
				p.lane.expect(hourlyCall("before:"+p.name), hourlyDenied)
			}
			kind.begin(t, server, func() {
				for _, p := range policies {
					p.inPlace.send(hourlyCall("in-place"))
				}
			})
			for _, p := range policies {
				p.lane.send(hourlyCall("lane"))
			}
			for _, p := range policies {
				for way, w := range map[string]*wire{"in-place": p.inPlace, "lane": p.lane} {
					if got := readPastPushes(w); !matches(got, p.first) {
						t.Fatalf("%s, %s: got %s, want %s", p.name, way, got, p.first)
					}
				}
				p.lane.expect(hourlyCall("lane"), p.second, hourlyCall("in-place"), p.second)
				p.lane.expect("CL.THROTTLE k 1 x 1", "-...")
				if p.name == "error" {
					continue
				}
				if got := p.proxy.metric("cellproxy_decisions_total", `source="fallback"`); got != 4 {
					t.Errorf("%s: %v decisions are counted as the policy's, want 4", p.name, got)
				}
				joinDuringOutage(t, p.proxy, p.name == "deny")
			}
			kind.end(t, server)
			for _, p := range policies {
				awaitRedisDecides(t, p.proxy)
				if p.name == "error" {
					continue
				}
				// No late reply to an abandoned call may take the place of these.
				for way, w := range map[string]*wire{"in-place": p.inPlace, "lane": p.lane} {
					w.send("ECHO back", hourlyCall(p.name+way), "EXISTS "+p.name+way)
					if got := [3]string{readPastPushes(w), readPastPushes(w), readPastPushes(w)}; got != [3]string{"back", hourlyAllowed, "1"} {
						t.Errorf("%s, %s: after recovery, got %q", p.name, way, got)
					}
				}
			}
		})
	}
}

// joinDuringOutage connects two client libraries, and has each make a call.
func joinDuringOutage(t *testing.T, p *sidecar, limited bool) {
	t.Helper()
	check := func(library string, reply []int64, err error) {
		if err != nil || len(reply) != 5 || (reply[0] == 1) != limited {
			t.Errorf("%s got %v, %v; want limited = %v", library, reply, err, limited)
		}
	}
	first := redis.NewClient(&redis.Options{Addr: p.addr, DB: 2, ClientName: "app", ReadTimeout: patience, MaxRetries: -1})
	defer first.Close()
	if err := first.Ping(t.Context()).Err(); err != nil {
		t.Errorf("go-redis's health check: %v", err)
	}
	reply, err := first.Do(t.Context(), "CL.THROTTLE", "go-redis", 0, 1, 3600).Int64Slice()
	check("go-redis", reply, err)

	second, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.addr}, SelectDB: 2, ClientName: "app", DisableRetry: true})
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
		p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
		dial(t, p.addr).expect("CL.LIMIT a 1 1h USING log", want[0], "CL.LIMIT a 1 1h USING log", want[1],
			"RL.REDUCE b 5 3600", want[2], "RL.REDUCE b 5 3600", want[3],
			"CL.THROTTLE k 1 x 1", "-Cell error: Store error: Couldn't parse as integer: x")
	}
}

func TestAClientsOwnMistakeIsNoOutage(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	w := dial(t, p.addr)
	w.expect(hourlyCall("k"), "-NOAUTH ...", "AUTH wrong", "-WRONGPASS ...", hourlyCall("k"), "-NOAUTH ...")
	w.expect("AUTH secret", "OK", "RPUSH list x", "1", "SET text hello", "OK", "ACL SETUSER narrow on >pw ~list ~text +@all", "OK", "AUTH narrow pw", "OK")
	for call, want := range map[string]string{
		hourlyCall("list"): "-WRONGTYPE ...", hourlyCall("text"): "-Cell error: ...", hourlyCall("other"): "-NOPERM ...", "CL.THROTTLE list 1": "-Cell error: ...Usage...",
	} {
		w.expect(call, want)
		w.expect("GET text", "hello", call, want)
	}
	if sum := p.metric("cellproxy_decisions_total", `source="fallback"`) + p.metric("cellproxy_breaker_state") + p.metric("cellproxy_upstream_errors_total"); sum != 0 {
		t.Errorf("the metrics show an outage: %v", sum)
	}
}

func TestTheBreakerSparesLaterCallsTheWait(t *testing.T) {
	t.Parallel()
	const timeout, calls = 2 * time.Second, 100
	server := testredis.Start(t)
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "deny", Timeout: timeout})
	w := dial(t, p.addr)
	w.expect(hourlyCall("k"), hourlyAllowed)
	server.Freeze(t)
	start := time.Now()
	for i := range calls {
		w.expect(hourlyCall(fmt.Sprint("k", i)), hourlyDenied, "PING", "PONG")
		if time.Since(start) > patience {
			t.Fatalf("%d calls took %v: each waits for the timeout", i+1, time.Since(start))
		}
	}
	if p.metric("cellproxy_breaker_state") != 2 || p.metric("cellproxy_upstream_errors_total", `kind="timeout"`) == 0 {
		t.Error("the metrics do not show an open breaker and a timeout")
	}
	server.Thaw(t)
	awaitBreaker(t, p, 0)
	// Only the call that opened the breaker was sent.
	w.expect("EXISTS k1 k2 k50 k99", "0", hourlyCall("k1"), hourlyAllowed)
	for _, line := range []string{`msg="Redis is unavailable"`, `msg="Redis is serving again"`} {
		if n := strings.Count(p.logs.String(), line); n != 1 {
			t.Errorf("%s is logged %d times, want once", line, n)
		}
	}
}

func TestReadinessFollowsRedisOnlyUnderTheErrorPolicy(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	strict := startProxy(t, proxy.Config{Upstream: server.Addr})
	lenient := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	status := func(p *sidecar, path string) int { code, _ := p.get(path); return code }
	expectUnready := func(when string) {
		t.Helper()
		got := [...]int{status(strict, "/healthz"), status(strict, "/readyz"), status(lenient, "/healthz"), status(lenient, "/readyz")}
		if got != [...]int{200, 503, 200, 200} {
			t.Fatalf("%s, the statuses are %v", when, got)
		}
	}
	awaitReady := func() {
		t.Helper()
		eventually(t, "the proxy is ready", func() bool { return status(strict, "/readyz") == http.StatusOK })
	}
	awaitBreaker(t, strict, 2)
	expectUnready("with Redis down")
	server.Restart(t)
	awaitReady()

	// An unready proxy gets no calls, so it must find out by itself whether Redis is still full.
	admin := dial(t, server.Addr)
	admin.expect("CONFIG SET maxmemory 1", "OK")
	dial(t, strict.addr).expect(hourlyCall("k"), "-OOM ...")
	eventually(t, "the proxy has asked three more times", func() bool {
		expectUnready("with Redis full")
		return strict.metric("cellproxy_upstream_errors_total", `kind="oom"`) >= 4
	})
	admin.expect("CONFIG SET maxmemory 0", "OK")
	awaitReady()
	admin.expect("DBSIZE", "0")
	if n := strings.Count(strict.logs.String(), "Redis refuses writes"); n != 1 {
		t.Errorf("one outage is logged %d times", n)
	}
}
