// Package gcra limits rates, in one process or across many.
//
// A [Limiter] applies a [Limit] to keys in a [Store]. [NewMemory] is the store
// for one process, and [Observe] shows a store's calls to logs and metrics. A denial
// is a [Result], not an error.
//
// [Per] makes the usual limit, by the generic cell rate algorithm: a token bucket
// that refills smoothly, and keeps one timestamp per key. [Fixed], [Sliding],
// [Counters], [Log] and [Calendar] make limits that count in windows.
//
// The packages under this one add the rest, and a program compiles only those that it imports:
//
//   - [github.com/cellproxy/cellproxy/gcra/redisstore] shares limits between processes, and with cellproxy.
//   - [github.com/cellproxy/cellproxy/gcra/outage] answers while Redis is down.
//   - [github.com/cellproxy/cellproxy/gcra/lease] keeps hot keys away from Redis.
//   - [github.com/cellproxy/cellproxy/gcra/permit] caps how many things run at once.
//   - [github.com/cellproxy/cellproxy/gcra/rules] takes limits from YAML files.
//   - [github.com/cellproxy/cellproxy/gcra/httplimit] limits an HTTP server, or paces a client.
//   - [github.com/cellproxy/cellproxy/gcra/grpclimit] limits a gRPC server.
package gcra

import (
	"fmt"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
)

// ErrInvalid is wrapped by the errors for a Limit or Request that cannot be used.
var ErrInvalid = gocall.ErrInvalid

// A Limit says how much a key may spend, and how that is counted. The zero Limit is invalid.
type Limit struct {
	count  int64
	period time.Duration
	cell   cell.Limit
	valid  bool

	algorithm *algorithm.Algorithm // nil for GCRA
	periods   *periods             // for a calendar
}

// Per returns a limit of count per period, which allows a burst of count. The rate may be
// at most one a nanosecond. The period, and the time to regain a burst, may be at most 200 years.
func Per(count int64, period time.Duration) Limit {
	l := Limit{count: count, period: period}
	if count > 0 {
		l.cell.Interval = int64(period) / count
	}
	return l.WithBurst(count)
}

// WithBurst returns l with room for burst units at once. That is the whole
// capacity: 1 allows no bursting, and 0 denies every positive cost. It is only
// for a limit from Per.
func (l Limit) WithBurst(burst int64) Limit {
	l.cell.Burst = burst
	l.valid = l.problem() == ""
	return l
}

// Count is the count that the limit was made with.
func (l Limit) Count() int64 { return l.count }

// Period is the period that the limit was made with. For a calendar, it is the
// length of the current one.
func (l Limit) Period() time.Duration {
	if l.isCalendar() && l.valid {
		return l.periods.current()
	}
	return l.period
}

// Burst is the whole capacity.
func (l Limit) Burst() int64 { return l.cell.Burst }

// Interval is the time in which one unit is regained, rounded down to a nanosecond.
// It is 0 for a limit that counts in windows.
func (l Limit) Interval() time.Duration { return time.Duration(l.cell.Interval) }

// String describes the limit, as in "30 per 1m0s, burst 16" or "30 per 1m0s, sliding".
func (l Limit) String() string {
	switch {
	case l.isCalendar():
		return fmt.Sprintf("%d per %v, calendar", l.count, l.periods)
	case !l.isGCRA():
		return fmt.Sprintf("%d per %v, %s", l.count, l.period, l.algorithm.Name)
	}
	return fmt.Sprintf("%d per %v, burst %d", l.count, l.period, l.cell.Burst)
}

// Validate returns an error that wraps ErrInvalid if stores would refuse l.
func (l Limit) Validate() error {
	if l.valid {
		return nil
	}
	return fmt.Errorf("%w: limit of %v: %s", ErrInvalid, l, l.problem())
}

// validateGCRA is Validate where only a limit from Per will do.
func (l Limit) validateGCRA() error {
	if l.valid && !l.isGCRA() {
		return fmt.Errorf("%w: limit of %v: Decide and Store.Take are only for limits from Per: use a Limiter", ErrInvalid, l)
	}
	return l.Validate()
}

func (l Limit) problem() string {
	switch {
	case l.periods != nil && !l.isCalendar():
		return "Since works only on a limit from Calendar"
	case !l.isGCRA():
		return l.windowProblem()
	case l.count <= 0 || l.period <= 0:
		return "the count and the period must be positive"
	case l.cell.Interval == 0:
		return "the rate must be at most one per nanosecond"
	case l.cell.Burst < 0:
		return "the burst must not be negative"
	case l.count >= cell.MaxCount || l.cell.Burst > cell.MaxCount:
		return "the count must be below 2^53, and the burst at most that"
	case l.period > cell.MaxSpan || !cell.Fits(l.cell.Interval, l.cell.Burst):
		return "the period, and the time to regain the whole burst, must be at most 200 years"
	}
	return ""
}
