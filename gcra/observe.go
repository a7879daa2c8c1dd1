package gcra

import (
	"cmp"
	"context"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// Observe returns a store that calls see after each of its calls, for logs and metrics.
// That is every call of a Limiter, a middleware, permits or rules, but for those that are
// invalid, banned or meet no rule. see runs on the caller's goroutine, and must be safe for concurrent use.
//
// Put it around packages outage and lease to see the answers that callers get,
// or inside them to see what is asked of Redis. If see is nil, it returns store.
func Observe(store Store, see func(context.Context, Event)) Store {
	if see == nil {
		return store
	}
	return &ownStore{observed{deciderOf(store), see}}
}

// An Event is one call to a store. Where the call has several limits, it describes
// the tightest, or after an error the first.
type Event struct {
	// Kind is "charge", "force", "refund", "look" or "reset", or for a permit "acquire" or "release".
	Kind string
	Key  string
	// Rule names the limit's rule, if it is from a rule file and the call is no reset.
	Rule string
	// Cost is negative for a refund, and 0 for a reset or a release. A look at a cost does not charge it.
	Cost int64
	// Result is the zero Result if Err is set. If every limit is in shadow mode, its numbers are -1.
	Result Result
	Err    error
	// Took is the time that the store took. It leaves out the sleeping in Wait.
	Took time.Duration
}

type observed struct {
	gocall.Decider
	see func(context.Context, Event)
}

func (o observed) DecideCall(ctx context.Context, c *engine.Call) {
	began := time.Now()
	o.Decider.DecideCall(ctx, c)
	e := Event{Err: c.Err, Took: time.Since(began)}
	charge := &c.Charges[0]
	if c.Err == nil {
		res, tightest := gocall.Tightest(c)
		e.Result, charge = Result(res), cmp.Or(tightest, charge)
	}
	e.Key = charge.Key
	e.Kind, e.Cost = kindOf(c, charge)
	if rule := charge.Origin.Rule; rule != nil {
		_, e.Rule = rule.Labels("")
	}
	o.see(ctx, e)
}

func kindOf(c *engine.Call, charge *engine.Charge) (kind string, cost int64) {
	switch cost = charge.SignedCost(); {
	case charge.Limit.Algorithm == permit.Release:
		return "release", 0
	case c.Holder != "":
		return "acquire", cost
	case c.Admin != nil && !c.Peek:
		return "reset", 0
	case c.Peek || cost == 0:
		return "look", cost
	case cost < 0:
		return "refund", cost
	case charge.Force:
		return "force", cost
	}
	return "charge", cost
}
