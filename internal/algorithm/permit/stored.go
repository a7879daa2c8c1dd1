package permit

import (
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// This member and its score tell a set of permits from an application's.
const markMember, markScore = "permits", "-1"

func (s state) Encode(e *algorithm.Encoder) {
	e.AddText("", markScore)
	e.AddText("", markMember)
	add := func(holder string, ends int64) {
		e.AddNumbers("", e.Shift.Apply(ends))
		e.AddText(":", holder)
	}
	if s.ends != 0 {
		add(s.holder, s.ends)
	}
	for holder, p := range s.table.byHolder {
		if holder != s.holder {
			add(holder, p.ends)
		}
	}
}

func decode(v algorithm.Stored) (none algorithm.State, ok bool) {
	if !v.IsPairs() || v.Words[0] != markScore || v.Words[1] != markMember {
		return none, false
	}
	t := &table{byHolder: map[string]*permit{}}
	for pair := range slices.Chunk(v.Words[2:], 2) {
		var ends int64
		holder, isPermit := strings.CutPrefix(pair[1], ":")
		if !isPermit || !algorithm.ScanNumbers(pair[0], "", &ends) {
			return none, false
		}
		t.set(strings.Clone(holder), v.Shift.Apply(ends))
	}
	// The state's own change is the release of a holder with no name, which nobody is.
	return algorithm.State{Object: state{table: t, size: t.sizeWith("")}}, true
}
