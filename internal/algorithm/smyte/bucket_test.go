package smyte_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func bucket(most int64) algorithm.Limit {
	return algorithm.Limit{Algorithm: smyte.Algorithm, Capacity: most, Period: 1000, Refill: 2}
}

func TestABucketOfFiveThatGainsTwoASecond(t *testing.T) {
	algorithmtest.Run(t, bucket(5), map[string][]algorithmtest.Step{
		"tokens come at whole refill times, up to the most": {
			{At: 100, Cost: 5, Stored: "rl:5:1000:2 0:100:100"},
			{At: 1099, Denied: true},
			{At: 1100, Remaining: 2},
			{At: 9000, Remaining: 5},
		},
		"taking too many empties it": {
			{Cost: 2, Remaining: 3},
			{At: 10, Cost: 4, Denied: true, Stored: "rl:5:1000:2 0:0:0"},
		},
		"a strict call that leaves it empty restarts the clock": {
			{Cost: 5},
			{At: 900, Cost: 1, Strict: true, Denied: true},
			{At: 1899, Denied: true},
			{At: 1900, Remaining: 2},
		},
		"each setting has its own": {
			{Cost: 5},
			{Under: bucket(9), Cost: 1, Remaining: 8},
			{Cost: 1, Denied: true},
		},
	})
}
