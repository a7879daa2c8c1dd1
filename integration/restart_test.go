package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const loadingReply = "-LOADING cellproxy: Redis is unavailable: ..."

// Applications retry a lost connection and LOADING, and take any other error as final.
func TestWhileRedisIsAwayNoCommandGetsAFinalError(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	const closes = ""
	tests := []struct{ command, underError, underOthers string }{
		{"GET k", closes, loadingReply},
		{"BLPOP jobs 0", closes, loadingReply},
		{"EVAL return 0", closes, loadingReply},
		{"CLUSTER SLOTS", closes, loadingReply},
		{"AUTH ann pw", unvouchedReply, unvouchedReply},
		{"CLIENT LIST", closes, loadingReply},
		{"PING", closes, "PONG"},
		{"INFO", closes, "# Server..."},
		{"HELLO 3", "[server ...]", "[server ...]"},
		{"CLIENT SETINFO LIB-NAME app", "OK", "OK"},
		{"MULTI", closes, "OK"},
		{"WATCH k", closes, closes},
		{"MONITOR", closes, closes},
		{"SELECT 3", "OK", "OK"},
		{"QUIT", "OK", "OK"},
	}
	for policy, throttled := range map[string]string{"error": unavailableReply, "allow": hourlyAllowed, "deny": hourlyDenied, "local": hourlyAllowed} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
			for _, tt := range tests {
				want := tt.underOthers
				if policy == "error" {
					want = tt.underError
				}
				w := dial(t, p.addr)
				w.send(hourlyCall(strings.ReplaceAll(tt.command, " ", "")), tt.command)
				if got := w.read(); !matches(got, throttled) {
					t.Errorf("the limiter call before %s got %s, want %s", tt.command, got, throttled)
				}
				if want == closes {
					if !w.closed() {
						t.Errorf("%s did not close the connection without a reply", tt.command)
					}
				} else if got := w.read(); !matches(got, want) {
					t.Errorf("%s got %s, want %s", tt.command, got, want)
				}
			}
			if p.metric("cellproxy_clients_closed_total", `reason="redis_unavailable"`) == 0 {
				t.Error("the closed clients are not counted")
			}
		})
	}
}

func TestASubscriberWaitsForRedisUnlessItChecksInfo(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	strict := startProxy(t, proxy.Config{Upstream: server.Addr})
	lenient := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	waiting := []*wire{dial(t, strict.addr), dial(t, lenient.addr)}
	for _, w := range waiting {
		w.send("SUBSCRIBE news")
	}
	// Each of these is closed after a pause, which the others outlast.
	for range 3 {
		checker := dial(t, lenient.addr)
		checker.expect("INFO", "# Server...")
		if checker.send("SUBSCRIBE news"); !checker.closed() {
			t.Fatal("a client that checks INFO was not closed without a reply")
		}
	}
	server.Restart(t)
	for _, w := range waiting {
		if got := w.read(); got != "[subscribe news 1]" {
			t.Errorf("got %s", got)
		}
	}
	dial(t, server.Addr).expect("PUBLISH news hello", "2")
}

func TestAClientThatHasLeftHasNoCommandRunWhenRedisIsBack(t *testing.T) {
	t.Parallel()
	server, p := startPair(t)
	stopRedis(t, server, p)
	w := dial(t, p.addr)
	for range 20 {
		_, _ = w.Write(pipeline("INCR n")) // a starved test may pause for long enough to be closed
		time.Sleep(5 * time.Millisecond)
	}
	_ = w.Close()
	eventually(t, "the proxy has let the client go", func() bool { return p.metric("cellproxy_clients") == 0 })
	server.Restart(t)
	awaitRedisDecides(t, p)
	dial(t, server.Addr).expect("GET n", "nil")
}

// Such a client queues its commands while it has no connection, and loses those that it has sent.
func TestAClientThatGoesOnSendingIsCarriedOverARestart(t *testing.T) {
	t.Parallel()
	// On a starved machine, the client may pause or the restart take too long.
	eventually(t, "every command is answered", func() bool {
		server, p := startPair(t)
		w := dial(t, p.addr)
		w.expect("SELECT 2", "OK")
		stopRedis(t, server, p)
		const commands = 100
		for range commands {
			_, _ = w.Write(pipeline("INCR n")) // a failure shows in the read
			time.Sleep(5 * time.Millisecond)
		}
		server.Restart(t)
		for range commands {
			frame, err := w.frame()
			if err != nil {
				return false
			}
			if frame[0] != ':' {
				t.Fatalf("INCR got %q", frame)
			}
		}
		dial(t, server.Addr).expect("SELECT 2", "OK", "GET n", "100")
		return true
	})
}
