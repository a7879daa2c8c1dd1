package rules

import (
	"context"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// An Explanation describes one limit on a descriptor, or says why it has none.
type Explanation struct {
	// Index is the position of the descriptor.
	Index int
	// Reason is set if no limit applies, and the limit's fields are then empty.
	Reason string

	// Rule names the rule, and Source is its file and line.
	Rule, Source string
	// Key is the counter's key in the store.
	Key       string
	Algorithm string
	// Limit is the whole capacity, and Remaining is what is left of it now.
	Limit, Remaining int64
	// RetryAfter is the time until a cost of 1 would fit: 0 if it does now, or gcra.Never.
	RetryAfter time.Duration
	// ResetAfter is the time until the whole capacity is free.
	ResetAfter time.Duration
	// Shadow says that the rule is in shadow_mode, and denies nothing.
	Shadow bool
	// Used is how much of the limit is used, which may be more than all of it.
	Used int64

	// Kind is "override" for a limit that has one. It is "ban" or "ban_for" where this describes a ban,
	// whose entries are in Source. Note and Until are that override's or ban's.
	Kind, Note string
	Until      time.Time
}

// Explain shows how the limits on some descriptors stand, as CL.EXPLAIN does. It
// charges nothing and ignores their costs. No outage policy answers it.
func (l *Limiter) Explain(ctx context.Context, domain string, descriptors ...Descriptor) ([]Explanation, error) {
	c, err := l.administer(ctx, (*rules.Set).Inspect, domain, descriptors)
	if err != nil {
		return nil, err
	}
	var all []Explanation
	for _, s := range rules.Standings(c) {
		e := Explanation{
			Index: s.Position, Reason: s.Reason, Key: s.Key, Limit: s.Limit, Remaining: s.Remaining(), Used: s.Used,
			RetryAfter: s.Wait.Duration(), ResetAfter: s.Reset.Duration(),
		}
		if s.Rule != nil {
			e.Rule, e.Source, e.Algorithm, e.Shadow = s.Rule.Label, s.Source, s.Rule.Algorithm, s.Rule.Shadow
		}
		if r := s.Record; r != nil {
			e.Kind, e.Note, e.Until = r.Kind.String(), r.Note, timeOf(r.Until)
		}
		all = append(all, e)
	}
	return all, nil
}

// Reset removes the counters of the limits on some descriptors, as CL.RESET does, and
// returns how many existed. No outage policy answers it.
func (l *Limiter) Reset(ctx context.Context, domain string, descriptors ...Descriptor) (removed int, err error) {
	c, err := l.administer(ctx, (*rules.Set).Erase, domain, descriptors)
	if err != nil {
		return 0, err
	}
	return rules.Erased(c), nil
}

// An adminCall fills in a call that inspects or resets limits.
type adminCall func(set *rules.Set, c *engine.Call, domain string, descriptors [][]rules.Entry)

func (l *Limiter) administer(ctx context.Context, fill adminCall, domain string, descriptors []Descriptor) (*engine.Call, error) {
	entries, _, err := read(descriptors)
	if err != nil {
		return nil, err
	}
	c := &engine.Call{Admin: new(engine.Admin)}
	fill(l.source.Set(), c, domain, entries)
	l.store.DecideCall(ctx, c)
	return c, c.Err
}
