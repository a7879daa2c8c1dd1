package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// This file makes and reads the calls that inspect or reset a request's limits.

// Inspect makes a call for Standings. It looks at each limit twice: a measure shows
// how much is used, and a cost of 1 how long the next request must wait.
// The call must have an Admin.
func (s *Set) Inspect(c *engine.Call, domain string, descriptors [][]Entry) {
	d := s.scope(domain)
	walked, hits := d.respell(descriptors), make([][]hit, len(descriptors))
	d.walk(walked, nil, func(h hit) { hits[h.position] = append(hits[h.position], h) })
	c.Peek = true
	for position, given := range descriptors {
		if d.stored.HasBans() {
			if ban, banned := d.banOn(given); banned {
				c.Admin.Met = append(c.Admin.Met, engine.Met{Position: position, Rule: d.ban, Record: ban})
			}
		}
		limited := false
		for _, h := range hits[position] {
			if h.key != "" || h.overridden {
				d.inspect(c, h, walked[position])
				limited = true
			}
		}
		if !limited {
			reason := s.whyUnlimited(domain, given, walked[position], hits[position])
			c.Admin.Unlimited = append(c.Admin.Unlimited, engine.Unlimited{Position: position, Reason: reason})
		}
	}
}

// inspect is for a hit that applies, or would but for its override.
func (d scope) inspect(c *engine.Call, h hit, walked []Entry) {
	if h.overridden {
		terms, _ := d.stored.Override(h.rule.overrideID(h.rule.key(walked)))
		c.Admin.Met = append(c.Admin.Met, engine.Met{Position: h.position, Rule: h.rule, Record: override.Record{Terms: terms}})
	}
	var reason string
	switch {
	case h.isUnlimited():
		reason = "an override makes " + h.rule.cited() + " unlimited"
	case h.rule.Concurrent:
		reason = fmt.Sprintf("%s allows %d at once at --http-proxy and in Go's middleware, and other doors skip it", h.rule.cited(), h.count)
	default:
		d.measure(c, h, walked)
		d.charge(c, &h, walked, 1).Force = false
		return
	}
	c.Admin.Unlimited = append(c.Admin.Unlimited, engine.Unlimited{Position: h.position, Reason: reason, Skipped: h.rule})
}

// A Standing is one limit or ban on the descriptor at a position. If it has no limit, Rule is
// nil and Reason says why.
type Standing struct {
	Position int
	Reason   string
	// Skipped is set if the Reason is about one limit: a concurrent one, whose permits cannot be looked at, or one that is overridden.
	Skipped *Rule

	Rule *Rule
	// Source is the rule's file and line, or a ban's entries.
	Source string
	Key    string
	Usage
	// Wait is for a cost of 1, or for the before of the rule's cost.
	Wait algorithm.Span
	// Record is the ban, or the limit's override. It is nil for a limit that has none.
	Record *override.Record
}

// Standings reads a decided call from Inspect, in the order of the descriptors. A ban comes before its descriptor's limits.
func Standings(c *engine.Call) (all []Standing) {
	overrideOf := func(position int, rule engine.Rule) *override.Record {
		if i := slices.IndexFunc(c.Admin.Met, func(m engine.Met) bool { return m.Position == position && m.Rule == rule }); i >= 0 {
			return &c.Admin.Met[i].Record
		}
		return nil
	}
	for _, m := range c.Admin.Met {
		if m.Kind != override.Override {
			all = append(all, banStanding(m))
		}
	}
	for pair := range slices.Chunk(c.Charges, 2) {
		measure, next := &pair[0], &pair[1]
		position, rule := next.Origin.Position, next.Origin.Rule.(*Rule)
		all = append(all, Standing{
			Position: position, Rule: rule, Source: rule.Place(), Key: next.Key,
			Usage: usageOf(measure, next.Limit.Capacity), Wait: next.Verdict.Wait, Record: overrideOf(position, rule),
		})
	}
	for _, u := range c.Admin.Unlimited {
		skipped, _ := u.Skipped.(*Rule)
		all = append(all, Standing{Position: u.Position, Reason: u.Reason, Skipped: skipped, Record: overrideOf(u.Position, u.Skipped)})
	}
	slices.SortStableFunc(all, func(a, b Standing) int { return cmp.Compare(a.Position, b.Position) })
	return all
}

func banStanding(m engine.Met) Standing {
	var entries []string
	override.SplitID(m.ID, func(name, value string) { entries = append(entries, name+"="+value) })
	left := timeLeft(&m.Record, time.Now().UnixMilli())
	return Standing{Position: m.Position, Rule: m.Rule.(*Rule), Source: strings.Join(entries, " "), Usage: Usage{Reset: left}, Wait: left, Record: &m.Record}
}

// Erase makes a call that removes the counter of each limit that applies.
func (s *Set) Erase(c *engine.Call, domain string, descriptors [][]Entry) {
	d := s.scope(domain)
	d.walk(d.respell(descriptors), nil, func(h hit) {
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
