package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A policyDoor charges a cost to buckets of one an hour, with the given bursts.
// It returns CL.LIMIT's reply, or "unavailable".
type policyDoor func(cost int64, key string, bursts ...int64) string

func proxyPolicyDoor(t *testing.T, addr, policy string) policyDoor {
	w := dial(t, startProxy(t, proxy.Config{Upstream: addr, OnOutage: policy}).addr)
	return func(cost int64, key string, bursts ...int64) string {
		var limits []string
		for i, burst := range bursts {
			limits = append(limits, fmt.Sprintf("%s%d 1 1h BURST %d", key, i, burst))
		}
		reply := w.do(strings.Fields(fmt.Sprint("CL.LIMIT ", strings.Join(limits, " AND "), " COST ", cost))...)
		if reply[0] == '-' {
			return "unavailable"
		}
		return reply
	}
}

func goPolicyDoor(t *testing.T, addr, policy string) policyDoor {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	named := map[string]outage.Policy{"error": outage.Error, "allow": outage.Allow, "deny": outage.Deny, "local": outage.Local}
	store := outage.New(redisstore.New(client), named[policy], patience, nil)
	return func(cost int64, key string, bursts ...int64) string {
		var buckets []gcra.Bucket
		for i, burst := range bursts {
			buckets = append(buckets, gcra.Bucket{Key: fmt.Sprint(key, i), Limit: gcra.Per(1, time.Hour).WithBurst(burst)})
		}
		res, err := gcra.AllowAll(t.Context(), store, cost, buckets...)
		if err != nil {
			return "unavailable"
		}
		limited, wait := 1, res.RetryAfter.Milliseconds()
		if res.Allowed {
			limited = 0
		}
		if res.RetryAfter == gcra.Never {
			wait = -1
		}
		return fmt.Sprint([]int64{int64(limited), res.Limit, res.Remaining, wait, res.ResetAfter.Milliseconds(), int64(res.Index)})
	}
}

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
		for name, open := range map[string]func(*testing.T, string, string) policyDoor{"proxy": proxyPolicyDoor, "Go": goPolicyDoor} {
			want := want
			if name == "Go" && policy == "deny" { // like a gateway's clients, Go callers retry in a second
				want = []string{"[1 2 0 1000 1000 0]", "[1 2 0 1000 1000 0]", "[1 9 0 1000 1000 0]"}
			}
			for cause, server := range map[string]*testredis.Server{"down": down, "full": full} {
				charge := open(t, server.Addr, policy)
				for i, step := range steps {
					if got := charge(step.cost, step.key, step.bursts...); !matches(got, want[i]) {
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
