// Package sliding estimates the last period from two fixed windows: all of the
// current one, and the part of the previous one that the period still overlaps.
package sliding

import (
	_ "embed"
	"math/bits"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed sliding.lua
var lua string

// Algorithm is the sliding window.
var Algorithm = &algorithm.Algorithm{Name: "sliding", Decide: algorithm.DecideBy[state](count), Lua: lua, Decode: decode, Count: count}

// A state counts a window and the one before it.
type state algorithm.Window

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (s *state) Window() *algorithm.Window { return (*algorithm.Window)(s) }

func (s state) Text() (string, bool) { return algorithm.TextOf(s) }

func (s state) Encode(e *algorithm.Encoder) {
	e.AddNumbers("s:", s.Period, s.Number, s.Current, s.Previous)
}

func decode(v algorithm.Stored) (algorithm.State, bool) {
	var s state
	if !v.Scan("s:", &s.Period, &s.Number, &s.Current, &s.Previous) {
		return algorithm.State{}, false
	}
	return algorithm.State{Object: s}, true
}

func (state) Size() int { return 32 }

func count(stored algorithm.Window, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, s algorithm.Window, life int64) {
	s = algorithm.Window{Period: l.Period, Number: r.Now / l.Period}
	left := (s.Number+1)*s.Period - r.Now
	switch {
	case stored.Period != s.Period:
		if l.Carries(&r) && (stored.Number+1)*stored.Period > r.Now {
			// What is over the capacity goes in the previous window, where it
			// is kept for the other limit, and weighs nothing once this window ends.
			total := min(stored.Current+stored.Previous, algorithm.MaxInteger)
			s.Current, s.Previous = min(total, l.Capacity), max(0, total-l.Capacity)
			life = left + s.Period
		}
	case stored.Number >= s.Number: // a call from before the stored window counts at its start
		s, left = stored, (stored.Number+1)*s.Period-r.Now
	case stored.Number == s.Number-1:
		s.Previous = stored.Current
	}
	// A refund from a window that has ended gives nothing back.
	if r.Refund > 0 && left <= s.Period && s.Current+s.Previous > 0 {
		fromCurrent := min(r.Refund, s.Current)
		s.Current, s.Previous = s.Current-fromCurrent, max(0, s.Previous-(r.Refund-fromCurrent))
		life = left + s.Period
	}
	weighed, _ := scale(s.Previous, min(left, s.Period), s.Period)

	v.Denied = s.Current+weighed+r.Cost > l.Capacity
	if r.Counts(v.Denied) {
		s.Current = r.AddCost(s.Current)
		life = left + s.Period
	}
	// timeUntil is how long it takes for the estimate to fall to room.
	timeUntil := func(room int64) algorithm.Span {
		switch {
		case s.Current > room:
			return algorithm.Millis(left + s.Period - longestOverlap(s.Period, s.Current, room))
		case s.Current+weighed > room:
			return algorithm.Millis(left - longestOverlap(s.Period, s.Previous, room-s.Current))
		}
		return algorithm.Span{}
	}
	if v.Denied && r.Cost <= l.Capacity {
		v.Wait = timeUntil(l.Capacity - r.Cost)
	}
	v.Remaining, v.Reset = l.Capacity-s.Current-weighed, timeUntil(0)
	return v, s, life
}

// longestOverlap is the longest overlap with a window at which its count weighs
// no more than room. room is less than the count.
func longestOverlap(period, count, room int64) int64 {
	overlap, rest := scale(period, room+1, count)
	if rest == 0 {
		overlap--
	}
	return overlap
}

// scale divides n × part by whole, for a part of at most the whole.
func scale(n, part, whole int64) (quotient, rest int64) {
	high, low := bits.Mul64(uint64(n), uint64(part))
	q, r := bits.Div64(high, low, uint64(whole))
	return int64(q), int64(r)
}
