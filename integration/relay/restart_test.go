package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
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
		{"AUTH ann pw", harness.UnvouchedReply, harness.UnvouchedReply},
		{"CLIENT LIST", closes, loadingReply},
		{"PING", closes, "PONG"},
		{"INFO", closes, "# Server..."},
		{"HELLO 3", "[server ...]", "[server ...]"},
		{"CLIENT SETINFO LIB-NAME app", "OK", "OK"},
		{"MULTI", closes, "OK"},
		{"UNSUBSCRIBE", closes, loadingReply},
		{"WATCH k", closes, closes},
		{"MONITOR", closes, closes},
		{"SELECT 3", "OK", "OK"},
		{"QUIT", "OK", "OK"},
	}
	for policy, throttled := range map[string]string{"error": harness.UnavailableReply, "allow": harness.HourlyAllowed, "deny": harness.HourlyDenied, "local": harness.HourlyAllowed} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
			for _, tt := range tests {
				want := tt.underOthers
				if policy == "error" {
					want = tt.underError
				}
				w := harness.Dial(t, p.Address)
				w.Send(harness.HourlyCall(strings.ReplaceAll(tt.command, " ", "")), tt.command)
				if got := w.Reply(); !harness.Matches(got, throttled) {
					t.Errorf("the limiter call before %s got %s, want %s", tt.command, got, throttled)
				}
				if want == closes {
					if !w.Closed() {
						t.Errorf("%s did not close the connection without a reply", tt.command)
					}
				} else if got := w.Reply(); !harness.Matches(got, want) {
					t.Errorf("%s got %s, want %s", tt.command, got, want)
				}
			}
			if p.Metric("cellproxy_clients_closed_total", `reason="redis_unavailable"`) == 0 {
				t.Error("the closed clients are not counted")
			}
		})
	}
}

func TestASubscriberWaitsForRedisUnlessItChecksInfo(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	strict := harness.StartProxy(t, proxy.Config{Upstream: server.Addr})
	lenient := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	waiting := []*harness.Wire{harness.Dial(t, strict.Address), harness.Dial(t, lenient.Address)}
	for _, w := range waiting {
		w.Send("SUBSCRIBE news")
	}
	// Each of these is closed after a pause, which the others outlast.
	for range 3 {
		checker := harness.Dial(t, lenient.Address)
		checker.Expect("INFO", "# Server...")
		if checker.Send("SUBSCRIBE news"); !checker.Closed() {
			t.Fatal("a client that checks INFO was not closed without a reply")
		}
	}
	server.Restart(t)
	for _, w := range waiting {
		if got := w.Reply(); got != "[subscribe news 1]" {
			t.Errorf("got %s", got)
		}
	}
	harness.Dial(t, server.Addr).Expect("PUBLISH news hello", "2")
}

func TestAClientThatHasLeftHasNoCommandRunWhenRedisIsBack(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	harness.StopRedis(t, server, p)
	w := harness.Dial(t, p.Address)
	for range 20 {
		_, _ = w.Write(harness.Pipeline("INCR n")) // a starved test may pause for long enough to be closed
		time.Sleep(5 * time.Millisecond)
	}
	_ = w.Close()
	harness.Eventually(t, "the proxy has let the client go", func() bool { return p.Metric("cellproxy_clients") == 0 })
	server.Restart(t)
	harness.AwaitRedisDecides(t, p)
	harness.Dial(t, server.Addr).Expect("GET n", "nil")
}

// Such a client queues its commands while it has no connection, and loses those that it has sent.
func TestAClientThatGoesOnSendingIsCarriedOverARestart(t *testing.T) {
	t.Parallel()
	// On a starved machine, the client may pause or the restart take too long.
	harness.Eventually(t, "every command is answered", func() bool {
		server, p := harness.StartPair(t)
		w := harness.Dial(t, p.Address)
		w.Expect("SELECT 2", "OK")
		harness.StopRedis(t, server, p)
		const commands = 100
		for range commands {
			_, _ = w.Write(harness.Pipeline("INCR n")) // a failure shows in the read
			time.Sleep(5 * time.Millisecond)
		}
		server.Restart(t)
		for range commands {
			frame, err := w.Frame()
			if err != nil {
				return false
			}
			if frame[0] != ':' {
				t.Fatalf("INCR got %q", frame)
			}
		}
		harness.Dial(t, server.Addr).Expect("SELECT 2", "OK", "GET n", "100")
		return true
	})
}

func TestASubscriberThatCouldLeaveUnseenIsNotKeptWaiting(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"}).Address)
	w.Send("SUBSCRIBE news")
	_, _ = w.Write([]byte(strings.Repeat("PING\r\n", 50_000))) // it may be closed meanwhile
	if !w.Closed() {
		t.Error("it is still connected")
	}
}
