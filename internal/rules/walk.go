package rules

import (
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// This file is the one walk of the rules. Every door, and CL.EXPLAIN, learn from it
// which limits apply. They differ only in what they make of each.

// A hit is a rule that the descriptor at a position has reached.
type hit struct {
	position int
	rule     *Rule
	// key is empty if the rule does not apply, because it is unlimited or replaced.
	key        string
	replacedBy *Rule

	// limit and count are the rule's, or those of its override.
	limit      algorithm.Limit
	count      int64
	overridden bool
}

// aim gives a hit that applies its key and its limit. key is the one that it has with no override.
func (d scope) aim(h *hit, key string) {
	h.key, h.limit, h.count = key, h.rule.limit, h.rule.Count
	// A request's own limit has no path, and takes the place of overrides too.
	if d.stored != nil && h.rule.path != nil {
		h.applyOverride(d.stored)
	}
}

// isUnlimited reports whether the rule is, or its override.
func (h *hit) isUnlimited() bool { return h.rule.Unlimited || h.overridden && h.key == "" }

// walk visits each rule that a request reaches, in the order of its descriptors. Those
// must have been respelled. ownLimits is nil, or has each descriptor's own limit, if any.
// It returns the request's Call.Unmatched.
func (d scope) walk(descriptors [][]Entry, ownLimits []*OwnLimit, visit func(hit)) (unmatched string) {
	unmatched = d.name
	firstRules := make([]*Rule, 0, 16)
	var replacers map[string]*Rule // by the name of the rule that each replaces
	for i, entries := range descriptors {
		var first *Rule
		if n := d.follow(entries); len(n.path) == len(entries) && n.isRule() {
			first, unmatched = n.firstRule(), ""
		}
		if ownLimits != nil && ownLimits[i] != nil && d.isKnown() {
			first, unmatched = d.ownRule(*ownLimits[i], first), ""
		}
		firstRules = append(firstRules, first)
		replacers = addReplacers(replacers, first)
	}
	for i, first := range firstRules {
		for rule := first; rule != nil; rule = rule.next {
			h := hit{position: i, rule: rule, replacedBy: replacers[rule.Name]}
			if !rule.Unlimited && h.replacedBy == nil {
				d.aim(&h, rule.key(descriptors[i]))
			}
			visit(h)
		}
	}
	return unmatched
}

func addReplacers(replacers map[string]*Rule, first *Rule) map[string]*Rule {
	for rule := first; rule != nil; rule = rule.next {
		for _, name := range rule.replaces {
			if replacers == nil {
				replacers = map[string]*Rule{}
			}
			replacers[name] = rule
		}
	}
	return replacers
}

// follow takes one entry at each level, and never goes back to try another branch.
// It returns the last descriptor that it reaches.
func (n *node) follow(entries []Entry) *node {
	for _, e := range entries {
		next := n.children[e.Name].pick(e.Value)
		if next == nil {
			break
		}
		n = next
	}
	return n
}

func (c *choice) pick(value string) *node {
	if c == nil {
		return nil
	}
	if n := c.exact[value]; n != nil {
		return n
	}
	if c.networks.byPrefix != nil {
		if n := c.pickAddress(value); n != nil {
			return n
		}
	}
	if n := c.wildcards.first(value); n != nil {
		return n
	}
	return c.bare
}

// counts reports whether the hit is a limit that is charged, and needs no permit.
func (h *hit) counts() bool { return h.key != "" && !h.rule.Concurrent }

// costFor is what the rule is charged by a request that has a cost of its own.
func (r *Rule) costFor(own int64) int64 {
	switch {
	case r.Cost == nil:
		return own
	case own <= 0: // a look, or a refund in other units
		return 0
	}
	return r.Cost.Before
}

// charge adds a hit's charge to a call. walked is the descriptor that reached it.
func (root *domainRoot) charge(c *engine.Call, h *hit, walked []Entry, cost int64) *engine.Charge {
	charge := c.Add(h.key, h.limit, 0)
	charge.SetSignedCost(h.rule.costFor(cost))
	charge.Limit.Carry = true // another proxy may have another version of the rule
	charge.Shadow, charge.Force = h.rule.Shadow, h.rule.forced
	charge.Origin = engine.Origin{Rule: h.rule, Detail: h.rule.detail(walked), Position: h.position, Count: h.count}
	if h.rule.BanFor > 0 && !root.options.Shadow {
		charge.Origin.Offender = root.offender(walked)
	}
	return charge
}

// Apply adds a charge to the call for each limit that applies to a request, in the
// order of its descriptors. It leaves out descriptors that are unmatched, unlimited,
// concurrent or replaced. costs has each descriptor's, negative for a refund. Descriptors that come
// to one key are charged once, at the highest of their costs. It keeps none of its arguments.
//
// Here and in the other ways to apply rules, a banned request gets one charge, which has its verdict: see Call.NeedsStore.
func (s *Set) Apply(c *engine.Call, domain string, descriptors [][]Entry, costs []int64) {
	d := s.scope(domain)
	if d.denyIfBanned(c, descriptors) {
		return
	}
	descriptors = d.respell(descriptors)
	c.Unmatched = d.walk(descriptors, nil, func(h hit) {
		if !h.counts() {
			return
		}
		if earlier := c.Find(h.key); earlier != nil {
			earlier.SetSignedCost(max(earlier.SignedCost(), h.rule.costFor(costs[h.position])))
		} else {
			d.charge(c, &h, descriptors[h.position], costs[h.position])
		}
	})
}
