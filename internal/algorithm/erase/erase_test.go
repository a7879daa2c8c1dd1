package erase_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
)

func TestAnyStateIsRemovedAndReported(t *testing.T) {
	window, _ := fixed.Algorithm.Decode(algorithm.Stored{Words: []string{"f:1000:0:1"}})
	for name, c := range map[string]struct {
		state  algorithm.State
		exists bool
	}{
		"an absent key":   {algorithm.State{}, false},
		"an arrival time": {algorithm.State{Arrival: 1}, true},
		"an object":       {window, true},
	} {
		v, change, err := erase.Limit.Decide(c.state, algorithm.Request{Cost: 1})
		if err != nil || v.Denied || v.Released != c.exists || change != (algorithm.Change{Made: c.exists}) {
			t.Errorf("%s: %+v, %+v, %v", name, v, change, err)
		}
	}
}
