// Package fixed counts in windows that start at multiples of the period after
// the Unix epoch.
package fixed

import (
	_ "embed"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

//go:embed fixed.lua
var lua string

// Algorithm is the fixed window.
var Algorithm = &algorithm.Algorithm{Name: "fixed", Decide: algorithm.DecideBy[state](count), Lua: lua, Decode: decode, Count: count}

// A state counts one window.
type state algorithm.Window

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (s *state) Window() *algorithm.Window { return (*algorithm.Window)(s) }

func (s state) Text() (string, bool) { return algorithm.TextOf(s) }

func (s state) Encode(e *algorithm.Encoder) { e.AddNumbers("f:", s.Period, s.Number, s.Current) }

func decode(v algorithm.Stored) (algorithm.State, bool) {
	var s state
	if !v.Scan("f:", &s.Period, &s.Number, &s.Current) {
		return algorithm.State{}, false
	}
	return algorithm.State{Object: s}, true
}

func (state) Size() int { return 32 }

func count(stored algorithm.Window, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, s algorithm.Window, life int64) {
	s = algorithm.Window{Period: l.Period, Number: r.Now / l.Period}
	var carried bool
	switch {
	case stored.Period == s.Period && stored.Number >= s.Number: // a call from before the stored window counts in it
		s = stored
	case l.Carries(&r) && (stored.Number+1)*stored.Period > r.Now:
		s.Current, carried = stored.Current, true
	}
	v, s.Current, life = r.Tally(l.Capacity, s.Current, s.Number*s.Period, (s.Number+1)*s.Period, carried)
	return v, s, life
}
