package topology

import (
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestSyncInterval(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	direct := harness.Dial(t, server.Addr)
	// Nothing lapses during the test.
	config := proxy.Config{Upstream: server.Addr, SyncInterval: time.Hour}
	p, exact := harness.StartProxy(t, config), harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr}).Address)
	const denied = "[1 10 0 ...]"

	t.Run("a cold key is exact", func(t *testing.T) {
		w := harness.Dial(t, p.Address)
		for range 7 {
			w.Expect("CL.THROTTLE cold 999 1 3600", "[0 1000 ...]")
		}
		exact.Expect("CL.THROTTLE cold 999 1 3600 0", "[0 1000 993 ...]")
	})

	t.Run("a denial is held for plain calls of one user and database", func(t *testing.T) {
		direct.Expect("ACL SETUSER other on >secret ~* +@all", "OK", "ACL SETUSER outsider on >secret ~elsewhere +@all", "OK")
		w := harness.Dial(t, p.Address)
		w.Expect(harness.HourlyThrottle("held")+" 10", harness.HourlyLeft(0))
		w.Expect(harness.HourlyThrottle("held"), denied)
		direct.Expect("DEL held", "1")
		w.Expect(harness.HourlyThrottle("held"), denied)
		harness.Dial(t, p.Address).Expect(harness.HourlyThrottle("held"), denied)

		w.Expect(harness.HourlyThrottle("held")+" 0", harness.HourlyLeft(10))
		w.Expect("CL.LIMIT held 1 1h BURST 10", "[0 10 9 ...]")
		w.Expect("MULTI", "OK", harness.HourlyThrottle("held"), "QUEUED", "EXEC", "["+harness.HourlyLeft(8)+"]")
		w.Expect("SELECT 1", "OK")
		w.Expect(harness.HourlyThrottle("held"), harness.HourlyLeft(9))
		for user, want := range map[string]string{"other": harness.HourlyLeft(7), "outsider": "-NOPERM ..."} {
			w := harness.Dial(t, p.Address)
			w.Expect("AUTH "+user+" secret", "OK")
			w.Expect(harness.HourlyThrottle("held"), want)
		}
	})

	t.Run("three proxies admit the capacity and spare Redis", func(t *testing.T) {
		const capacity = 2000
		var loads []*throttleLoad
		var proxies []*harness.Sidecar
		for range 3 {
			p := harness.StartProxy(t, config)
			proxies, loads = append(proxies, p), append(loads, startThrottleLoad(t, p.Address, 2, capacity, "hot"))
		}
		var admitted, calls int64
		var local float64
		for i, load := range loads {
			harness.Eventually(t, "the capacity is used up", func() bool { return load.denied.Load() > 500 })
			load.stop()
			load.requireNoError(t)
			admitted, calls = admitted+load.admitted[0].Load(), calls+load.calls.Load()
			local += proxies[i].Metric("cellproxy_decisions_total", `source="lease"`)
		}
		if admitted != capacity || local < 0.9*float64(calls) {
			t.Errorf("%d of %d calls were admitted and %v decided locally, want %d and nine in ten", admitted, calls, local, capacity)
		}
	})
}
