package sliding_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/sliding"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func limit(count, period int64) algorithm.Limit {
	return algorithm.Limit{Algorithm: sliding.Algorithm, Capacity: count, Period: period}
}

func TestTenASecond(t *testing.T) {
	algorithmtest.Run(t, limit(10, 1000), map[string][]algorithmtest.Step{
		"the last window weighs by its overlap, rounded down": {
			{Cost: 10, Reset: 1901},
			{At: 1000, Cost: 1, Denied: true, Wait: 1, Reset: 901},
			{At: 1250, Cost: 3, Reset: 1417, Stored: "s:1000:1:3:10"},
			{At: 1250, Cost: 2, Denied: true, Wait: 151, Reset: 1417},
		},
		"a window two back weighs nothing": {
			{Cost: 10, Reset: 1901},
			{At: 2000, Cost: 10, Reset: 1901, Stored: "s:1000:2:10:0"},
		},
		"a refund takes from the current window first": {
			{Cost: 4, Remaining: 6, Reset: 1751},
			{At: 1000, Cost: 2, Remaining: 4, Reset: 1501},
			{At: 1000, Cost: -4, Remaining: 8, Reset: 501, Stored: "s:1000:1:0:2"},
		},
		"a carried count keeps its excess where it cannot outlast the window": {
			{Under: limit(100, 60_000), Cost: 100, Reset: 119_401},
			{Under: algorithmtest.Carrying(limit(10, 1000)), At: 500, Cost: 1, Denied: true, Wait: 501, Reset: 1401, Stored: "s:1000:0:10:90"},
			{Under: algorithmtest.Carrying(limit(100, 60_000)), At: 500, Cost: 1, Denied: true, Wait: 59_501, Reset: 118_901, Stored: "s:60000:0:100:0"},
		},
	})
}

func TestAWeightPastSixtyFourBitsIsExact(t *testing.T) {
	algorithmtest.Run(t, limit(1<<52, 1<<40), map[string][]algorithmtest.Step{
		"half way through the next window": {
			{Cost: 1 << 52, Reset: 1 << 41},
			{At: 3 << 39, Remaining: 1 << 51, Reset: 1 << 39},
		},
	})
}
