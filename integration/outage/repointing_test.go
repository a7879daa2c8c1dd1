package outage

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func replicaOf(master *testredis.Server) string {
	return "REPLICAOF " + strings.Replace(master.Addr, ":", " ", 1)
}

// A managed Redis fails over by moving its address. The old master lives on as
// a replica, and keeps its connections.
func TestDecisionsFollowAnAddressToItsNewMaster(t *testing.T) {
	t.Parallel()
	const capacity, calls = 5, 40
	for _, policy := range []string{"error", "allow"} {
		t.Run(policy, func(t *testing.T) {
			old, promoted := testredis.Start(t), testredis.Start(t)
			address := harness.StartForwarder(t, old.Addr)
			p := harness.StartProxy(t, proxy.Config{Upstream: address.Addr(), OnOutage: policy})
			w, trials, outcome := harness.Dial(t, p.Address), 0, ""
			exact := func() bool {
				trials++
				call := fmt.Sprintf("CL.THROTTLE trial:%d %d 1 3600", trials, capacity-1)
				replies, err := w.Try(slices.Repeat([]string{call}, calls)...)
				if err != nil {
					// The proxy may close a client whose own connection leads to the old master.
					w = harness.Dial(t, p.Address)
					return false
				}
				admitted, denied := harness.CountPrefixed(replies, "[0 "), harness.CountPrefixed(replies, "[1 ")
				outcome = fmt.Sprintf("%d of %d calls were admitted, and the last got %s", admitted, calls, replies[calls-1])
				return admitted == capacity && denied == calls-capacity
			}
			defer func() { t.Log(outcome) }()
			if !exact() {
				t.Fatal("decisions are not exact to begin with")
			}

			address.Repoint(promoted.Addr)
			harness.Dial(t, old.Addr).Expect(replicaOf(promoted), "OK")
			harness.Eventually(t, "decisions are exact again", exact)
			harness.Dial(t, promoted.Addr).Expect(fmt.Sprint("EXISTS trial:", trials), "1")
			harness.AwaitBreaker(t, p, 0)
		})
	}
}

func TestShutdownUnblocksNobodyOnTheNewMaster(t *testing.T) {
	t.Parallel()
	old, promoted := testredis.Start(t), testredis.Start(t)
	address := harness.StartForwarder(t, old.Addr)
	p := harness.StartProcess(t, harness.Command(t, "--upstream", address.Addr(), "--shutdown-timeout", "1s", "--metrics", "127.0.0.1:0"))
	for range 50 { // so that the new master has not given out the worker's ID yet
		harness.Dial(t, old.Addr).Expect("PING", "PONG")
	}
	worker := harness.Dial(t, p.Address)
	id := worker.Do("CLIENT", "ID")
	worker.Send("XREAD BLOCK 0 STREAMS s $")
	onOld := harness.Dial(t, old.Addr)
	harness.Eventually(t, "the worker waits", func() bool { return strings.Contains(onOld.Do("INFO", "clients"), "blocked_clients:1") })
	bystander := harness.Dial(t, promoted.Addr)
	for bystander.Do("CLIENT", "ID") != id {
		bystander = harness.Dial(t, promoted.Addr)
	}
	bystander.Send("BLPOP q 0")

	address.Repoint(promoted.Addr)
	onOld.Expect(replicaOf(promoted), "OK")
	w := harness.Dial(t, p.Address)
	w.Expect("CL.THROTTLE k 1 1 1", "[0 ...]")
	harness.BeginShutdown(t, p)
	harness.RequireCleanExit(t, p)
	harness.Dial(t, promoted.Addr).Expect("RPUSH q job", "1")
	bystander.Hears("[q job]")
}
