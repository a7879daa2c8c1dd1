package replay

import (
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/counters"
	"github.com/cellproxy/cellproxy/internal/algorithm/log"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

const (
	// boundless is a capacity that no log can use up.
	boundless = 1 << 50
	// longestLog is the highest limit that the log algorithm takes. It keeps an entry for each request.
	longestLog = 100_000
)

// A peakMeter finds how much of a limit a key asks for, denied requests included. A
// real limit cannot tell, since it stops counting when it is full. So the meter charges
// a twin of the limit that has room for everything.
type peakMeter struct {
	space *keyspace.Stepped
	call  engine.Call
}

// use counts a request, and returns the key's requests in the limit's current period.
func (m *peakMeter) use(charge *engine.Charge, now int64) int64 {
	twin := charge.Limit
	twin.Capacity = boundless
	switch twin.Algorithm {
	case algorithm.Closed:
		return 0
	case cell.Algorithm: // it has a rate, and counts no period
		twin.Algorithm = counters.Algorithm
	case log.Algorithm:
		twin.Capacity = longestLog
	}
	m.space.AdvanceTo(now)
	m.call.Reset()
	verdict := &m.call.Add(charge.Key, twin, 1).Verdict
	memory.Decide(m.space.Space, &m.call) // it cannot fail where the real charge did not
	return twin.Capacity - verdict.Remaining
}
