package gcra

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// A call is how this package asks a store: newCall, then add for each bucket, then decide.
type call struct {
	engine.Call
	// plain is set if a foreign store's Take could serve the call.
	plain  bool
	origin origin
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall() *call { return calls.Get().(*call) }

// add appends a charge. If that is invalid, it sets the call's Err too.
func (c *call) add(key string, limit *Limit, cost int64) *engine.Charge {
	repeated := c.Find(key) != nil
	charge := c.Add(key, limit.general(), 0)
	if c.plain {
		charge.Origin = engine.Origin{Rule: &c.origin, Position: len(c.Charges) - 1}
	}
	switch {
	case c.Err != nil:
	case !limit.valid:
		c.Err = limit.Validate()
	case repeated:
		c.Err = errRepeated(len(c.Charges) - 1)
	case c.plain && (cost > 0 || cost == cell.ResetCost):
		charge.Cost = cost // plain GCRA has no bound on these
	default:
		cost, c.Err = gocall.Cost(cost)
		charge.SetSignedCost(cost)
	}
	return charge
}

// decide has the store decide the call, and uses the call up.
func (c *call) decide(ctx context.Context, store gocall.Decider) (res Result, err error) {
	if c.Err == nil {
		store.DecideCall(ctx, &c.Call)
	}
	switch err = c.Err; {
	case err != nil:
	case c.origin.answered:
		res = c.origin.answer
	default:
		res = Result(c.Result())
	}
	c.Reset()
	c.plain, c.origin = false, origin{}
	calls.Put(c)
	return res, err
}

// decideRequest makes the call for one cost on some buckets. Unlike Store.Take, it takes any limits.
func decideRequest(ctx context.Context, store gocall.Decider, req *Request) (res Result, err error) {
	if len(req.And) == 0 && req.MaxWait == 0 && req.Extra == 0 {
		if short := shortcutTo(store, &req.Limit); short.charge("", req.Key, req.Cost, &res) {
			return res, nil
		}
	}
	c := newCall()
	c.plain = req.Limit.isGCRA() && !slices.ContainsFunc(req.And, func(b Bucket) bool { return !b.Limit.isGCRA() })
	if c.plain {
		c.origin.request = *req
	}
	if c.plain && req.Cost >= 0 { // only these can wait, take extra or be answered by a lease
		c.MaxWait, c.Extra, c.Leasable = req.MaxWait, req.Extra, len(req.And) == 0
	}
	if req.Cost == cell.ResetCost {
		c.Admin = new(engine.Admin)
	}
	c.add(req.Key, &req.Limit, req.Cost)
	for i := range req.And {
		c.add(req.And[i].Key, &req.And[i].Limit, req.Cost)
	}
	return c.decide(ctx, store)
}

func checkCount(buckets int) error {
	if buckets < 1 || buckets > gocall.MaxLimits {
		return fmt.Errorf("%w: there are %d buckets: give 1 to 16", ErrInvalid, buckets)
	}
	return nil
}

func errRepeated(bucket int) error {
	return fmt.Errorf("%w: bucket %d repeats a key: give each limit its own", ErrInvalid, bucket)
}
