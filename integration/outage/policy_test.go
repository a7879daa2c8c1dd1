package outage

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestTheProxyAndGoHaveTheSamePolicies(t *testing.T) {
	t.Parallel()
	down, full := testredis.Start(t), testredis.Start(t, "--maxmemory", "1")
	down.Kill(t)
	const first, empty, blocked = "[0 2 1 0 3600000 0]", "[1 2 0 3600000 7200000 0]", "[1 0 0 -1 0 0]"
	steps := []struct {
		cost   int64
		key    string
		bursts []int64
	}{{1, "a", []int64{2}}, {2, "a", []int64{2}}, {2, "b", []int64{9, 3}}}
	for policy, want := range map[string][]string{
		"error": {"unavailable", "unavailable", "unavailable"},
		"allow": {first, "[0 2 0 0 7200000 0]", "[0 3 1 0 7200000 1]"},
		"deny":  {empty, "[1 2 0 7200000 7200000 0]", "[1 9 0 7200000 32400000 0]"},
		"local": {first, "[1 2 1 3... 3... 0]", "[0 3 1 0 7200000 1]"},
	} {
		for name, open := range map[string]func(*testing.T, string, string) harness.PolicyDoor{"proxy": harness.ProxyPolicyDoor, "Go": harness.GoPolicyDoor} {
			want := want
			if name == "Go" && policy == "deny" { // like a gateway's clients, Go callers retry in a second
				want = []string{"[1 2 0 1000 1000 0]", "[1 2 0 1000 1000 0]", "[1 9 0 1000 1000 0]"}
			}
			for cause, server := range map[string]*testredis.Server{"down": down, "full": full} {
				charge := open(t, server.Addr, policy)
				for i, step := range steps {
					if got := charge(step.cost, step.key, step.bursts...); !harness.Matches(got, want[i]) {
						t.Errorf("%s, %s, Redis %s: step %d got %s, want %s", name, policy, cause, i, got, want[i])
					}
				}
				if got := charge(1, "c", 0); got != blocked {
					t.Errorf("%s, %s, Redis %s: a burst of 0 got %s", name, policy, cause, got)
				}
			}
		}
	}
}
