package cell

import (
	"math"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// Encode is Object.Encode for an arrival time.
func Encode(e *algorithm.Encoder, arrival int64) { e.AddNumbers("", shifted(arrival, e.Shift)) }

func decode(v algorithm.Stored) (s algorithm.State, ok bool) {
	ok = v.Scan("", &s.Arrival)
	s.Arrival = shifted(s.Arrival, v.Shift)
	return s, ok
}

// shifted is Shift.Apply in nanoseconds. It never gives 0, which stands for an absent key.
func shifted(arrival int64, shift algorithm.Shift) int64 {
	by := int64(shift) * algorithm.Millisecond
	if by > 0 && arrival > math.MaxInt64-by {
		return math.MaxInt64
	}
	return max(arrival+by, 1)
}
