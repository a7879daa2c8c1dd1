package cell

import (
	_ "embed"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed gcra.lua
var lua string

// Algorithm is GCRA on the terms that all algorithms share.
var Algorithm = &algorithm.Algorithm{Name: "gcra", Decide: decide, Lua: lua, Decode: decode, Complete: complete, Assume: assume}

// The bounds of a limit that is given as a count and a period.
var (
	ErrRate = &algorithm.BoundError{
		InCommand: "count must be at most one a nanosecond for gcra: lower it, or use fixed",
		Field:     "requests_per_unit", Problem: "gcra cannot admit more than one request a nanosecond", Remedy: "lower the count, or use the fixed algorithm",
	}
	ErrTolerance = &algorithm.BoundError{
		InCommand: "BURST * period / count, plus MAXWAIT, must be at most 200 years",
		Field:     "burst", Problem: "this burst would take over 200 years to refill", Remedy: "lower burst, or raise the rate",
	}
)

func complete(l algorithm.Limit, count, burst int64) (algorithm.Limit, error) {
	l.Capacity, l.Interval = burst, l.Period*algorithm.Millisecond/count
	switch {
	case l.Interval == 0:
		return l, ErrRate
	case !Fits(l.Interval, burst):
		return l, ErrTolerance
	}
	return l, nil
}

// General returns l on the shared terms.
func (l Limit) General() algorithm.Limit {
	return algorithm.Limit{Algorithm: Algorithm, Capacity: l.Burst, Interval: l.Interval}
}

// LimitOf undoes Limit.General.
func LimitOf(l *algorithm.Limit) Limit { return Limit{Interval: l.Interval, Burst: l.Capacity} }

// SetVerdict writes the result on the shared terms.
func (r *Result) SetVerdict(v *algorithm.Verdict) {
	v.Denied, v.Remaining, v.Extra = !r.Allowed, r.Remaining, r.Extra
	v.Wait, v.Reset = algorithm.SpanOf(max(r.Delay, r.RetryAfter)), algorithm.SpanOf(r.ResetAfter)
}

// ResultOf undoes Result.SetVerdict, for a limit of the given capacity.
func ResultOf(v *algorithm.Verdict, capacity int64) Result {
	r := Result{Allowed: !v.Denied, Limit: capacity, Remaining: v.Remaining, ResetAfter: v.Reset.Duration(), Extra: v.Extra}
	if v.Denied {
		r.RetryAfter = v.Wait.Duration()
	} else {
		r.Delay = v.Wait.Duration()
	}
	return r
}

// ArrivalIn reads a key's arrival time, with the errors that the same key would
// give in Redis.
func ArrivalIn(s algorithm.State) (int64, error) {
	if s.Object == nil {
		return s.Arrival, nil
	}
	if _, isString := s.Object.Text(); isString {
		return 0, ErrNotArrival
	}
	return 0, ErrWrongType
}

// Expiry is the end of the millisecond in which a debt ends.
func Expiry(arrival int64) int64 {
	const ms = algorithm.Millisecond
	return max(arrival, (arrival+ms-1)/ms*ms) // rounding up overflows in the last millisecond of all
}

func decide(s algorithm.State, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	arrival, err := ArrivalIn(s)
	if err != nil {
		return v, change, err
	}
	var res Result
	charge := Charge{Limit: LimitOf(&l), Cost: r.Cost, MaxWait: int64(r.MaxWait), Extra: r.Extra}
	next := charge.Decide(arrival, r.UnixNano, &res)
	if debt, changed := imposedDebt(&charge, r, &res); changed {
		next = r.UnixNano + debt
		charge.Decide(next, r.UnixNano, &res)
	}
	res.SetVerdict(&v)
	change = algorithm.Change{Made: next != arrival, State: algorithm.State{Arrival: next}}
	if next > r.UnixNano {
		change.Life = algorithm.SpanOf(time.Duration(next)).RoundUp() - r.Now
	}
	return v, change, nil
}

// imposedDebt is the debt after a call that changes it whether or not that fits.
// res is the answer to the plain charge.
func imposedDebt(c *Charge, r algorithm.Request, res *Result) (debt int64, changed bool) {
	before := int64(res.ResetAfter)
	switch {
	case r.Refund > 0:
		debt = before - c.spanOf(r.Refund, before)
	case res.Allowed:
		return before, false
	case r.Force:
		// More debt than MaxSpan might not fit in an arrival time.
		debt = before + c.spanOf(r.Cost, max(0, int64(MaxSpan)-before))
	case r.Strict: // a denial that counts empties the bucket
		debt = max(before, c.Tolerance())
	default:
		return before, false
	}
	return debt, debt != before
}

// spanOf is the nanoseconds that some units of cost come to, up to most.
func (l Limit) spanOf(units, most int64) int64 {
	if units > most/l.Interval {
		return most
	}
	return units * l.Interval
}

// assume ignores MaxWait, or an empty bucket would queue the call.
func assume(l algorithm.Limit, r algorithm.Request, allowed bool) (v algorithm.Verdict) {
	var res Result
	charge, debt := Charge{Limit: LimitOf(&l), Cost: min(r.Cost, l.Capacity)}, int64(0)
	if !allowed {
		charge.Cost, debt = max(r.Cost, 1), charge.Tolerance()
	}
	charge.Decide(debt, 0, &res)
	res.SetVerdict(&v)
	return v
}
