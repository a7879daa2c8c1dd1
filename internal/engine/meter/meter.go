// Package meter is the engine's outermost step. It counts every call once, and keeps
// the most denied keys.
package meter

import (
	"errors"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/top"
	"github.com/cellproxy/cellproxy/internal/metrics"

	"github.com/prometheus/client_golang/prometheus"
)

var sources = [...]string{engine.None: "none", engine.Redis: "redis", engine.Memory: "memory", engine.Fallback: "fallback", engine.Lease: "lease"}

type outcome uint8

const (
	allowed outcome = iota
	denied
	failed
)

var outcomes = [...]string{allowed: "allowed", denied: "denied", failed: "error"}

// counters are one command's, found once and not for each call.
type counters [len(sources)][len(outcomes)]prometheus.Counter

type meter struct {
	next     engine.Store
	metrics  *metrics.Metrics
	commands []counters
	denials  *top.Tracker
	started  time.Time
}

// Wrap counts the calls that next decides. It also takes calls with no charges,
// which it keeps from next. commands names each value of Call.Command, and has ""
// for those whose calls have an Admin.
func Wrap(next engine.Store, m *metrics.Metrics, commands []string) engine.Store {
	w := &meter{next: next, metrics: m, commands: make([]counters, len(commands)), denials: top.New(), started: time.Now()}
	for c, command := range commands {
		if command == "" {
			continue
		}
		for s, source := range sources {
			for o, outcome := range outcomes {
				w.commands[c][s][o] = m.Decisions.WithLabelValues(command, outcome, source)
			}
		}
	}
	return w
}

func (m *meter) Decide(r *engine.Request) {
	all := r.Calls
	r.Calls = withCharges(all)
	var took time.Duration
	if len(r.Calls) > 0 {
		m.next.Decide(r)
		took = time.Since(r.Since)
	}
	if slices.ContainsFunc(r.Calls, isCounted) {
		m.metrics.Latency.Observe(took.Seconds())
	}
	r.Calls = all

	// Denials are recorded together, but before any later call that asks for them.
	recorded, unrecorded := 0, false
	for i, c := range all {
		if isCounted(c) {
			m.count(c)
			unrecorded = unrecorded || hasDenial(c)
		}
		if unrecorded && (i == len(all)-1 || c.AsksForTop()) {
			m.denials.Record(&r.Identity, all[recorded:i+1], r.Since.Add(took))
			recorded, unrecorded = i+1, false
		}
		if c.AsksForTop() {
			m.answerTop(&r.Identity, c.Admin.Top)
		}
	}
}

func isCounted(c *engine.Call) bool { return c.Admin == nil }

// hasDenial looks at shadow limits too.
func hasDenial(c *engine.Call) bool {
	for i := range c.Charges {
		if c.Charges[i].Verdict.Denied {
			return true
		}
	}
	return false
}

// withCharges allocates only if some calls have charges and others have none.
func withCharges(calls []*engine.Call) []*engine.Call {
	var kept []*engine.Call
	for i, c := range calls {
		switch {
		case len(c.Charges) == 0 && kept == nil:
			kept = calls[:i:i]
		case len(c.Charges) > 0 && kept != nil:
			kept = append(kept, c)
		}
	}
	if kept == nil {
		return calls
	}
	return kept
}

func (m *meter) count(c *engine.Call) {
	counters := &m.commands[c.Command][c.Source]
	switch {
	case c.Err != nil && errors.Is(c.Err, engine.ErrDeclined): // it will be here again
	case c.Err != nil:
		counters[failed].Inc()
	case c.Allowed():
		counters[allowed].Inc()
		m.countRules(c)
	default:
		counters[denied].Inc()
		m.countRules(c)
	}
}

// countRules counts each rule's own verdict. A rule that had room is "allowed"
// even if another denied the call. A peek decides nothing.
func (m *meter) countRules(c *engine.Call) {
	if c.Peek {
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
	}
}
