package rules

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/door/rulegate"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// WithValue returns a context that has a value for the named key, or cost, whose source in
// the rules is "context". Give it to the request before [Limiter.Middleware] or an interceptor
// runs. No client can forge such a value, as it can a header.
func WithValue(ctx context.Context, name, value string) context.Context {
	return rulegate.WithValue(ctx, name, value)
}

// Spend gives the final amount of the named cost, from a handler or a gRPC method that
// [Limiter.Middleware] is serving. ctx is the request's. The last amount that is given before the
// handler returns outranks the cost's "after". Spend does nothing if the request has met
// no limit with that cost, or if the amount is negative.
func Spend(ctx context.Context, cost string, amount int64) {
	if amount >= 0 {
		rulegate.Spend(ctx, cost, min(amount, algorithm.MaxInteger))
	}
}

// Spending returns d with an amount in place of the named cost's "before", as CL.CHECK's SPEND
// gives. It holds for all the descriptors of a call.
func (d Descriptor) Spending(cost string, amount int64) Descriptor {
	d.spendings = append(slices.Clip(d.spendings), spending{cost, amount})
	return d
}

type spending struct {
	cost   string
	amount int64
}

// spend applies the descriptors' spendings to a call that is yet to be decided.
func spend(set *rules.Set, c *engine.Call, domain string, descriptors []Descriptor) error {
	for _, d := range descriptors {
		for _, s := range d.spendings {
			cost, err := checkCost(set, domain, s.cost, s.amount)
			if err != nil {
				return err
			}
			cost.Spend(c, s.amount)
		}
	}
	return nil
}

func checkCost(set *rules.Set, domain, name string, amount int64) (*rules.Cost, error) {
	cost := set.Cost(domain, name)
	switch {
	case cost == nil:
		return nil, fmt.Errorf("%w: domain %q has no cost %q: use a name from the costs of its rules", gcra.ErrInvalid, domain, name)
	case amount < 0 || amount > algorithm.MaxInteger:
		return nil, fmt.Errorf("%w: the amount of %q is %d: it must be from 0 to 2^53-1", gcra.ErrInvalid, name, amount)
	}
	return cost, nil
}

// A bill is what a Decision keeps for Settle.
type bill struct {
	*rulegate.Bill
	set     *rules.Set // the rules that made it, whatever has been loaded since
	domain  string
	settled sync.Map // has each *rules.Cost that Settle has been given
}

// Settle gives the final amount of the named cost, for a decision from [Limiter.Allow] or
// [Limiter.Force]. It forces or refunds the difference to what that charged, and a refund never
// enlarges a later window. It does nothing where no limit was charged the cost, or if the cost
// has been settled before, even with an error.
func (l *Limiter) Settle(ctx context.Context, d Decision, cost string, amount int64) error {
	if d.bill == nil {
		return nil
	}
	named, err := checkCost(d.bill.set, d.bill.domain, cost, amount)
	if err != nil {
		return err
	}
	if _, again := d.bill.settled.LoadOrStore(named, true); again {
		return nil
	}
	return d.bill.Settle(ctx, l.store, named, rules.Outcome{Amount: amount, Reported: true})
}
