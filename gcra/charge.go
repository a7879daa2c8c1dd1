package gcra

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// This file has the calls that a Request cannot express.

// A Charge is a cost for one bucket. A cost of 0 only looks, and a negative one is a refund.
type Charge struct {
	Bucket Bucket
	Cost   int64
}

// ChargeAll is AllowAll with a cost for each bucket, such as one request and
// 500 tokens. It makes all of 1 to 16 charges, or none. The Result describes
// charges[Result.Index].
func ChargeAll(ctx context.Context, store Store, charges ...Charge) (Result, error) {
	if len(charges) == 0 || len(charges) > gocall.MaxLimits {
		return Result{}, fmt.Errorf("%w: there are %d buckets: give 1 to 16", ErrInvalid, len(charges))
	}
	c := newCall()
	for i := range charges {
		bucket := &charges[i].Bucket
		if c.Find(bucket.Key) != nil {
			return Result{}, fmt.Errorf("%w: bucket %d repeats a key: give each limit its own", ErrInvalid, i)
		}
		if err := addCharge(c, bucket.Key, &bucket.Limit, charges[i].Cost); err != nil {
			return Result{}, err
		}
	}
	return decideCall(ctx, gocall.Find(store), c)
}

// Force charges cost whether or not it fits, for work that is already done.
// Result.Allowed says whether it did fit. An overdrawn key is denied everything
// until time has paid its debt, or the charge has left the window.
func (l *Limiter) Force(ctx context.Context, key string, cost int64) (Result, error) {
	return l.charge(ctx, key, cost, func(c *engine.Call) { c.Charges[0].Force = true })
}

// Refund gives back units of a charge that was made at chargedAt, even if the key
// stays overdrawn. Unlike a negative cost, it cannot enlarge a later window than
// the one that was charged. It is not safe to retry.
func (l *Limiter) Refund(ctx context.Context, key string, units int64, chargedAt time.Time) error {
	if units < 0 {
		return fmt.Errorf("%w: a refund of %d units: give 0 or more", ErrInvalid, units)
	}
	if chargedAt.Unix() < 0 {
		return fmt.Errorf("%w: a refund for a charge at %v: give the time at which it was made", ErrInvalid, chargedAt)
	}
	// A time in the future would hold the key until then.
	if now := time.Now(); chargedAt.After(now) {
		chargedAt = now
	}
	_, err := l.charge(ctx, key, -units, func(c *engine.Call) { c.Replay, c.At = true, chargedAt.UnixMilli() })
	return err
}

// allowInWindow is AllowN for every algorithm but GCRA. Building a call would take
// a third of a memory store's time, so it tries that store's short way first.
func (l *Limiter) allowInWindow(ctx context.Context, key string, cost int64) (Result, error) {
	if m, ok := l.decider.(*memoryStore); ok && l.limit.valid {
		var v algorithm.Verdict
		if memory.Count(m.space, l.prefix+key, &l.general, cost, &v) {
			return Result(cell.ResultOf(&v, l.general.Capacity)), nil
		}
	}
	return l.charge(ctx, key, cost, nil)
}

// charge makes a call of one charge, which adjust may change if it is not nil.
func (l *Limiter) charge(ctx context.Context, key string, cost int64, adjust func(*engine.Call)) (Result, error) {
	c := newCall()
	if err := addCharge(c, l.prefix+key, &l.limit, cost); err != nil {
		return Result{}, err
	}
	if adjust != nil {
		adjust(c)
	}
	return decideCall(ctx, l.decider, c)
}

var calls = sync.Pool{New: func() any { return new(engine.Call) }}

func newCall() *engine.Call { return calls.Get().(*engine.Call) }

func addCharge(c *engine.Call, key string, limit *Limit, cost int64) error {
	if !limit.valid {
		return limit.Validate()
	}
	cost, err := gocall.Cost(cost)
	if err == nil {
		c.Add(key, limit.general(), 0).SetSignedCost(cost)
	}
	return err
}

// decideCall uses up a call from newCall.
func decideCall(ctx context.Context, store gocall.Decider, c *engine.Call) (res Result, err error) {
	store.DecideCall(ctx, c)
	if err = c.Err; err == nil {
		res = Result(c.Result())
	}
	c.Reset()
	calls.Put(c)
	return res, err
}
