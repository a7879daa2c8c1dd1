// Package log keeps the time of every call in the last period, and so is exact.
package log

import (
	_ "embed"
	"slices"
	"sort"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed log.lua
var lua string

// Algorithm is the sliding log.
var Algorithm = &algorithm.Algorithm{Name: "log", Decide: decide, Lua: lua, Decode: decode, Complete: complete}

const (
	maxCount = 100_000
	// maxHeld bounds an overdraft. Redis numbers units modulo a million, and a log
	// spans up to twice this, since most of its oldest entry may have been pushed out.
	maxHeld = 400_000
	// maxRenumbered bounds the entries that a refund makes Redis rewrite. One that is older than more gives nothing back.
	maxRenumbered = 1000
)

var errCount = &algorithm.BoundError{
	InCommand: "count must be at most 100000 for log: lower it, or use counters",
	Field:     "requests_per_unit", Problem: "a log holds at most 100000 requests", Remedy: "lower the count, or use the counters algorithm",
}

func complete(l algorithm.Limit, count, _ int64) (algorithm.Limit, error) {
	if count > maxCount {
		return l, errCount
	}
	return l, nil
}

// A state has an entry for each call, whatever its cost, oldest first. Units of
// cost are numbered in order, so that any run of entries is summed by one
// subtraction.
//
// States share one array, and write only past their own end. Each has room in it
// for the next entry, so that a call whose change is dropped has copied nothing.
type state struct {
	period  int64
	entries []entry
	size    int   // of the array, with the entries that have left
	next    int64 // the number of the next unit
	held    int64 // how many of the newest units count: the oldest entry has all that the others lack
}

type entry struct{ time, first int64 }

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (state) Text() (string, bool) { return "", false }

func (s state) Size() int { return 64 + 16*s.size }

// holder is the position of the entry with the nth newest unit.
func (s *state) holder(n int64) int {
	return sort.Search(len(s.entries), func(i int) bool { return s.unitsFrom(i+1) < n })
}

func (s *state) unitsFrom(i int) int64 {
	if i == len(s.entries) {
		return 0
	}
	return s.next - s.entries[i].first
}

// without returns the state less its newest units, which are not all of them.
func (s state) without(units int64) state {
	s.entries = s.entries[:s.holder(units+1)+1]
	s.next, s.held = s.next-units, s.held-units
	return s
}

// withoutFrom returns the state less the oldest units of the entries from a position on, which have more.
// It renumbers those entries.
func (s state) withoutFrom(position int, units, more int64) state {
	kept := s.entries[s.holder(more):]
	s.entries = slices.Grow(slices.Concat(s.entries[:position], kept), 1)
	s.next, s.held, s.size = s.next-units, s.held-units, cap(s.entries)
	for i := position + 1; i < len(s.entries); i++ {
		s.entries[i].first -= units
	}
	s.entries[position].first = s.next - more
	return s
}

// refunded returns the state less some of its units, or false if it gives none back. A refund that is dated
// before the newest entry takes from its own time on. Those after it would otherwise come to count as older.
func (s state) refunded(units, time int64) (state, bool) {
	if s.entries[len(s.entries)-1].time <= time {
		return s.without(units), true
	}
	own := sort.Search(len(s.entries), func(i int) bool { return s.entries[i].time >= time })
	since := s.held
	if own > 0 {
		since = s.unitsFrom(own)
	}
	switch {
	case units >= since:
		return s.without(units), true
	case len(s.entries)-own > maxRenumbered:
		return s, false
	}
	return s.withoutFrom(own, units, since-units), true
}

// with returns the state after a call that adds units, and keeps the newest of the others.
// Those stay in at most count entries, which with the new one are enough to deny
// any call. Only Force makes more, and then the oldest are folded into one.
func (s state) with(time, added, kept, count int64) state {
	from := max(s.holder(kept), len(s.entries)-int(count))
	s.entries = append(s.entries[from:], entry{time, s.next})
	s.next, s.held = s.next+added, kept+added
	if n := len(s.entries); n == cap(s.entries) || s.size > 4*n+8 {
		s.entries = slices.Grow(slices.Clip(s.entries), 1)
		s.size = cap(s.entries)
	}
	return s
}

func decide(held algorithm.State, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	stored, err := algorithm.ObjectIn[state](held, "log")
	if err != nil {
		return v, change, err
	}
	s, stamp := state{period: l.Period}, r.Now
	leaves := func(time int64) algorithm.Span { return algorithm.Millis(max(0, time+l.Period-r.Now)) }
	// Entries have their own times, so they count under any period with no need to move them.
	if stored.period == l.Period || l.Carries(&r) && len(stored.entries) > 0 {
		s = stored
		s.period = l.Period
		// A call from before the newest entry counts at that entry's time.
		newest := s.entries[len(s.entries)-1].time
		stamp = max(stamp, newest)
		if gone := sort.Search(len(s.entries), func(i int) bool { return s.entries[i].time > stamp-l.Period }); gone > 0 {
			s.entries, s.held = s.entries[gone:], min(s.held, s.unitsFrom(gone))
		}
		v.Reset = leaves(newest)
	}

	switch {
	case r.Refund == 0 || s.held == 0:
	case r.Now <= stamp-l.Period: // a refund for a call that no longer counts gives nothing back
	case r.Refund >= s.held:
		return algorithm.Verdict{Remaining: l.Capacity}, algorithm.Change{Made: true}, nil
	default:
		if s, changed := s.refunded(r.Refund, r.Now); changed {
			reset := leaves(s.entries[len(s.entries)-1].time)
			return algorithm.Verdict{Remaining: l.Capacity - s.held, Reset: reset}, algorithm.Keep(s, reset.Millis), nil
		}
	}

	var added int64
	v.Denied = s.held+r.Cost > l.Capacity
	if r.Counts(v.Denied) {
		most := l.Capacity
		if r.Force || l.Carry { // another limit on the key may have a greater capacity
			most = maxHeld
		}
		added, v.Reset = min(r.Cost, most), leaves(stamp)
		change = algorithm.Keep(s.with(stamp, added, min(s.held, most-added), l.Capacity), v.Reset.Millis)
	}
	if room := l.Capacity - r.Cost - added; v.Denied && room < 0 {
		v.Wait = leaves(stamp)
	} else if v.Denied {
		v.Wait = leaves(s.entries[s.holder(room+1)].time)
	}
	v.Remaining = l.Capacity - s.held - added
	return v, change, nil
}
