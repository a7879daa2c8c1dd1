// Package cell is the generic cell rate algorithm, in whole nanoseconds.
//
// A key's only state is its theoretical arrival time. Its debt is how far that
// lies in the future. Each unit of cost adds one interval of debt, and a call
// is allowed if the debt then stays within the tolerance.
package cell

import (
	"errors"
	"math"
	"math/bits"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

const (
	// MaxSpan bounds periods and tolerances: 200 years of 365 days.
	MaxSpan = algorithm.MaxSpan * time.Millisecond
	// MaxCount is the first count that Lua cannot tell from the next.
	MaxCount = algorithm.MaxInteger + 1
	// Never is the RetryAfter of a cost that is over the burst.
	Never = time.Duration(math.MaxInt64)
	// ResetCost is a refund that clears any debt.
	ResetCost = math.MinInt64
)

// Errors for a key that holds something else. It is never overwritten.
var (
	ErrNotArrival = errors.New("the key's value is not an arrival time (an integer from 0 to 2^63-1): use another key, or delete this one")
	ErrWrongType  = errors.New("WRONGTYPE Operation against a key holding the wrong kind of value") //nolint:staticcheck // Redis's words
)

// A Limit has a positive Interval, and an Interval × Burst of at most MaxSpan.
type Limit struct {
	Interval int64 // nanoseconds per unit of cost
	Burst    int64 // the whole capacity
}

// Tolerance is the most debt that the limit allows.
func (l Limit) Tolerance() int64 { return l.Interval * l.Burst }

// Fits reports whether burst units of a positive interval are within MaxSpan.
func Fits(interval, burst int64) bool {
	overflow, span := bits.Mul64(uint64(interval), uint64(max(burst, 0)))
	return overflow == 0 && span <= uint64(MaxSpan)
}

// A Charge is what a call asks of one key.
type Charge struct {
	Limit
	Cost int64 // negative for a refund
	// MaxWait allows a call that would fit within this many nanoseconds. With
	// the tolerance it is at most MaxSpan.
	MaxWait int64
	// Extra is taken on top of an allowed, positive Cost, as far as it fits.
	Extra int64
	// Peek answers as the call would, and leaves the arrival time alone.
	Peek bool
}

// A Result has the fields of gcra.Result, where they are described.
type Result struct {
	Allowed    bool
	Limit      int64
	Remaining  int64
	RetryAfter time.Duration
	ResetAfter time.Duration
	Delay      time.Duration
	Extra      int64
	Index      int
}

// Increment is the debt that Cost adds, for a Cost of at most Burst. A refund
// saturates, at more than any debt.
func (c *Charge) Increment() int64 {
	if c.Cost < 0 && c.Cost < -math.MaxInt64/c.Interval {
		return -math.MaxInt64
	}
	return c.Interval * c.Cost
}

// Writes reports whether the charge changes the key when it is allowed.
func (c *Charge) Writes() bool { return !c.Peek && c.Cost != 0 && c.Cost <= c.Burst }

// Decide sets res, and returns the arrival time afterwards. Times are Unix
// nanoseconds, and an absent key has arrival time 0. One that is not after now
// need not be kept.
func (c *Charge) Decide(arrival, now int64, res *Result) (next int64) {
	tolerance := c.Tolerance()
	debt := max(0, arrival-now)
	*res = Result{Limit: c.Burst, RetryAfter: Never}
	next = arrival
	if c.Cost <= c.Burst {
		// In this order nothing overflows: a positive increment is at most the
		// tolerance, and a refund is at most the debt.
		increment := max(c.Increment(), -debt)
		over := debt - (tolerance - increment)
		if increment < 0 {
			over = debt + increment - tolerance
		}
		if over > c.MaxWait {
			res.RetryAfter = time.Duration(over - c.MaxWait)
		} else {
			res.Allowed, res.RetryAfter, res.Delay = true, 0, time.Duration(max(0, over))
			debt += increment
			if c.Extra > 0 && c.Cost > 0 && over < 0 {
				res.Extra = min(c.Extra, -over/c.Interval)
				debt += res.Extra * c.Interval
			}
			if c.Writes() {
				next = now + debt
			}
		}
	}
	res.Remaining = max(0, tolerance-debt) / c.Interval
	res.ResetAfter = time.Duration(debt)
	return next
}

// Binds reports whether r is the tighter of two results: the longer wait, or
// else the fewer remaining.
func (r Result) Binds(other Result) bool {
	if r.RetryAfter != other.RetryAfter {
		return r.RetryAfter > other.RetryAfter
	}
	return r.Remaining < other.Remaining
}
