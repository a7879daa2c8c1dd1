package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellproxy/cellproxy/internal/override"
)

// RulesState is how a server's rules, overrides and bans stand.
type RulesState struct {
	// Digest names the text of the rule files.
	Digest string
	// Counts has each domain of the rules.
	Counts map[string]override.Counts
	// Age and Forbidden describe the copy of what Redis holds.
	Age       time.Duration
	Forbidden bool
}

// AddRules registers the metrics that only a server with rules has. Each scrape calls state.
func (m *Metrics) AddRules(state func() RulesState) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("cellproxy_"+name, help, labels, nil)
	}
	info := describe("rules_info", "Always 1. The digest is the same on proxies that have loaded the same rule files.", "digest")
	overrides := describe("overrides", "Overrides that the proxy holds.", "domain")
	bans := describe("bans", "Bans that the proxy holds, set by people or by ban_for.", "domain", "kind")
	age := describe("overrides_age_seconds", "Time since the proxy's copy of the overrides and bans was last known to be current.")
	forbidden := describe("overrides_forbidden", "1 if Redis does not let the proxy read overrides and bans.")
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		gauge := func(d *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
		}
		s := state()
		gauge(info, 1, s.Digest)
		for domain, counts := range s.Counts {
			gauge(overrides, float64(counts[override.Override]), domain)
			for _, kind := range []override.Kind{override.Ban, override.BanFor} {
				gauge(bans, float64(counts[kind]), domain, kind.String())
			}
		}
		gauge(age, s.Age.Seconds())
		if s.Forbidden {
			gauge(forbidden, 1)
		} else {
			gauge(forbidden, 0)
		}
	}))
}
