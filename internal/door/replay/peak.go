package replay

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"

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
//
// That is as much work again as the real decision, so it has a goroutine of its own.
type peakMeter struct {
	batch   []demand
	batches chan []demand
	spare   chan []demand // those that the goroutine has done with
	running sync.WaitGroup

	// These are the goroutine's until finish returns.
	ledger *ledger
	call   engine.Call
	byRule map[engine.Rule]*ruleUse
	err    error
}

// A demand is what one request asked of one limit.
type demand struct {
	key   string
	limit algorithm.Limit
	cost  int64
	rule  engine.Rule
	exchange
}

// A ruleUse is what a rule's keys have asked of it.
type ruleUse struct {
	keys     keySample
	capped   bool
	overTime timeline // only for a limit with a cost
}

// startPeakMeter returns a meter that must be finished.
func startPeakMeter() *peakMeter {
	const batches = 4
	m := &peakMeter{
		batches: make(chan []demand, batches), spare: make(chan []demand, batches),
		ledger: newLedger(), byRule: map[engine.Rule]*ruleUse{},
	}
	for range batches - 1 {
		m.spare <- nil
	}
	m.ledger.settled = m.record
	m.running.Go(func() {
		for batch := range m.batches {
			for i := 0; i < len(batch) && m.err == nil; i++ {
				m.err = m.charge(&batch[i])
			}
			m.spare <- batch[:0]
		}
	})
	return m
}

// add keeps neither argument.
func (m *peakMeter) add(charge *engine.Charge, x *exchange) {
	const batchLength = 1024
	m.batch = append(m.batch, demand{charge.Key, charge.Limit, charge.Cost, charge.Origin.Rule, x.clone()})
	if len(m.batch) == batchLength {
		m.batches <- m.batch
		m.batch = <-m.spare
	}
}

// finish waits until every demand has been counted and settled.
func (m *peakMeter) finish() error {
	m.batches <- m.batch
	close(m.batches)
	m.running.Wait()
	return cmp.Or(m.err, m.ledger.settleUntil(math.MaxInt64))
}

func (m *peakMeter) useOf(rule engine.Rule) *ruleUse {
	use := m.byRule[rule]
	if use == nil {
		use = new(ruleUse)
		m.byRule[rule] = use
	}
	return use
}

// charge charges the twin as the real limit was asked to be charged.
func (m *peakMeter) charge(d *demand) error {
	keys, hash := &m.useOf(d.rule).keys, hashOf(d.key)
	if !keys.covers(hash) {
		return nil
	}
	twin := d.limit
	twin.Capacity = boundless
	switch twin.Algorithm {
	case algorithm.Closed:
		keys.add(hash, 0)
		return nil
	case cell.Algorithm: // it has a rate, and counts no period
		twin.Algorithm, twin.Interval = counters.Algorithm, 0
	case log.Algorithm:
		twin.Capacity = longestLog
	}
	m.call.Reset()
	m.call.Add(d.key, twin, d.cost).Origin.Rule = d.rule
	if err := m.ledger.decide(&m.call, &d.exchange); err != nil {
		return err
	}
	m.record(&m.call.Charges[0], d.start)
	return nil
}

// record takes a twin's charge that has its verdict.
func (m *peakMeter) record(twin *engine.Charge, now int64) {
	use, used := m.useOf(twin.Origin.Rule), twin.Limit.Capacity-twin.Verdict.Remaining
	if twin.Verdict.Denied {
		use.capped, used = true, twin.Limit.Capacity
	}
	use.keys.add(hashOf(twin.Key), used)
	if rules.CostOf(twin) != nil {
		step := use.overTime.stepAt(now)
		step.highest = max(step.highest, used)
	}
}

// A Peak has the peak uses that half, 90%, 99% and all of a rule's keys stayed within.
type Peak struct {
	Median  int64 `json:"median"`
	P90     int64 `json:"p90"`
	P99     int64 `json:"p99"`
	Highest int64 `json:"highest"`
	// AtLeast says that some key may have asked for more than Highest: more than the algorithm
	// can count, or outside the sample, which easily misses the few busiest.
	AtLeast bool `json:"at_least,omitempty"`

	// sorted has a peak for each key of the sample, which stands for weight keys.
	sorted   []int64
	weight   int64
	overTime timeline
}

// peak returns nil if no key was seen.
func (u *ruleUse) peak() *Peak {
	sorted := slices.Sorted(maps.Values(u.keys.peaks))
	if len(sorted) == 0 {
		return nil
	}
	percentile := func(p int) int64 { return sorted[(len(sorted)*p+99)/100-1] }
	return &Peak{
		Median: percentile(50), P90: percentile(90), P99: percentile(99), Highest: percentile(100),
		AtLeast: u.capped || u.keys.estimated(), sorted: sorted, weight: u.keys.weight(), overTime: u.overTime,
	}
}
