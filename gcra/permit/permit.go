// Package permit caps how many things happen at once, such as a customer's
// running exports. Each permit ends by itself, so a holder that dies leaks nothing.
//
// On Redis, permits are shared with other processes and with CL.ACQUIRE.
package permit

import (
	"context"
	"fmt"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Limiter has the same number of permits for every key. It is safe for concurrent use.
type Limiter struct {
	store   gocall.Decider
	limit   algorithm.Limit
	invalid error
}

// New returns a Limiter that lets each key have most permits at once. Each lasts
// for ttl, rounded up to a millisecond. If most is negative, or ttl is not
// positive, the methods return an error that wraps gcra.ErrInvalid.
func New(store gcra.Store, most int64, ttl time.Duration) *Limiter {
	l := &Limiter{store: gocall.DeciderOf(store)}
	switch {
	case most < 0 || most > algorithm.MaxInteger:
		l.invalid = fmt.Errorf("%w: %d permits: the number must be from 0 to 2^53-1", gcra.ErrInvalid, most)
	case ttl <= 0 || ttl > cell.MaxSpan:
		l.invalid = fmt.Errorf("%w: permits that last for %v: the time must be positive, and at most 200 years", gcra.ErrInvalid, ttl)
	default:
		l.limit, l.invalid = algorithm.NewLimit(permit.Acquire, most, most, algorithm.SpanOf(ttl).RoundUp())
	}
	return l
}

// Acquire takes one of key's permits for id, if one is free now. id is 1 to 1,024
// bytes that no other holder uses. The same id again renews its permit and takes
// no second one, so a retry is safe.
//
// After a denial, Result.RetryAfter is the time until a permit expires, though
// one may be released sooner. Result.ResetAfter is always 0.
func (l *Limiter) Acquire(ctx context.Context, key, id string) (gcra.Result, error) {
	c := engine.Call{Holder: id}
	c.Add(key, l.limit, 1)
	if err := l.decide(ctx, &c); err != nil {
		return gcra.Result{}, err
	}
	res := gcra.Result(c.Result())
	res.ResetAfter = 0 // only an outage policy would give one
	return res, nil
}

// Release ends id's permit, and reports whether it was still held.
func (l *Limiter) Release(ctx context.Context, key, id string) (held bool, err error) {
	c := engine.Call{Holder: id}
	charge := c.Add(key, algorithm.Limit{Algorithm: permit.Release}, 0)
	if err := l.decide(ctx, &c); err != nil {
		return false, err
	}
	return charge.Verdict.Released, nil
}

func (l *Limiter) decide(ctx context.Context, c *engine.Call) error {
	if l.invalid != nil {
		return l.invalid
	}
	if !permit.ValidHolder(c.Holder) {
		return fmt.Errorf("%w: the id has %d bytes: give each holder its own of 1 to 1024, such as a UUID", gcra.ErrInvalid, len(c.Holder))
	}
	l.store.DecideCall(ctx, c)
	return c.Err
}
