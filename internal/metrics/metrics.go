// Package metrics names what cellproxy counts. No label holds a limiter key.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// Metrics are one server's.
type Metrics struct {
	registry    *prometheus.Registry
	ruleReloads *prometheus.CounterVec
	rulesStale  prometheus.Gauge

	Decisions      *prometheus.CounterVec // command, outcome, source
	Latency        prometheus.Histogram
	BatchSize      prometheus.Histogram
	UpstreamErrors *prometheus.CounterVec // kind
	Breaker        *prometheus.GaugeVec   // node
	Lanes          prometheus.Gauge
	Clients        prometheus.Gauge
	ClientsClosed  *prometheus.CounterVec // reason
	RuleDecisions  *prometheus.CounterVec // domain, rule, outcome
	NearLimit      *prometheus.CounterVec // domain, rule
	Unmatched      *prometheus.CounterVec // domain
	Settlements    *prometheus.CounterVec // domain, cost, outcome
	BackendErrors  prometheus.Counter
}

// New registers everything. buffered reports the bytes of replies that wait for clients.
func New(buffered func() float64) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(prometheus.WrapRegistererWithPrefix("cellproxy_", registry))
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "buffered_reply_bytes", Help: "Replies that wait for clients to read them."}, buffered)
	m := &Metrics{
		registry:  registry,
		Decisions: counters("decisions_total", "Limiter calls.", "command", "outcome", "source"),
		Latency: with.NewHistogram(prometheus.HistogramOpts{
			Name: "decision_duration_seconds", Help: "Time to decide a client's call, or the calls that it pipelined together.",
			Buckets: []float64{25e-6, 50e-6, 100e-6, 250e-6, 500e-6, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5},
		}),
		BatchSize: with.NewHistogram(prometheus.HistogramOpts{
			Name: "batch_size", Help: "Limiter calls in each script call on a lane.", Buckets: prometheus.ExponentialBuckets(1, 2, 12),
		}),
		UpstreamErrors: counters("upstream_errors_total", "Failures of Redis: dial, timeout, connection, or the code that it refused with.", "kind"),
		Breaker: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "breaker_state", Help: "0: Redis is serving. 1: it refuses writes, or new connections fail. 2: it is out of reach, and the breaker is open.",
		}, []string{"node"}),
		Lanes:         with.NewGauge(prometheus.GaugeOpts{Name: "lanes", Help: "Open lanes."}),
		Clients:       with.NewGauge(prometheus.GaugeOpts{Name: "clients", Help: "Connected clients."}),
		ClientsClosed: counters("clients_closed_total", "Clients that the proxy refused or closed.", "reason"),
		RuleDecisions: counters("rule_decisions_total", "Decisions for each rule.", "domain", "rule", "outcome"),
		NearLimit:     counters("rule_near_limit_total", "Decisions that a rule allowed with over 80% of its limit used.", "domain", "rule"),
		Settlements:   counters("settlements_total", "Costs of the requests that the HTTP proxy served.", "domain", "cost", "outcome"),
		BackendErrors: with.NewCounter(prometheus.CounterOpts{Name: "backend_errors_total", Help: "Requests that the HTTP proxy answered with 502."}),
		ruleReloads:   counters("rule_reloads_total", "Attempts to load changed rules.", "result"),
		Unmatched:     counters("unmatched_requests_total", "Requests in which no descriptor met any rule.", "domain"),
		rulesStale:    with.NewGauge(prometheus.GaugeOpts{Name: "rules_stale", Help: "1 if the last reload failed, so that older rules are in force."}),
	}
	// rate() misses the first event of a series that does not start at 0, and these are rare ones that alerts watch.
	for _, reason := range []string{"max_clients", "buffered_replies", "panic"} {
		m.ClientsClosed.WithLabelValues(reason)
	}
	for _, result := range []string{"ok", "error"} {
		m.ruleReloads.WithLabelValues(result)
	}
	return m
}

// Handler serves Prometheus's formats.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// CountReload counts an attempt to load changed rules.
func (m *Metrics) CountReload(ok bool) {
	result, stale := "error", 1.0
	if ok {
		result, stale = "ok", 0
	}
	m.rulesStale.Set(stale)
	m.ruleReloads.WithLabelValues(result).Inc()
}

// Count reads a counter.
func Count(counter prometheus.Counter) int64 {
	var metric dto.Metric
	_ = counter.Write(&metric) // fails only for a type of metric that does not exist
	return int64(metric.GetCounter().GetValue())
}

// Registerer takes metrics whose names are another program's, and have no prefix of ours.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }
