package gcra

import (
	"fmt"
	"math"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
)

// Never is the RetryAfter of a cost that no wait can make fit, because it is
// over the burst. It is the longest Duration.
const Never = cell.Never

// A Result is a decision, and the state of the key after it.
type Result struct {
	Allowed bool
	// Limit is the whole capacity.
	Limit int64
	// Remaining is the largest cost that would be allowed now.
	Remaining int64
	// RetryAfter is 0 if Allowed. Otherwise it is the time until the same
	// request would be, or Never.
	RetryAfter time.Duration
	// ResetAfter is the time until the whole capacity is free again.
	ResetAfter time.Duration
	// Delay is how long a caller that was allowed under Request.MaxWait must
	// wait before it goes ahead.
	Delay time.Duration
	// Extra is how much of Request.Extra was taken.
	Extra int64
	// Index says which of several limits the other fields describe: the one
	// with the longest wait, or else with the fewest remaining. It counts from 0.
	Index int
}

// Decide is the algorithm of Per, as a pure function. It takes a key's
// theoretical arrival time, or 0 for a new key, and returns the one to keep.
// Both, and now, are Unix nanoseconds. An arrival time that is not after now
// is the same as none.
//
// A cost of 0 only looks. A negative cost is a refund, which stops at a full
// bucket. As in redis-cell, one that would leave the key overdrawn is denied. The
// error wraps ErrInvalid.
func Decide(limit Limit, cost, arrival, now int64) (res Result, next int64, err error) {
	if err := limit.validateGCRA(); err != nil {
		return Result{}, arrival, err
	}
	if arrival < 0 || now < 0 || now > math.MaxInt64-limit.cell.Tolerance() {
		return Result{}, arrival, fmt.Errorf("%w: times must be from 1970 on, and the limit must refill before 2262", ErrInvalid)
	}
	charge := cell.Charge{Limit: limit.cell, Cost: cost}
	next = charge.Decide(arrival, now, (*cell.Result)(&res))
	return res, next, nil
}
