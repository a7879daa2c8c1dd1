package topology

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// The client's own node refuses a call whose keys are in several slots, so the lanes
// must decide it before the commands behind it are sent.
func TestACallAcrossSlotsKeepsItsPlaceInAPipeline(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, 1, 0)
	p := startClusterFront(t, cluster, proxy.Config{})
	admin := harness.Dial(t, cluster.Addrs()[0])
	const call, allowed = "CL.LIMIT k0 5 1h AND k2 5 1h", "[0 5 ...]"
	harness.AwaitDecision(t, harness.Dial(t, p.Address), "k")
	blocked := func(count string) func() bool {
		return func() bool { return strings.Contains(admin.Do("INFO", "clients"), "blocked_clients:"+count) }
	}

	t.Run("behind WAIT", func(t *testing.T) {
		harness.Dial(t, p.Address).Expect("WAIT 0 0", "0", call, allowed, "DEL k2", "1", "DEL k0", "1")
	})
	t.Run("with replies off", func(t *testing.T) {
		w := harness.Dial(t, p.Address)
		w.Expect("PING", "PONG")
		w.Send("CLIENT REPLY OFF", call, "DEL k2", "CLIENT REPLY ON")
		w.Reply()
		w.Expect("EXISTS k2", "0", "DEL k0", "1")
	})
	t.Run("behind a command that blocks", func(t *testing.T) {
		w := harness.Dial(t, p.Address)
		w.Send("BLPOP jobs 0", call, "DEL k2")
		harness.Eventually(t, "BLPOP blocks", blocked("1"))
		w.Send("DEL k0")
		admin.Expect("RPUSH jobs a", "1")
		for _, want := range []string{"[jobs a]", allowed, "1", "1"} {
			if got := w.Reply(); !harness.Matches(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
	t.Run("a client that leaves meanwhile takes no job", func(t *testing.T) {
		w := harness.Dial(t, p.Address)
		w.Send("BLPOP jobs 0", call, "DEL k2")
		harness.Eventually(t, "BLPOP blocks", blocked("1"))
		_ = w.Close()
		harness.Eventually(t, "Redis sees the client leave", blocked("0"))
		admin.Expect("RPUSH jobs a", "1", "LLEN jobs", "1")
	})
}
