package rules

import (
	"fmt"
	"iter"
	"slices"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A Descriptor says one thing about a request, such as whose it is. It is a list of
// keys with their values, one for each level of a rule file. Its methods return copies.
type Descriptor struct {
	entries   []rules.Entry
	cost      int64 // counts only if hasCost
	hasCost   bool
	spendings []spending
}

// For returns a descriptor for the top level of a rule file, with a cost of 1.
func For(key, value string) Descriptor { return Descriptor{}.With(key, value) }

// With returns d with a key and a value for the next level down.
func (d Descriptor) With(key, value string) Descriptor {
	d.entries = append(slices.Clip(d.entries), rules.Entry{Name: key, Value: value})
	return d
}

// WithCost returns d with another cost. A cost of 0 only looks, and a negative one is a refund.
func (d Descriptor) WithCost(cost int64) Descriptor {
	d.cost, d.hasCost = cost, true
	return d
}

// All gives d's keys and values, in order.
func (d Descriptor) All() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for _, e := range d.entries {
			if !yield(e.Name, e.Value) {
				return
			}
		}
	}
}

// read checks descriptors, and returns the entries and the cost of each.
func read(descriptors []Descriptor) (entries [][]rules.Entry, costs []int64, err error) {
	n := len(descriptors)
	if n == 0 || n > gocall.MaxLimits {
		return nil, nil, fmt.Errorf("%w: there are %d descriptors: give 1 to 16", gcra.ErrInvalid, n)
	}
	entries, costs = make([][]rules.Entry, n), make([]int64, n)
	for i, d := range descriptors {
		if d.entries == nil {
			return nil, nil, fmt.Errorf("%w: descriptor %d is empty: make it with rules.For", gcra.ErrInvalid, i)
		}
		if !d.hasCost {
			d.cost = 1
		}
		entries[i] = d.entries
		if costs[i], err = gocall.Cost(d.cost); err != nil {
			return nil, nil, err
		}
	}
	return entries, costs, nil
}
