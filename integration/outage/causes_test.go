package outage

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// The proxy's own checks get NOAUTH at once, which says nothing of whether writes are served.
func TestOnlyTheFirstCallWaitsForAPausedRedisWhosePasswordTheProxyLacks(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	link, requests := harness.StartRecorder(t, server.Addr)
	p := harness.StartProxy(t, proxy.Config{Upstream: link.Addr(), OnOutage: "allow", Timeout: time.Second})
	harness.AwaitRedisDecides(t, p, "AUTH", "secret")
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, p.Address)
	admin.Expect("AUTH secret", "OK")
	w.Expect("AUTH secret", "OK")

	resume := func() { admin.Expect("CLIENT UNPAUSE", "OK") }
	if server.AtLeast(6, 2) {
		admin.Expect("CLIENT PAUSE 3600000 WRITE", "OK")
	} else {
		server.Freeze(t) // it cannot pause only writes
		resume = func() { server.Thaw(t) }
	}
	w.Expect(harness.HourlyCall("first"), harness.HourlyAllowed)
	for i := range 5 {
		time.Sleep(200 * time.Millisecond) // for the proxy to check on Redis
		w.Expect(harness.HourlyCall(fmt.Sprint("later:", i)), harness.HourlyAllowed)
	}
	if n := strings.Count(requests.String(), "later:"); n > 0 {
		t.Errorf("%d of 5 later calls were sent to Redis, and waited for it", n)
	}
	resume()
	harness.AwaitRedisDecides(t, p, "AUTH", "secret")
}

func TestARedisAtMaxclientsIsAnOutage(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string][2]string{
		"allow": {harness.HourlyAllowed, harness.HourlyAllowed},
		"deny":  {harness.HourlyDenied, harness.HourlyDenied},
		"local": {harness.HourlyAllowed, harness.HourlyDenied},
	} {
		t.Run(policy, func(t *testing.T) {
			server := testredis.Start(t)
			admin := harness.Dial(t, server.Addr)
			admin.Expect("CONFIG SET maxclients 1", "OK")
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
			harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), want[0], harness.HourlyCall("k"), want[1])
			admin.Expect("CONFIG SET maxclients 100", "OK")
			harness.AwaitRedisDecides(t, p)
		})
	}
}

func TestALimitOfZeroDeniesInAnOutage(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	rules := harness.FileHolding(t, "rules.yaml", strings.Replace(harness.OneRule, "5", "0", 1))
	for _, policy := range []string{"error", "allow", "deny", "local"} {
		t.Run(policy, func(t *testing.T) {
			w := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy, Rules: rules}).Address)
			for _, call := range []string{
				"CL.THROTTLE k -1 1 3600",
				"CL.LIMIT k 0 1h",
				"CL.LIMIT k 0 1h USING fixed",
				"CL.LIMIT k 0 1h USING sliding",
				"CL.LIMIT k 0 1h USING counters",
				"CL.LIMIT k 0 1h USING log",
				"CL.LIMIT open 5 1h AND k 0 1h",
				"CL.CHECK api user=blocked",
			} {
				// The limit is 0, nothing remains, and no wait would help.
				if got := w.Do(strings.Fields(call)...); !harness.Matches(got, "[1 0 0 -1 ...]") {
					t.Errorf("%s got %s", call, got)
				}
			}
		})
	}
}
