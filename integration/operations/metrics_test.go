package operations

import (
	"net/http"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestMetricsCountWhatHappened(t *testing.T) {
	t.Parallel()
	for _, store := range []struct {
		name           string
		config         func(t *testing.T) proxy.Config
		source         string
		lanes, batched float64
	}{
		{"redis", func(t *testing.T) proxy.Config { return proxy.Config{Upstream: testredis.Start(t).Addr} }, `source="redis"`, 1, 4},
		{"embedded", func(*testing.T) proxy.Config { return proxy.Config{} }, `source="memory"`, 0, 0},
	} {
		t.Run(store.name, func(t *testing.T) {
			p := harness.StartProxy(t, store.config(t))
			w := harness.Dial(t, p.Address)
			w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed, harness.HourlyCall("k"), harness.HourlyDenied, harness.HourlyCall("k"), harness.HourlyDenied)
			w.Expect("RL.REDUCE b 5 60", "5")
			w.Expect("CL.THROTTLE k", "-Cell error: ...")
			for _, tt := range []struct {
				name   string
				labels []string
				want   float64
			}{
				{"decisions_total", nil, 5},
				{"decisions_total", []string{`command="cl.throttle"`, `outcome="allowed"`, store.source}, 1},
				{"decisions_total", []string{`command="cl.throttle"`, `outcome="denied"`, store.source}, 2},
				{"decisions_total", []string{`command="cl.throttle"`, `outcome="error"`, `source="none"`}, 1},
				{"decisions_total", []string{`command="rl.reduce"`, `outcome="allowed"`, store.source}, 1},
				{"batch_size_sum", nil, store.batched},
				{"lanes", nil, store.lanes},
				{"clients", nil, 1},
			} {
				if got := p.Metric("cellproxy_"+tt.name, tt.labels...); got != tt.want {
					t.Errorf("%s %v is %v, want %v", tt.name, tt.labels, got, tt.want)
				}
			}
			if p.Metric("cellproxy_decision_duration_seconds_count") < 2 || p.Metric("cellproxy_decision_duration_seconds_sum") <= 0 {
				t.Error("no latency was recorded")
			}
			for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusOK, "/": http.StatusNotFound} {
				if got, _ := p.Get(path); got != want {
					t.Errorf("%s answers %d, want %d", path, got, want)
				}
			}
			_ = w.Close()
			harness.Eventually(t, "no client is counted", func() bool { return p.Metric("cellproxy_clients") == 0 })
		})
	}
}
