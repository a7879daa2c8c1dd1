package smyte

import (
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

func (s state) Encode(e *algorithm.Encoder) {
	add := func(of setting, b bucket) {
		e.AddNumbers("rl:", of.max, of.refillTime, of.refill)
		e.AddNumbers("", b.tokens, e.Shift.Apply(b.refilled), e.Shift.Apply(b.session))
	}
	add(s.setting, s.bucket)
	for other, b := range s.others {
		if other != s.setting {
			add(other, b)
		}
	}
}

func decode(v algorithm.Stored) (none algorithm.State, ok bool) {
	if !v.IsPairs() {
		return none, false
	}
	var s state
	for pair := range slices.Chunk(v.Words, 2) {
		var of setting
		var b bucket
		ok = algorithm.ScanNumbers(pair[0], "rl:", &of.max, &of.refillTime, &of.refill) &&
			algorithm.ScanNumbers(pair[1], "", &b.tokens, &b.refilled, &b.session)
		if !ok || min(of.max, of.refillTime, of.refill) == 0 {
			return none, false
		}
		b.refilled, b.session = v.Shift.Apply(b.refilled), v.Shift.Apply(b.session)
		s = s.with(of, b)
	}
	return algorithm.State{Object: s}, true
}
