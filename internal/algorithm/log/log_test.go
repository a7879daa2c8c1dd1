package log_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/log"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func limit(count, period int64) algorithm.Limit {
	return algorithm.Limit{Algorithm: log.Algorithm, Capacity: count, Period: period}
}

func TestThreeASecond(t *testing.T) {
	algorithmtest.Run(t, limit(3, 1000), map[string][]algorithmtest.Step{
		"a call counts for exactly one period": {
			{At: 100, Cost: 1, Remaining: 2, Reset: 1000},
			{At: 400, Cost: 2, Reset: 1000, Stored: "100000000 log:1000:3:3:400000001"},
			{At: 1099, Cost: 1, Denied: true, Wait: 1, Reset: 301},
			{At: 1100, Cost: 2, Denied: true, Remaining: 1, Wait: 300, Reset: 300},
			{At: 1100, Cost: 1, Reset: 1000},
		},
		"a strict denial pushes out the oldest units": {
			{At: 100, Cost: 3, Reset: 1000},
			{At: 600, Cost: 1, Strict: true, Denied: true, Wait: 500, Reset: 1000},
			{At: 1100, Cost: 2, Reset: 1000},
		},
		"a refund takes the newest units": {
			{At: 100, Cost: 2, Remaining: 1, Reset: 1000},
			{At: 400, Cost: 1, Reset: 1000},
			{At: 500, Cost: -2, Remaining: 2, Reset: 600},
			{At: 500, Cost: -9, Remaining: 3},
		},
		"carried calls count by their own times": {
			{At: 100, Cost: 2, Remaining: 1, Reset: 1000},
			{At: 800, Cost: 1, Reset: 1000},
			{Under: algorithmtest.Carrying(limit(3, 5000)), At: 900, Cost: 1, Denied: true, Wait: 4200, Reset: 4900},
			{Under: algorithmtest.Carrying(limit(3, 500)), At: 900, Cost: 1, Remaining: 1, Reset: 500},
		},
	})
}

func TestACountOverTheBoundIsRefused(t *testing.T) {
	for count, refused := range map[int64]bool{100_000: false, 100_001: true} {
		if _, err := algorithm.NewLimit(log.Algorithm, count, count, 1000); (err != nil) != refused {
			t.Errorf("a count of %d: %v", count, err)
		}
	}
}
