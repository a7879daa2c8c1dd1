package relay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// learnCommands returns once the proxy knows which commands a limiter call may pass.
func learnCommands(t *testing.T, p *harness.Sidecar, w *harness.Wire) {
	t.Helper()
	harness.Eventually(t, "a call passes a command", func() bool {
		before := p.Metric("cellproxy_batch_size_sum")
		w.Expect("EXISTS other", "0", "CL.THROTTLE warm 1000000 1 1", "[0 ...]")
		return p.Metric("cellproxy_batch_size_sum") > before
	})
}

func TestAMixedPipelineIsServedWhereNoLaneIs(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "ann", "on", ">pw", "~*", "+@all", "-evalsha")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "deny"})
	w, admin := harness.Dial(t, p.Address), harness.Dial(t, server.Addr)
	learnCommands(t, p, w)

	ann := harness.Dial(t, p.Address)
	ann.Expect("AUTH ann pw", "OK")
	ann.Expect("CL.THROTTLE a 9 1 3600", "[0 10 9 ...]")
	ann.Expect("INCR n", "1", "CL.THROTTLE a 9 1 3600", "[0 10 8 ...]", "INCR n", "2")

	// No new lane can connect, for another database or in place of one that is lost.
	other := harness.Dial(t, p.Address)
	learnCommands(t, p, other)
	learnCommands(t, p, w)
	admin.Expect("CONFIG SET maxclients 1", "OK")
	other.Expect("SELECT 3", "OK")
	other.Expect("INCR n", "1", "CL.THROTTLE b 9 1 3600", "[0 10 9 ...]", "INCR n", "2")
	w.Expect("CL.THROTTLE c 9 1 3600", "[0 10 9 ...]")
	for line := range strings.Lines(admin.Do("CLIENT", "LIST")) {
		if id, _, _ := strings.Cut(line, " "); strings.Contains(line, "cmd=eval") && strings.Contains(line, "db=0") && strings.Contains(line, "user=default") {
			admin.Do("CLIENT", "KILL", "ID", strings.TrimPrefix(id, "id="))
		}
	}
	for n := 3; n < 9; n += 2 {
		w.Expect("INCR n", fmt.Sprint(n), "CL.THROTTLE c 9 1 3600", "[...]", "INCR n", fmt.Sprint(n+1))
	}
}

func TestCallsOfDifferentAlgorithmsShareARound(t *testing.T) {
	t.Parallel()
	_, p := harness.StartPair(t)
	w := harness.Dial(t, p.Address)
	var pairs []string
	for i := range 50 {
		pairs = append(pairs, fmt.Sprintf("CL.THROTTLE g%d 9 1 3600", i), "[0 10 9 ...]", fmt.Sprintf("CL.LIMIT f%d 10 1d USING fixed", i), "[0 10 9 ...]")
	}
	w.Expect(pairs...)
	if scripts := p.Metric("cellproxy_batch_size_count"); scripts > 10 {
		t.Errorf("100 calls took %v script calls", scripts)
	}
	// One key keeps its order across scripts.
	w.Expect("CL.THROTTLE x 9 1 3600", "[0 10 9 ...]", "CL.LIMIT y 1 1h BURST 10 AND z 1 1h BURST 20", "[0 10 9 ...]", "CL.THROTTLE y 9 1 3600", "[0 10 8 ...]")
}
