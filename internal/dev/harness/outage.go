package harness

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// AwaitDecision looks at a key until that gets an answer, and charges nothing.
func AwaitDecision(t testing.TB, w *Wire, key string) {
	t.Helper()
	Eventually(t, "decisions resume", func() bool { return Matches(w.Do(strings.Fields(HourlyThrottle(key)+" 0")...), "[0 10 ...]") })
}

// AwaitRedisDecides returns once p's calls reach Redis again.
func AwaitRedisDecides(t *testing.T, p *Sidecar, signIn ...string) {
	t.Helper()
	decided := func() float64 { return p.Metric("cellproxy_decisions_total", `source="redis"`, `outcome="allowed"`) }
	w, before := Dial(t, p.Address), decided()
	defer w.Close()
	Eventually(t, "Redis decides", func() bool {
		if len(signIn) > 0 {
			w.Do(signIn...)
		}
		w.Do("CL.THROTTLE", "recovery", "1000000", "1", "1")
		return decided() > before
	})
}

func AwaitBreaker(t *testing.T, p *Sidecar, state float64) {
	t.Helper()
	Eventually(t, fmt.Sprint("the breaker's state is ", state), func() bool { return p.Metric("cellproxy_breaker_state") == state })
}

// StopRedis returns when the proxy knows that Redis is gone.
func StopRedis(t *testing.T, server *testredis.Server, p *Sidecar) {
	t.Helper()
	server.Kill(t)
	_ = Dial(t, p.Address).Close() // the proxy finds out now, and not at its next check
	AwaitBreaker(t, p, 2)
}

const OverloadedText = "cellproxy is overloaded"

func RequireBreakerNeverOpened(t *testing.T, log *Logs) {
	t.Helper()
	if n := strings.Count(log.String(), `msg="Redis is unavailable"`); n > 0 {
		t.Errorf("the breaker opened %d times", n)
	}
}

// WatchEmptyBucket empties a bucket, and then calls on it until the returned
// function is called. Most such calls must be denied, and none allowed.
func WatchEmptyBucket(t *testing.T, w *Wire) (stop func()) {
	t.Helper()
	w.Expect(HourlyCall("empty"), HourlyAllowed)
	ctx, cancel := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	var denied, shed int
	watcher.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			switch replies, err := w.Try(HourlyCall("empty")); {
			case err == nil && Matches(replies[0], HourlyDenied):
				denied++
			case err == nil && strings.Contains(replies[0], OverloadedText):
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

// A PolicyDoor charges a cost to buckets of one an hour, with the given bursts.
// It returns CL.LIMIT's reply, or "unavailable".
type PolicyDoor func(cost int64, key string, bursts ...int64) string

func ProxyPolicyDoor(t *testing.T, addr, policy string) PolicyDoor {
	w := Dial(t, StartProxy(t, proxy.Config{Upstream: addr, OnOutage: policy}).Address)
	return func(cost int64, key string, bursts ...int64) string {
		var limits []string
		for i, burst := range bursts {
			limits = append(limits, fmt.Sprintf("%s%d 1 1h BURST %d", key, i, burst))
		}
		reply := w.Do(strings.Fields(fmt.Sprint("CL.LIMIT ", strings.Join(limits, " AND "), " COST ", cost))...)
		if reply[0] == '-' {
			return "unavailable"
		}
		return reply
	}
}

func GoPolicyDoor(t *testing.T, addr, policy string) PolicyDoor {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	named := map[string]outage.Policy{"error": outage.Error, "allow": outage.Allow, "deny": outage.Deny, "local": outage.Local}
	store := outage.New(redisstore.New(client), named[policy], Patience, nil)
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

const UnvouchedReply = "-LOADING cellproxy: Redis is unavailable, and these credentials ..."
