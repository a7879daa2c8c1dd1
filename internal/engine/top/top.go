// Package top keeps the most denied keys of the last five minutes, and the rules
// that denied them, in fixed memory.
package top

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
	"github.com/cellproxy/cellproxy/internal/engine"
)

const (
	// The window is the period now running and the nine before it.
	periodLength = 30 * time.Second
	periodCount  = 10

	// maxRules is how many pairs of a scope and a rule a period counts. It ignores any more.
	maxRules = 4096
)

// A scope is the hash of a user and a database.
type scope uint64

// A Tracker is safe for concurrent use.
type Tracker struct {
	seed  maphash.Seed
	epoch time.Time

	mu      sync.Mutex
	periods [periodCount]period
	latest  *period // the one that is being added to, if any
}

// A period has the denials of half a minute. It takes its memory when it first has one.
type period struct {
	ends  time.Duration // since the epoch
	keys  *summary
	rules map[ruleID]*DenyingRule
}

type ruleID struct {
	scope        scope
	domain, rule string
}

// New returns a Tracker with no denials.
func New() *Tracker { return &Tracker{seed: maphash.MakeSeed(), epoch: time.Now()} }

func (t *Tracker) scopeOf(id *engine.Identity) scope {
	const spread = 0x9e3779b97f4a7c15 // odd, so that no two databases come to the same
	return scope(maphash.String(t.seed, id.Name()) + uint64(id.DB)*spread)
}

// Record takes in the denials among one caller's calls.
func (t *Tracker) Record(id *engine.Identity, calls []*engine.Call, now time.Time) {
	owner := t.scopeOf(id)
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.periodAt(now.Sub(t.epoch))
	for _, c := range calls {
		if c.Err != nil || c.Peek || c.FollowsUp {
			continue
		}
		for i := range c.Charges {
			charge := &c.Charges[i]
			if !charge.Verdict.Denied || onlyLooks(charge) {
				continue
			}
			enforced := c.Enforces(i)
			if enforced {
				p.keys.add(owner, maphash.String(t.seed, charge.Key)^uint64(owner), charge.Key)
			}
			if charge.Origin.Rule != nil && (enforced || charge.Shadow) {
				p.countRule(owner, charge)
			}
		}
	}
}

// onlyLooks is for RL.GET, whose verdict on an empty bucket refuses nobody.
func onlyLooks(charge *engine.Charge) bool {
	return charge.Cost == 0 && charge.Limit.Algorithm == smyte.Algorithm
}

// periodAt never goes back, so a call that was overtaken counts a little late.
func (t *Tracker) periodAt(now time.Duration) *period {
	if t.latest != nil && now < t.latest.ends {
		return t.latest
	}
	number := max(now, 0) / periodLength
	p := &t.periods[number%periodCount]
	if p.keys == nil {
		p.keys = newSummary()
	}
	p.keys.clear()
	*p = period{ends: (number + 1) * periodLength, keys: p.keys, rules: map[ruleID]*DenyingRule{}}
	t.latest = p
	return p
}

func (p *period) countRule(owner scope, charge *engine.Charge) {
	id := ruleID{scope: owner}
	id.domain, id.rule = charge.Origin.Rule.Labels("")
	counts := p.rules[id]
	if counts == nil {
		if len(p.rules) == maxRules {
			return
		}
		counts = new(DenyingRule)
		p.rules[id] = counts
	}
	if charge.Shadow {
		counts.ShadowDenials++
	} else {
		counts.Denials++
	}
}

// eachPeriod visits the periods in the window. It lets denials be recorded between them.
func (t *Tracker) eachPeriod(now time.Time, visit func(*period)) {
	oldest := now.Sub(t.epoch) - (periodCount-1)*periodLength
	for i := range t.periods {
		t.mu.Lock()
		if p := &t.periods[i]; p.keys != nil && p.ends > oldest {
			visit(p)
		}
		t.mu.Unlock()
	}
}

// Keys returns the keys that a user was denied most in a database, up to most of them.
func (t *Tracker) Keys(id *engine.Identity, most int, now time.Time) []DeniedKey {
	owner, byHash := t.scopeOf(id), map[uint64]DeniedKey{}
	t.eachPeriod(now, func(p *period) {
		for i := range p.keys.counters {
			c := &p.keys.counters[i]
			if c.scope != owner {
				continue
			}
			sum, seen := byHash[c.hash]
			if !seen {
				sum.Key = p.keys.key(c)
			}
			sum.Denials += int64(c.count)
			byHash[c.hash] = sum
		}
	})
	return first(most, slices.SortedFunc(maps.Values(byHash), CompareKeys))
}

// Rules returns the rules that denied a user most in a database, up to most of them.
func (t *Tracker) Rules(id *engine.Identity, most int, now time.Time) []DenyingRule {
	owner, sums := t.scopeOf(id), map[ruleID]DenyingRule{}
	t.eachPeriod(now, func(p *period) {
		for rule, counts := range p.rules {
			if rule.scope == owner {
				sums[rule] = DenyingRule{
					Domain: rule.domain, Rule: rule.rule,
					Denials: sums[rule].Denials + counts.Denials, ShadowDenials: sums[rule].ShadowDenials + counts.ShadowDenials,
				}
			}
		}
	})
	return first(most, slices.SortedFunc(maps.Values(sums), CompareRules))
}

// first copies, so that a short answer does not keep the whole list in memory.
func first[T any](most int, all []T) []T { return slices.Clone(all[:min(most, len(all))]) }

// CompareKeys puts the most denied first.
func CompareKeys(a, b DeniedKey) int {
	if a.Denials != b.Denials {
		return cmp.Compare(b.Denials, a.Denials)
	}
	return cmp.Compare(a.Key, b.Key)
}

// CompareRules puts the rule with the most denials first.
func CompareRules(a, b DenyingRule) int {
	return cmp.Or(cmp.Compare(b.Denials, a.Denials), cmp.Compare(b.ShadowDenials, a.ShadowDenials),
		cmp.Compare(a.Domain, b.Domain), cmp.Compare(a.Rule, b.Rule))
}
