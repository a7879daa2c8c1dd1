package outage

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// heavyCall is the dearest call that there is: 16 logs.
func heavyCall(name string) string {
	limits := make([]string, 16)
	for i := range limits {
		limits[i] = fmt.Sprintf("heavy:%s:%d 1000 1s USING log", name, i)
	}
	return "CL.LIMIT " + strings.Join(limits, " AND ")
}

func TestEachCallToASlowRedisHasItsOwnDeadline(t *testing.T) {
	t.Parallel()
	// Every call has a second to spare, for a busy machine.
	const timeout = 2500 * time.Millisecond
	const roundTrip = timeout * 60 / 100
	starts := []time.Duration{0, timeout * 5 / 100, timeout * 55 / 100, timeout * 115 / 100}

	link := harness.StartForwarder(t, testredis.Start(t).Addr)
	p := harness.StartProxy(t, proxy.Config{Upstream: link.Addr(), Timeout: timeout})
	clients := make([]*harness.Wire, len(starts))
	for i := range clients {
		clients[i] = harness.Dial(t, p.Address)
		clients[i].Expect(harness.HourlyCall(fmt.Sprint("fast:", i)), harness.HourlyAllowed)
	}
	link.SetDelay(roundTrip)
	var calls sync.WaitGroup
	for i, w := range clients {
		calls.Go(func() {
			time.Sleep(starts[i])
			if replies, err := w.Try(harness.HourlyCall(fmt.Sprint("slow:", i))); err != nil || replies[0] != harness.HourlyAllowed {
				t.Errorf("the call at %v got %q, %v", starts[i], replies, err)
			}
		})
	}
	calls.Wait()
	link.SetDelay(0)
	harness.RequireBreakerNeverOpened(t, p.Logs)
}

func TestOneUsersBacklogIsNoOutage(t *testing.T) {
	// A lane takes at most 64 heavy calls in a round trip. So on any machine, Redis needs
	// nearly two timeouts to decide one call for each connection. The timeout is still
	// long enough that a busy machine does not silence it.
	const connections, roundTrip, timeout = 1500, 40 * time.Millisecond, 500 * time.Millisecond
	for _, policy := range []string{"allow", "error"} {
		t.Run(policy, func(t *testing.T) {
			server := testredis.Start(t, "--user", "other", "on", ">pw", "~*", "+@all")
			link := harness.StartForwarder(t, server.Addr)
			p := harness.StartProcess(t, harness.Command(t, "--upstream", link.Addr(), "--on-outage", policy, "--timeout", timeout.String(), "--metrics", "127.0.0.1:0"))
			crowd := make([]*harness.Wire, connections)
			for i := range crowd {
				crowd[i] = harness.Dial(t, p.Address)
				crowd[i].Expect("PING", "PONG")
			}
			other := harness.Dial(t, p.Address)
			other.Expect("AUTH other pw", "OK")
			defer harness.WatchEmptyBucket(t, other)()
			link.SetDelay(roundTrip)

			var decided, shed atomic.Int64
			var complain sync.Once
			var load sync.WaitGroup
			end := time.Now().Add(3 * timeout)
			for i, w := range crowd {
				call := heavyCall(fmt.Sprint(i))
				load.Go(func() {
					for ; time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
						switch replies, err := w.Try(call); {
						case err == nil && !harness.IsError(replies[0]):
							decided.Add(1)
						case err == nil && strings.Contains(replies[0], harness.OverloadedText):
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
			if n := harness.SumSeries(harness.ScrapeProcess(t, p), "cellproxy_decisions_total", `source="fallback"`); n > 0 {
				t.Errorf("the outage policy answered %v calls", n)
			}
			harness.RequireBreakerNeverOpened(t, p.Logs)
		})
	}
}
