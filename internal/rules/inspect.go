package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// This file makes and reads the calls that inspect or reset a request's limits.

// Inspect makes a call for Standings. It looks at each limit twice: a cost of 0
// shows the limit as it stands, and a cost of 1 how long the next request must wait.
// The call must have an Admin.
func (s *Set) Inspect(c *engine.Call, domain string, descriptors [][]Entry) {
	root := s.root(domain)
	walked, hits := root.respell(descriptors), make([][]hit, len(descriptors))
	root.walk(walked, nil, func(h hit) { hits[h.position] = append(hits[h.position], h) })
	c.Peek = true
	for position := range descriptors {
		limited := false
		for _, h := range hits[position] {
			limited = limited || h.key != ""
			if h.key != "" && h.rule.Concurrent {
				reason := fmt.Sprintf("%s allows %d at once at --http-proxy and in Go's middleware, and other doors skip it", h.rule.cited(), h.rule.Count)
				c.Admin.Unlimited = append(c.Admin.Unlimited, engine.Unlimited{Position: position, Reason: reason, Skipped: h.rule})
			} else if h.key != "" {
				h.addTo(c, walked, 0).Force = false
				h.addTo(c, walked, 1).Force = false
			}
		}
		if !limited {
			reason := s.whyUnlimited(domain, descriptors[position], walked[position], hits[position])
			c.Admin.Unlimited = append(c.Admin.Unlimited, engine.Unlimited{Position: position, Reason: reason})
		}
	}
}

// A Standing is one limit on the descriptor at a position. If it has none, Rule is
// nil and Reason says why.
type Standing struct {
	Position int
	Reason   string
	// Skipped is set if the Reason is about a concurrent limit, whose permits cannot be looked at.
	Skipped *Rule

	Rule             *Rule
	Key              string
	Limit, Remaining int64
	// Wait is for a cost of 1, or for the before of the rule's cost.
	Wait, Reset algorithm.Span
}

// Standings reads a decided call from Inspect, in the order of the descriptors.
func Standings(c *engine.Call) (all []Standing) {
	for pair := range slices.Chunk(c.Charges, 2) {
		now, next := &pair[0], &pair[1]
		all = append(all, Standing{
			Position: now.Origin.Position, Rule: now.Origin.Rule.(*Rule), Key: now.Key,
			Limit: now.Limit.Capacity, Remaining: now.Verdict.Remaining, Wait: next.Verdict.Wait, Reset: now.Verdict.Reset,
		})
	}
	for _, u := range c.Admin.Unlimited {
		skipped, _ := u.Skipped.(*Rule)
		all = append(all, Standing{Position: u.Position, Reason: u.Reason, Skipped: skipped})
	}
	slices.SortStableFunc(all, func(a, b Standing) int { return cmp.Compare(a.Position, b.Position) })
	return all
}

// Erase makes a call that removes the counter of each limit that applies.
func (s *Set) Erase(c *engine.Call, domain string, descriptors [][]Entry) {
	root := s.root(domain)
	root.walk(root.respell(descriptors), nil, func(h hit) {
		if h.key != "" && c.Find(h.key) == nil {
			c.Add(h.key, erase.Limit, 1)
		}
	})
}

// Erased is how many counters a decided call from Erase found.
func Erased(c *engine.Call) (removed int) {
	for i := range c.Charges {
		if c.Charges[i].Verdict.Released {
			removed++
		}
	}
	return removed
}
