package security

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A stranger is a client that has not signed in.

// onBothLockedStores runs test against proxies whose data is behind the password "secret".
func onBothLockedStores(t *testing.T, test func(t *testing.T, p *harness.Process), args ...string) {
	args = append(args, "--timeout", "30s", "--metrics", "127.0.0.1:0")
	t.Run("redis", func(t *testing.T) {
		server := testredis.Start(t, "--requirepass", "secret")
		test(t, harness.StartProcess(t, harness.Command(t, append(args, "--upstream", server.Addr)...)))
	})
	t.Run("embedded", func(t *testing.T) {
		test(t, harness.StartProcess(t, harness.Command(t, append(args, "--password-file", harness.FileHolding(t, "password", "secret"))...)))
	})
}

func TestNoScriptIsSentForAStranger(t *testing.T) {
	t.Parallel()
	link, requests := harness.StartRecorder(t, testredis.Start(t, "--requirepass", "secret").Addr)
	p := harness.StartProxy(t, proxy.Config{Upstream: link.Addr(), OnOutage: "allow"})
	written := 0
	for _, call := range []string{"CL.LIMIT k 1 1 USING log", "CL.THROTTLE k 1 1 1", "RL.REDUCE k 1 1", "CL.THROTTLE k"} {
		calls := slices.Repeat([]string{call}, 200)
		w := harness.Dial(t, p.Address)
		w.Expect("HELLO 2 AUTH no no junk", "-...") // which leaves it in doubt who the user is
		replies, err := w.Try(calls...)
		if n := harness.CountPrefixed(replies, "-NOAUTH "); n != len(calls) {
			t.Errorf("%s: %d of %d calls got NOAUTH, and then %v", call, n, len(calls), err)
		}
		written += len(harness.Pipeline(calls...))
	}
	if n := strings.Count(strings.ToUpper(requests.String()), "\r\nEVAL"); n > 0 {
		t.Errorf("Redis was sent %d scripts", n)
	}
	if sent := link.Sent(); sent > 2*int64(written) {
		t.Errorf("Redis was sent %d bytes for the strangers' %d", sent, written)
	}
	harness.RequireBreakerNeverOpened(t, p.Logs)
}

func TestACrowdOfStrangersConnectingIsNoOutage(t *testing.T) {
	const crowd = 2000
	// A short queue of connections overflows as the usual one does under a larger crowd.
	server := testredis.Start(t, "--requirepass", "secret", "--tcp-backlog", "64")
	p := harness.StartProcess(t, harness.Command(t, "--upstream", server.Addr, "--on-outage", "allow", "--timeout", "750ms"))
	member := harness.Dial(t, p.Address)
	member.Expect("AUTH secret", "OK")
	defer harness.WatchEmptyBucket(t, member)()

	var complain sync.Once
	var strangers sync.WaitGroup
	for range crowd {
		strangers.Go(func() {
			w, err := harness.TryDial(p.Address)
			if err != nil {
				complain.Do(func() { t.Error(err) })
				return
			}
			t.Cleanup(func() { _ = w.Close() })
			if replies, err := w.Try("CL.LIMIT k 1 1 USING log"); err != nil || !harness.IsError(replies[0]) {
				complain.Do(func() { t.Errorf("a stranger got %q, %v", replies, err) })
			}
		})
	}
	strangers.Wait()
	harness.RequireBreakerNeverOpened(t, p.Logs)
}

func TestStrangersHaveRedisLimitsOnARequest(t *testing.T) {
	t.Parallel()
	const longest = 16 << 10
	onBothLockedStores(t, func(t *testing.T, p *harness.Process) {
		for _, tt := range []struct{ name, request, want string }{
			{"10 arguments", "DEL" + strings.Repeat(" k", 9), "-NOAUTH ..."},
			{"an argument of 16 KiB", harness.HourlyCall(strings.Repeat("k", longest)), "-NOAUTH ..."},
			{"11 arguments", "DEL" + strings.Repeat(" k", 10), "-ERR Protocol error: unauthenticated multibulk length"},
			{"11 arguments to a limiter", "CL.LIMIT a 1 1 AND b 1 1 COST 1 PEEK", "-ERR Protocol error: unauthenticated multibulk length"},
			{"a longer argument", "GET " + strings.Repeat("k", longest+1), "-ERR Protocol error: unauthenticated bulk length"},
			{"a longer argument to a limiter", harness.HourlyCall(strings.Repeat("k", longest+1)), "-ERR Protocol error: unauthenticated bulk length"},
		} {
			t.Run(tt.name, func(t *testing.T) {
				w := harness.Dial(t, p.Address)
				w.Send(tt.request)
				if w.Hears(tt.want); strings.Contains(tt.want, "Protocol error") && !w.Closed() {
					t.Error("the client stays connected")
				}
			})
		}
		t.Run("none right behind a good AUTH", func(t *testing.T) {
			for i, signIn := range []string{"AUTH secret", "HELLO 2 AUTH default secret"} {
				w, key := harness.Dial(t, p.Address), strings.Repeat(fmt.Sprint(i), 4*longest)
				w.Send(signIn, harness.HourlyCall(key), "EXISTS "+key+strings.Repeat(" absent", 20))
				w.Hears("...", harness.HourlyAllowed, "1")
			}
		})
		t.Run("still behind a bad AUTH", func(t *testing.T) {
			w := harness.Dial(t, p.Address)
			w.Send("AUTH wrong", harness.HourlyCall(strings.Repeat("k", longest+1)))
			// Newer servers can drop the reply to AUTH when they close.
			got := w.Reply()
			if strings.HasPrefix(got, "-WRONGPASS") {
				got = w.Reply()
			}
			if got != "-ERR Protocol error: unauthenticated bulk length" || !w.Closed() {
				t.Errorf("got %s, want a protocol error and a closed connection", got)
			}
		})
	})
}

func TestStrangersUnfinishedRequestsAreNotHeld(t *testing.T) {
	request := harness.Pipeline(harness.HourlyCall(strings.Repeat("k", 1_000_000)))
	request = request[:len(request)-100]
	onBothLockedStores(t, func(t *testing.T, p *harness.Process) {
		defer harness.RequireUnder64MB(t, p)
		strangers := make([]*harness.Wire, 100)
		for i := range strangers {
			strangers[i] = harness.Dial(t, p.Address)
			_ = strangers[i].SetWriteDeadline(time.Now().Add(harness.Patience))
			_, _ = strangers[i].Write(request) // fails if the proxy has closed the connection already
		}
		for _, w := range strangers {
			w.Hears("-ERR Protocol error: unauthenticated bulk length")
		}
	})
}

func TestAStrangersCallTimesOut(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Timeout: 200 * time.Millisecond}).Address)
	harness.Eventually(t, "Redis refuses it", func() bool { return harness.Matches(w.Do("GET", "k"), "-NOAUTH ...") })
	server.Freeze(t)
	defer server.Thaw(t)
	w.Expect("CL.THROTTLE k 1 1 1", "-...Redis is unavailable...")
	w.Expect("CL.THROTTLE k 1 1 1", "-...Redis is unavailable...")
}

func TestAScriptsNoAuthTakesThePolicyFromNobody(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	w, other := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	other.Expect("CL.THROTTLE k 1 1 1", "[0 ...]")
	if reply := w.Do("EVAL", "return redis.error_reply('NOAUTH says the application')", "0"); !harness.Matches(reply, "-NOAUTH ...") {
		t.Fatal(reply)
	}
	server.Kill(t)
	harness.Dial(t, p.Address).Expect("CL.THROTTLE k 1 1 1", "[0 ...]")
}
