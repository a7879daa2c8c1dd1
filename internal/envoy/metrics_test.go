package envoy

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

type namedRule string

func (r namedRule) Labels(string) (domain, rule string) { return "api", string(r) }

// BenchmarkDecided counts a call whose rule's counters are in Metrics.byRule.
func BenchmarkDecided(b *testing.B) {
	m := NewMetrics(prometheus.NewRegistry(), &Settings{nearLimitRatio: 0.8})
	var call engine.Call
	call.Add("key", algorithm.Limit{Capacity: 10}, 1).Origin.Rule = namedRule("path_/login.remote_address")
	b.ReportAllocs()
	for b.Loop() {
		m.Decided(&call, false)
	}
}
