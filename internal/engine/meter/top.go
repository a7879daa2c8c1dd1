package meter

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/top"
	"github.com/cellproxy/cellproxy/internal/metrics"
)

// Top reports the keys and the rules that have lately denied a caller most, up to most of each.
func (m *Meter) Top(id engine.Identity, most int) top.Report {
	now := time.Now()
	return top.Report{Keys: m.denials.Keys(&id, most, now), Rules: m.denials.Rules(&id, most, now), Totals: m.totals(now)}
}

// totals reads the metrics, so that an allowed call has nothing more to count.
func (m *Meter) totals(now time.Time) top.Totals {
	var byOutcome [len(outcomes)]int64
	var bySource [len(sources)]int64
	for _, counters := range m.byLabel {
		for s := range sources {
			for o := range outcomes {
				count := metrics.Count(counters[s][o])
				byOutcome[o] += count
				bySource[s] += count
			}
		}
	}
	return top.Totals{
		Uptime:  now.Sub(m.started),
		Allowed: byOutcome[allowed], Denied: byOutcome[denied], Failed: byOutcome[failed], Fallback: bySource[engine.Fallback],
	}
}
