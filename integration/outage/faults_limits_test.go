package outage

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

// The faults that could turn a limit off with no call failing.

// ruleCount is the limit of each rule, in both versions of the rules.
const ruleCount = 7

// ruleAlgorithms each have a rule of their name.
var ruleAlgorithms = []string{"gcra", "fixed", "sliding", "log"}

// saveRules gives a proxy the site's version of the rules. The versions differ in their
// periods, which are too long for a limit to regain anything.
func (s *faultSite) saveRules(t *testing.T, proxy int) {
	text := "domain: faults\ndescriptors:\n"
	for _, name := range ruleAlgorithms {
		text += fmt.Sprintf("  - {key: %[1]s, rate_limit: {algorithm: %[1]s, requests_per_unit: %d, period: %dd}}\n", name, ruleCount, 3000+s.reloads%2*500)
	}
	// The proxy may look at the file at any time.
	if err := os.Rename(harness.SaveFile(t, s.rulesOf(proxy)+".new", text), s.rulesOf(proxy)); err != nil {
		t.Fatal(err)
	}
}

func (s *faultSite) rulesOf(proxy int) string { return fmt.Sprintf("%s/%d.yaml", s.rulesDir, proxy) }

// reloadInTurn changes the rules of one proxy after another, so that both versions are in use for a while.
func (r *faultRound) reloadInTurn() {
	r.site.reloads++
	for _, i := range r.random.Perm(faultProxies) {
		r.site.saveRules(r.t, i)
		if i == processProxy {
			_ = r.restarted.Load().Process.Signal(syscall.SIGHUP) // it also watches the file
		} else {
			r.sidecars[i].ReloadRules()
		}
		r.await("Redis decides", &r.decided, 1000)
	}
}

// checkRules holds each rule to the limits of its two versions together.
func (r *faultRound) checkRules(history []*faultCall) {
	admitted := map[string]int{}
	for _, c := range history {
		if c.rule != "" && strings.HasPrefix(c.reply, "[0") {
			admitted[c.rule]++
		}
	}
	for _, rule := range ruleAlgorithms {
		if n := admitted[rule]; n == 0 || n > 2*ruleCount {
			r.t.Errorf("two versions of a %s rule of %d admitted %d calls", rule, ruleCount, n)
		}
	}
}

// killNode has a proxy of its own, under the policy allow, before a cluster. Each call
// has a limit like the shared one on a node that lives, and a roomy one on a node that dies.
func (r *faultRound) killNode() {
	r.t.Run("cluster", func(t *testing.T) {
		cluster := r.site.cluster
		p := harness.StartBeforeCluster(t, cluster, proxy.Config{OnOutage: "allow"})
		own := &faultRound{t: t}
		args := strings.Fields(fmt.Sprintf("CL.LIMIT %s %d 1s BURST %d AND %s 1000000 1s",
			harness.KeyOnMaster(0, 3), time.Second/sharedInterval, sharedBurst, harness.KeyOnMaster(2, 3)))
		next := func(*rand.Rand) *faultCall { return &faultCall{args: args, limit: sharedBurst, shared: true} }

		ctx, stop := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop()
		calls := make([][]*faultCall, 4)
		for i := range calls {
			random, w := r.newRandom(), harness.Dial(t, p.Address)
			clients.Go(func() { calls[i] = own.converse(ctx, random, w, next) })
		}
		own.await("the cluster decides", &own.decided, 100)
		cluster.Nodes[2].Kill(t)
		harness.Eventually(t, "the policy answers", func() bool { return p.Metric("cellproxy_decisions_total", `source="fallback"`) > 300 })
		cluster.Nodes[2].Restart(t)
		own.await("the cluster decides", &own.decided, 100)
		stop()
		clients.Wait()
		own.checkBound(slices.Concat(calls...))
	})
}
