package algorithm

// A Limit is an algorithm and its settings.
type Limit struct {
	Algorithm *Algorithm
	// Capacity is the most that can be spent at once.
	Capacity int64
	Period   int64
	// Interval is GCRA's nanoseconds for each unit of cost.
	Interval int64
	// Refill is what Smyte's bucket regains in each period.
	Refill int64
	// Schedule is set where periods differ in length. None is then longer than Period.
	Schedule Schedule
	// Carry keeps what a limit with other periods has counted under the key, where
	// it would otherwise start afresh. Two such limits cannot wipe each other's count.
	//
	// The count moves into this limit's current period. Even a denied call stores it
	// there, or a long period that is no longer in use would go on denying.
	Carry bool
}

// Carries reports whether a request carries a count over. A refund that is dated
// in the past does not, since it would move the count to a period that has ended.
func (l *Limit) Carries(r *Request) bool { return l.Carry && (!r.Replay || r.Refund == 0) }

// A Schedule divides all time into periods.
type Schedule interface {
	// PeriodAt returns the period that a time is in. The end is the next one's start.
	PeriodAt(now int64) (start, end int64)
}

// Closed stands in for the algorithm of any limit whose count is 0.
var Closed = &Algorithm{
	Name: "closed",
	Decide: func(State, Limit, Request) (Verdict, Change, error) {
		return Verdict{Denied: true, Wait: Never}, Change{}, nil
	},
	Lua: `-- closed is any limit whose count is 0.
local function closed()
  return true, 0, -1, 0
end
`,
}

// NewLimit returns a limit of count in each period. Only GCRA looks at burst.
// The error is a *BoundError.
func NewLimit(a *Algorithm, count, burst, period int64) (Limit, error) {
	if count == 0 {
		return Limit{Algorithm: Closed, Period: period}, nil
	}
	l := Limit{Algorithm: a, Capacity: count, Period: period}
	if a.Complete == nil {
		return l, nil
	}
	return a.Complete(l, count, burst)
}

// A BoundError is for a limit that its algorithm cannot serve. Commands and
// rule files name a limit's parts differently, so it is worded for each.
type BoundError struct {
	InCommand string
	// Field is the rule's field at fault.
	Field, Problem, Remedy string
}

func (e *BoundError) Error() string { return e.InCommand }

// Decide applies the limit's algorithm, and the rules that hold for all of them.
func (l Limit) Decide(s State, r Request) (Verdict, Change, error) {
	v, change, err := l.Algorithm.Decide(s, l, r)
	l.Finish(&v, &r, change.Made)
	return v, change, err
}

// Finish applies those rules to an algorithm's own verdict. changed says that it gave the key a next state.
func (l *Limit) Finish(v *Verdict, r *Request, changed bool) {
	v.Remaining = max(0, v.Remaining)
	if r.Cost > l.Capacity {
		v.Wait = Never
	}
	*v = r.allowRefund(*v)
	v.Moves = v.Denied && changed && !r.Counts(true)
}

// allowRefund allows a refund even if it leaves the limit overdrawn.
func (r Request) allowRefund(v Verdict) Verdict {
	if r.Refund > 0 {
		v.Denied, v.Wait = false, Span{}
	}
	return v
}

// Blocks reports whether the limit denies a cost whatever its key holds, because
// it has no capacity at all.
func (l Limit) Blocks(cost int64) bool {
	return l.Algorithm == Closed || l.Capacity == 0 && cost > 0
}

// Assume answers with no state to go by. An allowed call is answered as if it
// were the limit's first, and a denied one as if the limit had just been used up.
func (l Limit) Assume(r Request, allowed bool) Verdict {
	return r.allowRefund(l.assume(r, allowed))
}

func (l Limit) assume(r Request, allowed bool) Verdict {
	if l.Algorithm.Assume != nil {
		return l.Algorithm.Assume(l, r, allowed)
	}
	period := Millis(l.Period)
	if l.Schedule != nil {
		_, end := l.Schedule.PeriodAt(r.Now)
		period = Millis(end - r.Now)
	}
	switch {
	case allowed:
		return Verdict{Remaining: max(0, l.Capacity-r.Cost), Reset: period}
	case max(r.Cost, 1) > l.Capacity:
		return Verdict{Denied: true, Wait: Never, Reset: period}
	}
	return Verdict{Denied: true, Wait: period, Reset: period}
}
