package algorithm

import (
	"cmp"
	"math"
	"time"
)

// A Verdict is one limit's answer.
type Verdict struct {
	Denied bool
	// Released says that a permit was held, or an erased key existed, and that it is gone.
	Released bool
	// Moves says that a denied call, though it does not count, changes the key: see Limit.Carry.
	Moves bool
	// Remaining is the largest cost that would be allowed next.
	Remaining int64
	// Wait is the time until a denied call would pass. For one that was allowed
	// under MaxWait, it is the time until the caller may go ahead.
	Wait Span
	// Reset is the time until the whole capacity is free.
	Reset Span

	// Extra is how much of Request.Extra was taken.
	Extra int64
	// Found and Session are for Smyte's buckets: the tokens before the call, and
	// the time of the last call that found enough.
	Found, Session int64
}

// A Span is a length of time. A time.Duration would not do: GCRA is exact to a
// nanosecond, and a sliding window can reach past 292 years.
type Span struct {
	Millis int64
	Nanos  int64 // under a millisecond
}

// Never is the Wait of a call that cannot pass.
var Never = Span{Millis: math.MaxInt64}

// Millis is a Span of whole milliseconds.
func Millis(n int64) Span { return Span{Millis: n} }

// SpanOf converts a Duration that is not negative. The longest is Never.
func SpanOf(d time.Duration) Span {
	if d == math.MaxInt64 {
		return Never
	}
	return Span{d.Milliseconds(), int64(d % time.Millisecond)}
}

// Duration undoes SpanOf. A span that is too long for it comes out as Never does.
func (s Span) Duration() time.Duration {
	if s.Millis >= math.MaxInt64/Millisecond {
		return math.MaxInt64
	}
	return time.Duration(s.Millis*Millisecond + s.Nanos)
}

// RoundUp returns whole milliseconds.
func (s Span) RoundUp() int64 { return s.Millis + min(s.Nanos, 1) }

// Binds reports whether v is the tighter of two verdicts: it has the longer
// wait in whole milliseconds, or else the fewer remaining.
func (v *Verdict) Binds(other *Verdict) bool {
	return cmp.Or(cmp.Compare(v.Wait.RoundUp(), other.Wait.RoundUp()), cmp.Compare(other.Remaining, v.Remaining)) > 0
}
