package rules

import (
	"errors"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// This file finds out how much of their limits callers have used.

// A Usage is how one counter stands.
type Usage struct {
	Limit int64
	// Used may be above the Limit.
	Used int64
	// Reset is the time until the whole limit is free.
	Reset algorithm.Span
}

// Remaining is the largest cost that would fit.
func (u Usage) Remaining() int64 { return max(0, u.Limit-u.Used) }

// measure adds a charge of nothing to a peek. No verdict says by how much a limit is overdrawn, so a count
// is looked at under the greatest capacity there is. GCRA's debt shows in the time until it resets.
func (root *domainRoot) measure(c *engine.Call, h hit, walked []Entry) {
	if h.limit.Algorithm == algorithm.Closed {
		h.limit = h.rule.limit // what was counted before an override closed it
	}
	if h.limit.Algorithm != cell.Algorithm && h.limit.Algorithm != algorithm.Closed {
		h.limit.Capacity = algorithm.MaxInteger
	}
	root.charge(c, &h, walked, 0).Force = false
}

// usageOf reads the verdict on a charge from measure.
func usageOf(measure *engine.Charge, capacity int64) Usage {
	l, v := &measure.Limit, &measure.Verdict
	u := Usage{Limit: capacity, Used: l.Capacity - v.Remaining, Reset: v.Reset}
	if l.Algorithm == cell.Algorithm && v.Reset != (algorithm.Span{}) {
		u.Used = (int64(v.Reset.Duration())-1)/l.Interval + 1 // rounded up
	}
	return u
}

// A Counter is a live counter of today's rules.
type Counter struct {
	Entries []Entry
	Rule    *Rule
	Usage
}

// Counters returns a page of a domain's live counters, of those that the caller may read. Cursors work as SCAN's do.
func (s *Set) Counters(store engine.Keeper, domain, cursor string) (next string, page []Counter, err error) {
	d := s.scope(domain)
	if !d.isKnown() {
		return "", nil, s.errNoDomain(domain)
	}
	start := d.options.KeyPrefix + "cl:"
	next, keys, err := store.ScanKeys(override.Literal(start)+"*:"+override.Literal(d.escapedName)+":*", cursor)
	if err != nil {
		return "", nil, err
	}
	var calls []*engine.Call
	var found []Counter
	for _, key := range keys {
		if h, entries, ok := d.counterAt(key, start); ok {
			c := &engine.Call{Options: engine.Options{Peek: true}}
			d.measure(c, h, entries)
			calls, found = append(calls, c), append(found, Counter{entries, h.rule, Usage{Limit: h.limit.Capacity}})
		}
	}
	store.Decide(calls)
	for i, c := range calls {
		refusesScript := rediserr.HasCode(c.Err, "NOPERM") && !rediserr.RefusesKey(c.Err)
		switch {
		case c.Err == nil:
			if found[i].Usage = usageOf(&c.Charges[0], found[i].Limit); found[i].Used > 0 {
				page = append(page, found[i])
			}
		case !policy.IsBadKey(c.Err), refusesScript:
			// It is text alone, since its kind would tell a door to send the call elsewhere.
			return "", nil, errors.New("cannot read the counters: " + c.Err.Error())
		}
	}
	return next, page, nil
}

// counterAt returns the hit that has a key today, if any does. All of the domain's keys have the given start.
func (d scope) counterAt(key, start string) (h hit, entries []Entry, ok bool) {
	usual, _, _ := strings.Cut(key, ":~") // as it is with no override
	parts := strings.SplitN(strings.TrimPrefix(usual, start), ":", 3)
	if len(parts) < 3 {
		return h, nil, false
	}
	rule, entries := d.ruleOf(patternsAsValues.Replace(parts[2]))
	if rule == nil || rule.Concurrent || usual != rule.keyPrefix+":"+parts[2] {
		return h, nil, false
	}
	h = hit{rule: rule}
	d.aim(&h, usual)
	return h, entries, h.key == key
}
