// Package counters counts the last period in sixty slices, and the current one.
package counters

import (
	_ "embed"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed counters.lua
var lua string

// Algorithm is the window of counters.
var Algorithm = &algorithm.Algorithm{Name: "counters", Decide: decide, Lua: lua, Decode: decode}

// slicesPerPeriod is also how many slices count besides the current one.
const slicesPerPeriod = 60

// A state has the slices that saw calls. past is oldest first, and is only
// ever appended to, so that states can share it.
type state struct {
	period  int64
	past    []sliceCount
	current sliceCount
}

type sliceCount struct{ slice, used int64 }

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (state) Text() (string, bool) { return "", false }

func (s state) Size() int { return 48 + 16*cap(s.past) }

// at returns the state as it stands in the given slice. A call from before the
// newest slice counts in that.
func (s state) at(slice int64) state {
	if s.current.slice >= slice {
		return s
	}
	s.past, s.current = append(s.past, s.current), sliceCount{slice: slice}
	for len(s.past) > 0 && s.past[0].slice < slice-slicesPerPeriod {
		s.past = s.past[1:]
	}
	return s
}

// widthOf is the length of a slice.
func widthOf(period int64) int64 { return (period + slicesPerPeriod - 1) / slicesPerPeriod }

// carriedTo returns the state in the slices of another period. A slice that has ended
// goes to the one that has its middle, so that moving it to and fro does not change its age.
func (s state) carriedTo(period, now int64) state {
	oldWidth, width := widthOf(s.period), widthOf(period)
	next := state{period: period}
	for _, old := range append(slices.Clip(s.past), s.current) {
		time := now
		if (old.slice+1)*oldWidth <= now {
			time = old.slice*oldWidth + oldWidth/2
		}
		next = next.at(time / width)
		next.current.used = min(next.current.used+old.used, algorithm.MaxInteger)
	}
	return next.at(now / width)
}

// without returns the state less some units, and whether it had any. They come from the given slice
// and those after it, which would otherwise come to count as older, and then from the newest of the rest.
func (s state) without(units, slice int64) (state, bool) {
	left := units
	takeFrom := func(c *sliceCount) {
		taken := min(left, c.used)
		c.used, left = c.used-taken, left-taken
	}
	s.past = slices.Clone(s.past)
	for i := range s.past {
		if s.past[i].slice >= slice {
			takeFrom(&s.past[i])
		}
	}
	takeFrom(&s.current)
	for i := range slices.Backward(s.past) {
		takeFrom(&s.past[i])
	}
	return s, left < units
}

func decide(held algorithm.State, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	stored, err := algorithm.ObjectIn[state](held, "counters")
	if err != nil {
		return v, change, err
	}
	width := widthOf(l.Period)
	s := state{period: l.Period, current: sliceCount{slice: r.Now / width}}
	var carried bool
	if stored.period == l.Period {
		s = stored.at(r.Now / width)
	} else if l.Carries(&r) && stored.period > 0 {
		s, carried = stored.carriedTo(l.Period, r.Now), true
	}
	// A refund from a slice that no longer counts gives nothing back.
	var refunded bool
	if r.Refund > 0 && r.Now/width >= s.current.slice-slicesPerPeriod {
		s, refunded = s.without(r.Refund, r.Now/width)
	}
	var earlier int64
	for _, past := range s.past {
		earlier += past.used
	}
	leaves := func(c sliceCount) int64 { return (c.slice+slicesPerPeriod+1)*width - r.Now }

	v.Denied = earlier+s.current.used+r.Cost > l.Capacity
	if r.Counts(v.Denied) {
		s.current.used = r.AddCost(s.current.used)
	}
	if r.Counts(v.Denied) || refunded || carried {
		change = algorithm.Keep(s, leaves(s.current))
	}
	// timeUntil is how long it takes for the sum to fall to room.
	timeUntil := func(room int64) algorithm.Span {
		room -= s.current.used
		if room < 0 {
			return algorithm.Millis(leaves(s.current))
		}
		for _, past := range slices.Backward(s.past) {
			room -= past.used
			if room < 0 {
				return algorithm.Millis(leaves(past))
			}
		}
		return algorithm.Span{}
	}
	if v.Denied {
		v.Wait = timeUntil(l.Capacity - r.Cost)
	}
	v.Remaining, v.Reset = l.Capacity-earlier-s.current.used, timeUntil(0)
	return v, change, nil
}
