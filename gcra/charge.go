package gcra

import (
	"context"
	"fmt"
	"time"
)

// AllowAll charges cost to every one of 1 to 16 buckets, or to none. The Result
// describes buckets[Result.Index].
func AllowAll(ctx context.Context, store Store, cost int64, buckets ...Bucket) (Result, error) {
	if err := checkCount(len(buckets)); err != nil {
		return Result{}, err
	}
	return decideRequest(ctx, deciderOf(store), &Request{Key: buckets[0].Key, Limit: buckets[0].Limit, Cost: cost, And: buckets[1:]})
}

// A Charge is a cost for one bucket. A cost of 0 only looks, and a negative one is a refund.
type Charge struct {
	Bucket Bucket
	Cost   int64
}

// ChargeAll is AllowAll with a cost for each bucket, such as one request and
// 500 tokens. It makes all of 1 to 16 charges, or none. The Result describes
// charges[Result.Index].
func ChargeAll(ctx context.Context, store Store, charges ...Charge) (Result, error) {
	if err := checkCount(len(charges)); err != nil {
		return Result{}, err
	}
	c := newCall()
	for _, charge := range charges {
		c.add(charge.Bucket.Key, &charge.Bucket.Limit, charge.Cost)
	}
	return c.decide(ctx, deciderOf(store))
}

// Force charges cost whether or not it fits, for work that is already done.
// Result.Allowed says whether it did fit. An overdrawn key is denied everything
// until time has paid its debt, or the charge has left the window.
func (l *Limiter) Force(ctx context.Context, key string, cost int64) (Result, error) {
	c := newCall()
	c.add(l.prefix+key, &l.limit, cost).Force = true
	return c.decide(ctx, l.decider)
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
	c := newCall()
	c.Replay, c.At = true, chargedAt.UnixMilli()
	c.add(l.prefix+key, &l.limit, -units)
	_, err := c.decide(ctx, l.decider)
	return err
}
