package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const overloadedText = "cellproxy is overloaded"

// heavyCall is the dearest call that there is: 16 logs.
func heavyCall(name string) string {
	limits := make([]string, 16)
	for i := range limits {
		limits[i] = fmt.Sprintf("heavy:%s:%d 1000 1s USING log", name, i)
	}
	return "CL.LIMIT " + strings.Join(limits, " AND ")
}

func requireBreakerNeverOpened(t *testing.T, log *logs) {
	t.Helper()
	if n := strings.Count(log.String(), `msg="Redis is unavailable"`); n > 0 {
		t.Errorf("the breaker opened %d times", n)
	}
}

// watchEmptyBucket empties a bucket, and then calls on it until the returned
// function is called. Most such calls must be denied, and none allowed.
func watchEmptyBucket(t *testing.T, w *wire) (stop func()) {
	t.Helper()
	w.expect(hourlyCall("empty"), hourlyAllowed)
	ctx, cancel := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	var denied, shed int
	watcher.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			switch replies, err := w.try(hourlyCall("empty")); {
			case err == nil && matches(replies[0], hourlyDenied):
				denied++
			case err == nil && strings.Contains(replies[0], overloadedText):
				shed++ // all users share the proxy's CPU, and a busy machine can keep that from it for a whole timeout
			default:
				t.Errorf("another user's call on an empty bucket got %q, %v", replies, err)
				return
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		if shed >= denied {
			t.Errorf("of another user's calls, %d were decided and %d shed", denied, shed)
		}
	}
}

func TestEachCallToASlowRedisHasItsOwnDeadline(t *testing.T) {
	t.Parallel()
	// Every call has a second to spare, for a busy machine.
	const timeout = 2500 * time.Millisecond
	const roundTrip = timeout * 60 / 100
	starts := []time.Duration{0, timeout * 5 / 100, timeout * 55 / 100, timeout * 115 / 100}

	link := startForwarder(t, testredis.Start(t).Addr)
	p := startProxy(t, proxy.Config{Upstream: link.Addr(), Timeout: timeout})
	clients := make([]*wire, len(starts))
	for i := range clients {
		clients[i] = dial(t, p.addr)
		clients[i].expect(hourlyCall(fmt.Sprint("fast:", i)), hourlyAllowed)
	}
	link.SetDelay(roundTrip)
	var calls sync.WaitGroup
	for i, w := range clients {
		calls.Go(func() {
			time.Sleep(starts[i])
			if replies, err := w.try(hourlyCall(fmt.Sprint("slow:", i))); err != nil || replies[0] != hourlyAllowed {
				t.Errorf("the call at %v got %q, %v", starts[i], replies, err)
			}
		})
	}
	calls.Wait()
	link.SetDelay(0)
	requireBreakerNeverOpened(t, p.logs)
}

func TestOneUsersBacklogIsNoOutage(t *testing.T) {
	// A lane takes at most 64 heavy calls in a round trip. So on any machine, Redis needs
	// nearly two timeouts to decide one call for each connection. The timeout is still
	// long enough that a busy machine does not silence it.
	const connections, roundTrip, timeout = 1500, 40 * time.Millisecond, 500 * time.Millisecond
	for _, policy := range []string{"allow", "error"} {
		t.Run(policy, func(t *testing.T) {
			server := testredis.Start(t, "--user", "other", "on", ">pw", "~*", "+@all")
			link := startForwarder(t, server.Addr)
			p := startProcess(t, command(t, "--upstream", link.Addr(), "--on-outage", policy, "--timeout", timeout.String(), "--metrics", "127.0.0.1:0"))
			crowd := make([]*wire, connections)
			for i := range crowd {
				crowd[i] = dial(t, p.addr)
				crowd[i].expect("PING", "PONG")
			}
			other := dial(t, p.addr)
			other.expect("AUTH other pw", "OK")
			defer watchEmptyBucket(t, other)()
			link.SetDelay(roundTrip)

			var decided, shed atomic.Int64
			var complain sync.Once
			var load sync.WaitGroup
			end := time.Now().Add(3 * timeout)
			for i, w := range crowd {
				call := heavyCall(fmt.Sprint(i))
				load.Go(func() {
					for ; time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
						switch replies, err := w.try(call); {
						case err == nil && !isError(replies[0]):
							decided.Add(1)
						case err == nil && strings.Contains(replies[0], overloadedText):
							shed.Add(1)
						default:
							complain.Do(func() { t.Errorf("a call of the busy user got %q, %v", replies, err) })
							return
						}
					}
				})
			}
			load.Wait()

			t.Logf("%d calls were decided, and %d shed", decided.Load(), shed.Load())
			if decided.Load() == 0 {
				t.Error("none of the busy user's calls was decided")
			}
			if shed.Load() == 0 {
				t.Error("no call was shed, so there was no backlog")
			}
			if n := sumSeries(scrapeProcess(t, p), "cellproxy_decisions_total", `source="fallback"`); n > 0 {
				t.Errorf("the outage policy answered %v calls", n)
			}
			requireBreakerNeverOpened(t, p.logs)
		})
	}
}
