package counters_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/counters"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func limit(count, period int64) algorithm.Limit {
	return algorithm.Limit{Algorithm: counters.Algorithm, Capacity: count, Period: period}
}

func TestFiveAMinute(t *testing.T) {
	algorithmtest.Run(t, limit(5, 60_000), map[string][]algorithmtest.Step{
		"a call counts until its slice is a whole period old": {
			{At: 500, Cost: 5, Reset: 60_500},
			{At: 60_999, Cost: 1, Denied: true, Wait: 1, Reset: 1},
			{At: 61_000, Cost: 1, Remaining: 4, Reset: 61_000, Stored: "counters 60000:61:1:0"},
		},
		"the wait is for as many old slices as the cost needs": {
			{At: 1000, Cost: 2, Remaining: 3, Reset: 61_000},
			{At: 5000, Cost: 3, Reset: 61_000, Stored: "1 2 counters 60000:5:3:2"},
			{At: 9000, Cost: 2, Denied: true, Wait: 53_000, Reset: 57_000},
			{At: 9000, Cost: 3, Denied: true, Wait: 57_000, Reset: 57_000},
		},
		"a refund takes the newest units": {
			{At: 1000, Cost: 2, Remaining: 3, Reset: 61_000},
			{At: 5000, Cost: 3, Reset: 61_000},
			{At: 5000, Cost: -4, Remaining: 4, Reset: 57_000, Stored: "1 1 counters 60000:5:0:1"},
		},
		"a carried slice keeps its age, and is dropped if that is over the new period": {
			{At: 101_000, Cost: 2, Remaining: 3, Reset: 61_000},
			{At: 120_000, Cost: 1, Remaining: 2, Reset: 61_000},
			{Under: algorithmtest.Carrying(limit(5, 120_000)), At: 130_000, Cost: 1, Remaining: 1, Reset: 122_000, Stored: "50 2 60 1 counters 120000:65:1:3"},
			{Under: algorithmtest.Carrying(limit(5, 12_000)), At: 130_000, Remaining: 3, Reset: 12_200, Stored: "605 1 counters 12000:650:1:1"},
		},
	})
}
