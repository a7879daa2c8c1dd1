package counters

import (
	"cmp"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// headField holds the newest slice.
const headField = "counters"

func (s state) Encode(e *algorithm.Encoder) {
	var earlier int64
	for _, past := range s.past {
		e.AddNumbers("", past.slice)
		e.AddNumbers("", past.used)
		earlier = min(earlier+past.used, algorithm.MaxInteger+1)
	}
	e.AddText("", headField)
	e.AddNumbers("", s.period, s.current.slice, s.current.used, earlier)
}

func decode(v algorithm.Stored) (none algorithm.State, ok bool) {
	if !v.IsPairs() || !slices.Contains(v.Words, headField) {
		return none, false
	}
	s := state{past: make([]sliceCount, 0, len(v.Words)/2-1)}
	for pair := range slices.Chunk(v.Words, 2) {
		if pair[0] == headField {
			var earlier int64 // decide adds it up again
			ok = algorithm.ScanNumbers(pair[1], "", &s.period, &s.current.slice, &s.current.used, &earlier)
		} else {
			var past sliceCount
			ok = algorithm.ScanNumbers(pair[0], "", &past.slice) && algorithm.ScanNumbers(pair[1], "", &past.used)
			s.past = append(s.past, past)
		}
		if !ok {
			return none, false
		}
	}
	slices.SortFunc(s.past, func(a, b sliceCount) int { return cmp.Compare(a.slice, b.slice) })
	return algorithm.State{Object: s}, true
}
