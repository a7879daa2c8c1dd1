package fixed_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func limit(count, period int64) algorithm.Limit {
	return algorithm.Limit{Algorithm: fixed.Algorithm, Capacity: count, Period: period}
}

func TestFiveASecond(t *testing.T) {
	algorithmtest.Run(t, limit(5, 1000), map[string][]algorithmtest.Step{
		"a window ends on the clock, however late it began": {
			{At: 900, Cost: 5, Reset: 100, Stored: "f:1000:0:5"},
			{At: 999, Cost: 1, Denied: true, Wait: 1, Reset: 1},
			{At: 1000, Cost: 5, Reset: 1000, Stored: "f:1000:1:5"},
		},
		"a denial counts only if it is strict or forced": {
			{Cost: 4, Remaining: 1, Reset: 1000},
			{Cost: 2, Denied: true, Remaining: 1, Wait: 1000, Reset: 1000, Stored: "f:1000:0:4"},
			{Cost: 2, Strict: true, Denied: true, Wait: 1000, Reset: 1000, Stored: "f:1000:0:6"},
			{Cost: 9, Force: true, Denied: true, Wait: algorithmtest.Never, Reset: 1000, Stored: "f:1000:0:15"},
		},
		"a call from the past counts in the newest window, and a refund does not": {
			{At: 1000, Cost: 2, Remaining: 3, Reset: 1000},
			{At: 500, Cost: 1, Remaining: 2, Reset: 1500},
			{At: 500, Cost: -1, Remaining: 2, Reset: 1500},
			{At: 1000, Cost: -9, Remaining: 5},
		},
		"another period starts afresh": {
			{Cost: 5, Reset: 1000},
			{Under: limit(5, 2000), Cost: 1, Remaining: 4, Reset: 2000},
		},
		"a carried count denies for one new period": {
			{Under: limit(50, 60_000), Cost: 50, Reset: 60_000},
			{Under: algorithmtest.Carrying(limit(5, 1000)), At: 7200, Cost: 1, Denied: true, Wait: 800, Reset: 800, Stored: "f:1000:7:50"},
			{Under: algorithmtest.Carrying(limit(5, 1000)), At: 8000, Cost: 1, Remaining: 4, Reset: 1000},
		},
		"a window that has ended is not carried": {
			{Cost: 5, Reset: 1000},
			{Under: algorithmtest.Carrying(limit(5, 2000)), At: 1000, Cost: 1, Remaining: 4, Reset: 1000},
		},
	})
}
