// Package smyte is the token bucket of Smyte's ratelimit server, which the RL.*
// commands use. One key holds a bucket for each setting that it is called with.
package smyte

import (
	_ "embed"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed smyte.lua
var lua string

// Algorithm takes a limit's Capacity, Period and Refill. It takes what tokens
// there are even from a call that it denies.
var Algorithm = &algorithm.Algorithm{Name: "smyte", Decide: decide, Lua: lua, Decode: decode, Assume: assume}

// A setting tells apart the buckets of one key.
type setting struct{ max, refillTime, refill int64 }

type bucket struct {
	tokens   int64
	refilled int64 // when the refill clock last ticked
	session  int64 // the time of the last call that found enough tokens
}

// refillsToFill is how many refills a bucket lacks.
func (s setting) refillsToFill(b bucket) int64 { return (s.max - b.tokens + s.refill - 1) / s.refill }

// advance adds the refills that are due.
func (s setting) advance(b bucket, now int64) bucket {
	refills := max(0, now-b.refilled) / s.refillTime
	b.tokens = min(s.max, b.tokens+min(refills, s.refillsToFill(b))*s.refill)
	b.refilled += refills * s.refillTime
	return b
}

// life lasts until one refill after the bucket is full, or for 200 years.
func (s setting) life(b bucket, now int64) int64 {
	refills := min(s.refillsToFill(b), algorithm.MaxSpan/s.refillTime+1) + 1
	return min(b.refilled-now+refills*s.refillTime, algorithm.MaxSpan)
}

func decide(held algorithm.State, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	all, err := algorithm.ObjectIn[state](held, "RL bucket")
	if err != nil {
		return v, change, err
	}
	s := setting{l.Capacity, l.Period, l.Refill}
	b, known := all.find(s)
	if !known {
		b = bucket{tokens: s.max, refilled: r.Now, session: r.Now}
	}
	b = s.advance(b, r.Now)
	if r.Cost > 0 && b.tokens >= r.Cost {
		b.session = r.Now
	}
	v = Verdict(b.tokens, b.session, r.Cost)
	if r.Cost == 0 {
		return v, change, nil
	}

	b.tokens = v.Remaining
	if r.Strict && b.tokens == 0 {
		// Setting the clock back would hand out refills a second time.
		b.refilled = max(b.refilled, r.Now)
	}
	if !known {
		all = all.withoutDead(r)
	}
	change = algorithm.Keep(all.with(s, b), s.life(b, r.Now))
	change.Prolongs = true
	return v, change, nil
}

// Verdict is for a call that found some tokens. A call that only looks is
// allowed if there are any.
func Verdict(found, session, cost int64) algorithm.Verdict {
	return algorithm.Verdict{Denied: found < max(cost, 1), Remaining: max(0, found-cost), Found: found, Session: session}
}

func assume(l algorithm.Limit, r algorithm.Request, allowed bool) algorithm.Verdict {
	if allowed {
		return Verdict(max(l.Capacity, r.Cost), r.Now, r.Cost)
	}
	return Verdict(0, r.Now, r.Cost)
}
