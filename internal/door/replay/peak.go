package replay

import (
	"maps"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/counters"
	"github.com/cellproxy/cellproxy/internal/algorithm/log"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

const (
	// boundless is a capacity that no real traffic can use up.
	boundless = 1 << 50
	// longestLog is the highest limit that the log algorithm takes. It keeps an entry for each request.
	longestLog = 100_000
)

// A peakMeter finds how much of a limit a key asks for, denied requests included. A
// real limit cannot tell, since it stops counting when it is full. So the meter charges
// a twin of the limit that has room for everything.
type peakMeter struct {
	ledger *ledger
	call   engine.Call
	// tallyOf returns the tally of a charge's rule.
	tallyOf func(*engine.Charge) *ruleTally
}

func newPeakMeter(tallyOf func(*engine.Charge) *ruleTally) *peakMeter {
	m := &peakMeter{ledger: newLedger(), tallyOf: tallyOf}
	m.ledger.settled = m.record
	return m
}

// add charges the twin as the real limit was asked to be charged.
func (m *peakMeter) add(charge *engine.Charge, x *exchange) error {
	twin := charge.Limit
	twin.Capacity = boundless
	switch twin.Algorithm {
	case algorithm.Closed:
		m.tallyOf(charge).keys.add(hashOf(charge.Key), 0)
		return nil
	case cell.Algorithm: // it has a rate, and counts no period
		twin.Algorithm, twin.Interval = counters.Algorithm, 0
	case log.Algorithm:
		twin.Capacity = longestLog
	}
	m.call.Reset()
	m.call.Add(charge.Key, twin, charge.Cost).Origin = charge.Origin
	if err := m.ledger.decide(&m.call, x); err != nil {
		return err
	}
	m.record(&m.call.Charges[0], x.start)
	return nil
}

// record takes a twin's charge that has its verdict.
func (m *peakMeter) record(twin *engine.Charge, now int64) {
	tally, use := m.tallyOf(twin), twin.Limit.Capacity-twin.Verdict.Remaining
	if twin.Verdict.Denied {
		tally.peakCapped, use = true, twin.Limit.Capacity
	}
	tally.keys.add(hashOf(twin.Key), use)
	if rules.CostOf(twin) != nil {
		step := tally.use.stepAt(now)
		step.highest = max(step.highest, use)
	}
}

// A Peak has the peak uses that half, 90%, 99% and all of a rule's keys stayed within.
type Peak struct {
	Median  int64 `json:"median"`
	P90     int64 `json:"p90"`
	P99     int64 `json:"p99"`
	Highest int64 `json:"highest"`
	// Capped says that some key asked for more than Highest, which is the most that the algorithm can count.
	Capped bool `json:"capped,omitempty"`

	// sorted has a peak for each key of the sample, which stands for weight keys.
	sorted   []int64
	weight   int64
	overTime timeline
}

// peak returns nil if no key was seen.
func (t *ruleTally) peak() *Peak {
	sorted := slices.Sorted(maps.Values(t.keys.peaks))
	if len(sorted) == 0 {
		return nil
	}
	percentile := func(p int) int64 { return sorted[(len(sorted)*p+99)/100-1] }
	return &Peak{
		Median: percentile(50), P90: percentile(90), P99: percentile(99), Highest: percentile(100),
		Capped: t.peakCapped, sorted: sorted, weight: t.keys.weight(), overTime: t.use,
	}
}
