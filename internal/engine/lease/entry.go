package lease

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// An entry is what is known of one key, for one user and limit. Its times count from the Table's epoch.
type entry struct {
	userLimit userLimit

	window        time.Duration // when the current interval began
	calls, demand [2]int64      // in this interval, and in the one before

	tokens  int64 // charged to the store, and not yet spent
	expires time.Duration

	seen        cell.Result // the store's last answer
	seenAt      time.Duration
	deniedUntil time.Duration // until then, deny a cost of deniedCost or more
	deniedCost  int64

	refill chan struct{} // closed when the block that was asked for is here
}

// count adds a call to the key's recent demand.
func (e *entry) count(cost int64, now, interval time.Duration) {
	if age := now - e.window; age >= 2*interval {
		e.window, e.calls, e.demand = now, [2]int64{}, [2]int64{}
	} else if age >= interval {
		e.window, e.calls, e.demand = e.window+interval, [2]int64{1: e.calls[0]}, [2]int64{1: e.demand[0]}
	}
	e.calls[0]++
	e.demand[0] = min(e.demand[0]+cost, cell.MaxCount)
}

// blockSize is how many tokens to ask the store for on top of a charge, for later calls:
// nothing for a cold key, and otherwise enough for a whole number of such charges.
func (e *entry) blockSize(c *cell.Charge) int64 {
	if e.calls[0]+e.calls[1] < hotCalls {
		return 0
	}
	size := min(max(e.demand[0], e.demand[1])/demandShare, c.Burst/capacityShare)
	return size - size%c.Cost
}

// spend allows a charge from the tokens in hand, if it can.
func (e *entry) spend(ch *cell.Charge, now time.Duration, res *cell.Result) bool {
	if now >= e.expires {
		e.tokens = 0
	}
	if e.tokens < ch.Cost {
		return false
	}
	e.tokens -= ch.Cost
	*res = e.estimate(ch, now)
	res.Allowed = true
	return true
}

// deny repeats a recent denial, if that covers the charge.
func (e *entry) deny(ch *cell.Charge, now time.Duration, res *cell.Result) bool {
	if now >= e.deniedUntil || ch.Cost < e.deniedCost {
		return false
	}
	*res = e.estimate(ch, now)
	res.Remaining = min(res.Remaining, e.deniedCost-1)
	res.RetryAfter = max(e.deniedUntil-now, e.retryAfter(ch)-(now-e.seenAt))
	return true
}

// estimate is the key's state as last seen, had the tokens in hand not been taken.
func (e *entry) estimate(ch *cell.Charge, now time.Duration) cell.Result {
	debt := max(0, int64(e.seen.ResetAfter-(now-e.seenAt))-e.tokens*ch.Interval)
	return cell.Result{
		Limit:      ch.Burst,
		Remaining:  max(0, ch.Tolerance()-debt) / ch.Interval,
		ResetAfter: time.Duration(debt),
	}
}

// retryAfter is how long after seenAt the store has room for the charge.
func (e *entry) retryAfter(ch *cell.Charge) time.Duration {
	return e.seen.ResetAfter - time.Duration(ch.Tolerance()-ch.Cost*ch.Interval)
}

// update takes in the store's answer to c, which was asked no earlier than asked.
func (e *entry) update(c *engine.Call, asked, interval time.Duration) {
	charge, res := c.GCRA(0), c.Result()
	e.seen, e.seenAt = res, asked
	// A block that came short has emptied the bucket, and that is as good as a denial.
	emptied := res.Extra < charge.Extra && res.Remaining < charge.Cost
	if !res.Allowed || emptied {
		e.deniedUntil = asked + min(max(e.retryAfter(charge), interval/minDenialShare), interval)
		e.deniedCost = charge.Cost
	}
	if res.Extra > 0 {
		e.tokens, e.expires = res.Extra, asked+interval
		res = e.estimate(charge, asked)
		res.Allowed = true
		res.SetVerdict(&c.Charges[0].Verdict)
	}
}
