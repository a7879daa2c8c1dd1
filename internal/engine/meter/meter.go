// Package meter is the engine's last step. It counts every call once, and keeps
// the most denied keys.
package meter

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/top"
	"github.com/cellproxy/cellproxy/internal/metrics"

	"github.com/prometheus/client_golang/prometheus"
)

var sources = [...]string{
	engine.None: "none", engine.Redis: "redis", engine.Memory: "memory", engine.Fallback: "fallback", engine.Lease: "lease", engine.Ban: "ban",
}

type outcome uint8

const (
	allowed outcome = iota
	denied
	failed
)

var outcomes = [...]string{allowed: "allowed", denied: "denied", failed: "error"}

// counters are one kind of call's, found once and not for each call.
type counters [len(sources)][len(outcomes)]prometheus.Counter

// A Meter is safe for concurrent use.
type Meter struct {
	metrics *metrics.Metrics
	byLabel map[string]*counters
	denials *top.Tracker
	started time.Time
}

// New returns a Meter for calls that have one of the labels.
func New(m *metrics.Metrics, labels []string) *Meter {
	byLabel := map[string]*counters{}
	for _, label := range labels {
		byLabel[label] = new(counters)
		for s, source := range sources {
			for o, outcome := range outcomes {
				byLabel[label][s][o] = m.Decisions.WithLabelValues(label, outcome, source)
			}
		}
	}
	return &Meter{metrics: m, byLabel: byLabel, denials: top.New(), started: time.Now()}
}

// Count takes in calls that have been decided, or have failed. A nil Meter counts nothing.
func (m *Meter) Count(r *engine.Request) {
	if m == nil {
		return
	}
	var label string
	var counters *counters
	var reachedStore, someDenied bool
	for _, c := range r.Calls {
		if c.Admin != nil {
			continue
		}
		if c.Label != label {
			label, counters = c.Label, m.byLabel[c.Label]
		}
		m.count(c, &counters[c.Source])
		reachedStore = reachedStore || len(c.Charges) > 0
		someDenied = someDenied || hasDenial(c)
	}
	if !reachedStore {
		return
	}
	took := time.Since(r.Since)
	m.metrics.Latency.Observe(took.Seconds())
	if someDenied {
		m.denials.Record(&r.Identity, r.Calls, r.Since.Add(took))
	}
}

// hasDenial looks at shadow limits too.
func hasDenial(c *engine.Call) bool {
	for i := range c.Charges {
		if c.Charges[i].Verdict.Denied {
			return true
		}
	}
	return false
}

func (m *Meter) count(c *engine.Call, counters *[len(outcomes)]prometheus.Counter) {
	switch {
	case c.Err != nil && errors.Is(c.Err, engine.ErrDeclined): // it will be here again
	case c.Err != nil:
		counters[failed].Inc()
	case c.Allowed() || c.FollowsUp:
		counters[allowed].Inc()
		m.countRules(c)
	default:
		counters[denied].Inc()
		m.countRules(c)
	}
}

// countRules counts each rule's own verdict. A rule that had room is "allowed"
// even if another denied the call. A peek or a settlement decides nothing.
func (m *Meter) countRules(c *engine.Call) {
	if c.Peek || c.FollowsUp {
		return
	}
	if c.Unmatched != "" {
		m.metrics.Unmatched.WithLabelValues(c.Unmatched).Inc()
	}
	for i := range c.Charges {
		charge := &c.Charges[i]
		if charge.Origin.Rule == nil {
			continue
		}
		outcome := "allowed"
		if charge.Verdict.Denied && charge.Shadow {
			outcome = "shadow_denied"
		} else if charge.Verdict.Denied {
			outcome = "denied"
		}
		domain, rule := charge.Origin.Rule.Labels(charge.Origin.Detail)
		m.metrics.RuleDecisions.WithLabelValues(domain, rule, outcome).Inc()
		if isNearLimit(charge) && c.Source != engine.Fallback {
			m.metrics.NearLimit.WithLabelValues(domain, rule).Inc()
		}
	}
}

// isNearLimit reports whether a limit had room for a charge, and has under a fifth left.
func isNearLimit(charge *engine.Charge) bool {
	return !charge.Verdict.Denied && charge.Cost > 0 && 5*charge.Verdict.Remaining < charge.Limit.Capacity
}
