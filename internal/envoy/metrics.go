package envoy

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cellproxy/cellproxy/internal/door/gateway"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Metrics have the names that the service gives to Prometheus. They count hits,
// and not requests. It is a gateway.Observer.
type Metrics struct {
	settings                               *Settings
	total, within, near, over, shadow      *prometheus.CounterVec
	errors                                 *prometheus.CounterVec
	requests, shadowed, loads, failedLoads prometheus.Counter
	responseTime                           prometheus.Observer

	// byRule is bounded as the rules' labels are.
	byRule sync.Map // of ruleLabels to *ruleCounters
}

type ruleLabels struct{ domain, rule string }

type ruleCounters struct{ total, within, near, over, shadow prometheus.Counter }

// NewMetrics registers them all.
func NewMetrics(registerer prometheus.Registerer, settings *Settings) *Metrics {
	with := promauto.With(prometheus.WrapRegistererWithPrefix("ratelimit_service_", registerer))
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	hits := func(name, help string) *prometheus.CounterVec {
		return counters("rate_limit_"+name, help, "domain", "key1", "key2")
	}
	const method = "ShouldRateLimit"
	return &Metrics{
		settings: settings,
		total:    hits("total_hits", "Hits on a rule."), within: hits("within_limit", "Hits that had room."),
		near: hits("near_limit", "Hits that had room, past NEAR_LIMIT_RATIO of the limit."), over: hits("over_limit", "Hits that had no room."),
		shadow:      hits("shadow_mode", "Hits that had no room, and that shadow_mode let through."),
		errors:      counters("should_rate_limit_error", "Calls that failed.", "err_type"),
		requests:    counters("total_requests", "gRPC calls.", "grpc_method").WithLabelValues(method),
		shadowed:    counters("global_shadow_mode", "Denials that SHADOW_MODE let through.").WithLabelValues(),
		loads:       counters("config_load_success", "Loads of the rules that worked.").WithLabelValues(),
		failedLoads: counters("config_load_error", "Loads of the rules that failed.").WithLabelValues(),
		responseTime: with.NewHistogramVec(prometheus.HistogramOpts{Name: "response_time_seconds", Help: "Time to answer a gRPC call."},
			[]string{"grpc_method"}).WithLabelValues(method),
	}
}

// CountLoad counts an attempt to load the rules.
func (m *Metrics) CountLoad(ok bool) {
	if ok {
		m.loads.Inc()
	} else {
		m.failedLoads.Inc()
	}
}

// ServedGRPC implements gateway.Observer.
func (m *Metrics) ServedGRPC(took time.Duration) {
	m.requests.Inc()
	if m.settings.milliseconds {
		took *= 1000
	}
	m.responseTime.Observe(took.Seconds())
}

// Decided implements gateway.Observer.
func (m *Metrics) Decided(c *engine.Call, shadowed bool) {
	if _, bad := errors.AsType[gateway.BadRequest](c.Err); bad {
		m.errors.WithLabelValues("service_error").Inc()
		return
	}
	if c.Err != nil {
		m.errors.WithLabelValues("redis_error").Inc()
		return
	}
	if shadowed {
		m.shadowed.Inc()
	}
	for i := range c.Charges {
		m.count(&c.Charges[i])
	}
}

func (m *Metrics) count(charge *engine.Charge) {
	counters, hits := m.countersOf(charge.Origin), float64(charge.Cost)
	counters.total.Add(hits)
	if charge.Verdict.Denied {
		counters.over.Add(hits)
		if charge.Shadow {
			counters.shadow.Add(hits)
		}
		return
	}
	counters.within.Add(hits)
	used := charge.Limit.Capacity - charge.Verdict.Remaining
	threshold := int64(float32(charge.Limit.Capacity) * m.settings.nearLimitRatio)
	counters.near.Add(float64(max(0, min(charge.Cost, used-threshold))))
}

func (m *Metrics) countersOf(origin engine.Origin) *ruleCounters {
	var key ruleLabels
	key.domain, key.rule = origin.Rule.Labels(origin.Detail)
	if found, ok := m.byRule.Load(key); ok {
		return found.(*ruleCounters)
	}
	name := key.rule
	if rule, ok := origin.Rule.(*rules.Rule); ok && name == rule.Label {
		name = rule.WholeLabel()
	}
	labels := statLabels(key.domain + "." + name)
	counters := &ruleCounters{
		m.total.WithLabelValues(labels...), m.within.WithLabelValues(labels...), m.near.WithLabelValues(labels...),
		m.over.WithLabelValues(labels...), m.shadow.WithLabelValues(labels...),
	}
	m.byRule.Store(key, counters)
	return counters
}

var (
	ipv4       = regexp.MustCompile(`\d{1,3}(\.\d{1,3}){3}`)
	separators = strings.NewReplacer(":", "_", "|", "_")
)

// statLabels gives domain, key1 and key2. The service cuts them out of a statsd
// name at its dots, after it has hidden those in addresses.
func statLabels(name string) []string {
	name = ipv4.ReplaceAllStringFunc(separators.Replace(name), func(address string) string { return strings.ReplaceAll(address, ".", "_") })
	return append(strings.Split(name, "."), "")[:3]
}
