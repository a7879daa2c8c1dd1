package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

// An atomicTime is a time that any goroutine may read and set. Its zero value is long ago.
type atomicTime struct{ sinceEpoch atomic.Int64 }

var epoch = time.Now().Add(-24 * time.Hour)

func (a *atomicTime) set(t time.Time)        { a.sinceEpoch.Store(int64(t.Sub(epoch))) }
func (a *atomicTime) setNow()                { a.sinceEpoch.Store(int64(time.Since(epoch))) }
func (a *atomicTime) after(t time.Time) bool { return a.sinceEpoch.Load() > int64(t.Sub(epoch)) }

// claim reports to one caller that the time has come, and puts it off by pause.
func (a *atomicTime) claim(now time.Time, pause time.Duration) bool {
	due, at := a.sinceEpoch.Load(), now.Sub(epoch)
	return int64(at) >= due && a.sinceEpoch.CompareAndSwap(due, int64(at+pause))
}

// minRTTPeriod is long, so that a busy Redis is not taken for a far one. That
// would send it smaller batches, and make it busier still.
const minRTTPeriod = time.Minute

// A minRTT is the shortest recent round trip to a node.
type minRTT struct {
	shortest atomic.Int64 // of this period and the last, in nanoseconds; 0 before any

	mu         sync.Mutex
	thisPeriod time.Duration
	since      time.Time
}

func (m *minRTT) get() time.Duration { return time.Duration(m.shortest.Load()) }

func (m *minRTT) observe(sent, answered time.Time) {
	took := answered.Sub(sent)
	m.mu.Lock()
	defer m.mu.Unlock()
	if answered.Sub(m.since) > minRTTPeriod {
		m.shortest.Store(int64(m.thisPeriod))
		m.thisPeriod, m.since = took, answered
	}
	m.thisPeriod = min(m.thisPeriod, took)
	if known := m.get(); known == 0 || took < known {
		m.shortest.Store(int64(took))
	}
}
