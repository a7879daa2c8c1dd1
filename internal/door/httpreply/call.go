package httpreply

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// Describe returns the decision on a call that rules made, or false if no limit
// of it is enforced.
func Describe(c *engine.Call) (d Decision, limited bool) {
	binding := c.Binding()
	if binding < 0 {
		return d, false
	}
	charge := &c.Charges[binding]
	d = Decision{
		Allowed: c.Allowed(), Banned: c.Source == engine.Ban, Policy: policyOf(charge), Remaining: charge.Verdict.Remaining,
		RetryAfter: c.Wait().Duration(), ResetAfter: charge.Verdict.Reset.Duration(), Interval: time.Duration(charge.Limit.Interval),
	}
	for i := range c.Charges {
		if !c.Charges[i].Shadow {
			d.Policies = append(d.Policies, policyOf(&c.Charges[i]))
		}
	}
	return d, true
}

// IsExcess reports whether a call failed because too much was asked: too many calls at
// once, too many keys, or too long a key. Visitors can bring that about, so it is
// no reason to let a request through, as an outage may be.
func IsExcess(err error) bool {
	return errors.Is(err, engine.ErrOverloaded) || errors.Is(err, keyspace.ErrFull) || errors.Is(err, keyspace.ErrKeyTooLong)
}

func policyOf(charge *engine.Charge) Policy {
	l := &charge.Limit
	window := l.Period * algorithm.Millisecond
	switch {
	case l.Schedule != nil:
		start, end := l.Schedule.PeriodAt(time.Now().UnixMilli())
		window = (end - start) * algorithm.Millisecond
	case l.Interval > 0:
		window = l.Capacity * l.Interval
	}
	_, name := charge.Origin.Rule.Labels("")
	return Policy{Name: name, Limit: l.Capacity, Window: time.Duration(window)}
}
