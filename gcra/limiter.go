package gcra

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
)

// Errors of Wait. Nothing was charged.
var (
	ErrNeverFits = errors.New("gcra: the cost is over the burst, so no wait makes it fit")
	// ErrDeadline also matches context.DeadlineExceeded.
	ErrDeadline = fmt.Errorf("gcra: the wait would outlast the deadline: %w", context.DeadlineExceeded)
)

// A Limiter applies one limit to any number of keys. It is safe for concurrent use.
type Limiter struct {
	store    Store
	decider  gocall.Decider
	shortcut shortcut
	limit    Limit
	prefix   string
}

// New returns a Limiter. If limit is invalid, its methods say so.
func New(store Store, limit Limit) *Limiter {
	decider := deciderOf(store)
	return &Limiter{store: store, decider: decider, shortcut: shortcutTo(decider, &limit), limit: limit}
}

// WithPrefix returns a Limiter that puts prefix, after any prefix that l has,
// before every key. Limiters that share a store and a key share its debt.
func (l *Limiter) WithPrefix(prefix string) *Limiter {
	prefixed := *l
	prefixed.prefix += prefix
	return &prefixed
}

// Store returns the store that was given to New.
func (l *Limiter) Store() Store { return l.store }

// Bucket returns key, with the prefix, and the limit: for AllowAll or a Charge.
func (l *Limiter) Bucket(key string) Bucket { return Bucket{Key: l.prefix + key, Limit: l.limit} }

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	return l.AllowN(ctx, key, 1)
}

// AllowN charges cost to key if it fits now, and otherwise charges nothing.
// A cost of 0 only looks. A negative cost is a refund, which stops at a full
// bucket, and is given even if the key stays overdrawn.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int64) (res Result, err error) {
	if l.shortcut.charge(l.prefix, key, cost, &res) {
		return res, nil
	}
	return decideRequest(ctx, l.decider, &Request{Key: l.prefix + key, Limit: l.limit, Cost: cost})
}

// Reset gives key its whole capacity back.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	_, err := l.AllowN(ctx, key, cell.ResetCost)
	return err
}

// Wait is WaitN with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN takes the next free slot for cost, and sleeps until it comes. So
// callers go ahead in the order in which they reached the store.
//
// It fails at once, with ErrDeadline, if the slot is after ctx's deadline. A
// caller whose ctx is cancelled while it sleeps loses its slot: giving that
// back would let a newcomer share a slot with a caller further down the queue.
//
// Only a limit from Per has slots. Under any other, WaitN sleeps until there should
// be room and tries again, so callers go ahead in no particular order.
func (l *Limiter) WaitN(ctx context.Context, key string, cost int64) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		maxWait := l.limit.longestWait()
		deadline, bounded := ctx.Deadline()
		if bounded {
			maxWait = min(maxWait, max(0, time.Until(deadline)))
		}
		res, err := decideRequest(ctx, l.decider, &Request{Key: l.prefix + key, Limit: l.limit, Cost: cost, MaxWait: maxWait})
		switch {
		case err != nil:
			return err
		case res.Allowed:
			return sleep(ctx, res.Delay)
		case res.RetryAfter == Never:
			return ErrNeverFits
		case bounded && l.limit.waitFor(cost, res) > time.Until(deadline):
			return ErrDeadline
		}
		// There is time but no slot, as in a window, or under an outage policy that denies.
		if err := sleep(ctx, max(res.RetryAfter, time.Millisecond)); err != nil {
			return err
		}
	}
}

// waitFor is the whole wait of a denied cost. RetryAfter leaves out MaxWait.
func (l Limit) waitFor(cost int64, denial Result) time.Duration {
	if !l.isGCRA() {
		return denial.RetryAfter
	}
	room := time.Duration(l.Burst()-max(cost, 0)) * l.Interval()
	return max(denial.RetryAfter, denial.ResetAfter-room)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
