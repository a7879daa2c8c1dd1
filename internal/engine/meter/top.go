package meter

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/metrics"
)

// answerTop fills in what a caller has lately been denied.
func (m *meter) answerTop(id *engine.Identity, answer *engine.Top) {
	now := time.Now()
	answer.Keys = m.denials.Keys(id, answer.Most, now)
	if answer.Full {
		answer.Rules, answer.Totals = m.denials.Rules(id, answer.Most, now), m.totals(now)
	}
}

// totals reads the metrics, so that an allowed call has nothing more to count.
func (m *meter) totals(now time.Time) engine.Totals {
	var byOutcome [len(outcomes)]int64
	var bySource [len(sources)]int64
	for _, command := range m.commands {
		for s := range sources {
			for o := range outcomes {
				if counter := command[s][o]; counter != nil {
					count := metrics.Count(counter)
					byOutcome[o] += count
					bySource[s] += count
				}
			}
		}
	}
	return engine.Totals{
		Uptime:  now.Sub(m.started),
		Allowed: byOutcome[allowed], Denied: byOutcome[denied], Failed: byOutcome[failed], Fallback: bySource[engine.Fallback],
	}
}
