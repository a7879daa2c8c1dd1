package log

import (
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// In Redis, units are numbered modulo a million, in six digits.
const unitModulus, unitDigits = 1_000_000, 6

func (s state) Encode(e *algorithm.Encoder) {
	var buffer [96]byte
	for i, call := range s.entries {
		word := buffer[:0]
		if i == 0 {
			// Redis needs to be told that the oldest entry has all the units that the others lack.
			call.first = s.next - s.held
		}
		if i == len(s.entries)-1 {
			word = append(algorithm.AppendNumbers(word, "log:", s.period, s.held, s.next%unitModulus), ':')
		}
		e.Add(appendEntry(word, e.Shift.Apply(call.time), call.first))
	}
}

func appendEntry(dst []byte, time, first int64) []byte {
	dst = strconv.AppendInt(dst, time, 10)
	for place := int64(unitModulus / 10); place > 0; place /= 10 {
		dst = append(dst, byte('0'+first/place%10))
	}
	return dst
}

func parseEntry(word string) (call entry, ok bool) {
	split := max(0, len(word)-unitDigits)
	ok = algorithm.ScanNumbers(word[:split], "", &call.time) && algorithm.ScanNumbers(word[split:], "", &call.first)
	return call, ok
}

func decode(v algorithm.Stored) (none algorithm.State, ok bool) {
	if len(v.Words) == 0 {
		return none, false
	}
	var s state
	last := len(v.Words) - 1
	tail := v.Words[last]
	colon := strings.LastIndexByte(tail, ':')
	if colon < 0 || !algorithm.ScanNumbers(tail[:colon], "log:", &s.period, &s.held, &s.next) {
		return none, false
	}
	// Starting a million higher keeps the numbers of earlier units positive.
	s.next = s.next%unitModulus + unitModulus
	s.size = len(v.Words) + 1
	s.entries = make([]entry, 0, s.size)
	for i, word := range v.Words {
		if i == last {
			word = tail[colon+1:]
		}
		call, ok := parseEntry(word)
		if !ok {
			return none, false
		}
		unitsSince := (s.next - call.first) % unitModulus
		s.entries = append(s.entries, entry{v.Shift.Apply(call.time), s.next - unitsSince})
	}
	s.held = min(s.held, s.unitsFrom(0))
	return algorithm.State{Object: s}, true
}
