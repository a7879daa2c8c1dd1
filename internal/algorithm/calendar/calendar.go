// Package calendar counts in days, weeks, months or years that begin at midnight in a time zone.
package calendar

import (
	_ "embed"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed calendar.lua
var lua string

// Algorithm needs a limit with a Schedule: see NewLimit.
var Algorithm = &algorithm.Algorithm{Name: "calendar", Decide: algorithm.DecideBy[state](count), Lua: lua, Decode: decode, Count: count}

// NewLimit returns a limit of count in each period of the schedule.
func NewLimit(count int64, s Schedule) algorithm.Limit {
	if count == 0 {
		return algorithm.Limit{Algorithm: algorithm.Closed}
	}
	return algorithm.Limit{Algorithm: Algorithm, Capacity: count, Period: s.longest(), Schedule: &s}
}

// A state counts one period, which it knows by its length and its end.
type state algorithm.Window

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (s *state) Window() *algorithm.Window { return (*algorithm.Window)(s) }

func (s state) Text() (string, bool) { return algorithm.TextOf(s) }

func (s state) Encode(e *algorithm.Encoder) { e.AddNumbers("c:", s.Period, s.Number, s.Current) }

func decode(v algorithm.Stored) (algorithm.State, bool) {
	var s state
	if !v.Scan("c:", &s.Period, &s.Number, &s.Current) {
		return algorithm.State{}, false
	}
	return algorithm.State{Object: s}, true
}

func (state) Size() int { return 32 }

func count(stored algorithm.Window, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, next algorithm.Window, life int64) {
	start, end := l.Schedule.PeriodAt(r.Now)
	storedStart, storedEnd := stored.Number-stored.Period, stored.Number
	var used int64
	var carried bool
	// A call from before the stored period counts in it. A period that only
	// overlaps the call's is from another schedule.
	if storedStart >= end || storedStart == start && storedEnd == end {
		start, end, used = storedStart, storedEnd, stored.Current
	} else if l.Carries(&r) && storedEnd > r.Now {
		used, carried = stored.Current, true
	}
	v, used, life = r.Tally(l.Capacity, used, start, end, carried)
	return v, algorithm.Window{Period: end - start, Number: end, Current: used}, life
}

// Around returns the edge between two periods that is nearest to a time, and the
// far ends of those two. Redis knows no zones, so it is sent these, and chooses
// by its own clock.
func Around(s algorithm.Schedule, now int64) (before, edge, after int64) {
	start, end := s.PeriodAt(now)
	if now-start < end-now {
		before, _ = s.PeriodAt(start - 1)
		return before, start, end
	}
	_, after = s.PeriodAt(end)
	return start, end, after
}
