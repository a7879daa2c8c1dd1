package gcra

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
)

// A Store keeps arrival times and decides requests against them, atomically.
// It is safe for concurrent use.
//
// A store or a wrapper of your own is given the plain calls on limits from [Per]. Other
// limits, budgets, permits and rules need one of this module's stores, and fail with
// [ErrInvalid] on any other. For logs and metrics, use [Observe], which sees them all.
//
// Giving a wrapper the method Unwrap() Store is deprecated. Those other calls then go past
// it to the store inside, with their keys unchanged, and a warning is logged with slog.
type Store interface {
	// Take decides req. If it has to wait, it returns as soon as ctx is done.
	Take(ctx context.Context, req Request) (Result, error)
}

// ownStore is every Store of this module.
type ownStore struct{ decider gocall.Decider }

func (s *ownStore) Take(ctx context.Context, req Request) (Result, error) {
	if err := req.Validate(); err != nil {
		return Result{}, err
	}
	return decideRequest(ctx, s.decider, &req)
}

func deciderOf(store Store) gocall.Decider {
	if own, ok := store.(*ownStore); ok {
		return own.decider
	}
	return foreign{store}
}

func init() {
	gocall.StoreOf = func(d gocall.Decider) any { return &ownStore{d} }
	gocall.DeciderOf = func(store any) gocall.Decider {
		s, _ := store.(Store) // nil stays nil
		return deciderOf(s)
	}
}

// A Bucket is a key and the limit that applies to it.
type Bucket struct {
	Key   string
	Limit Limit
}

// A Request is one call to a Store. Most programs use a Limiter or AllowAll,
// and only wrappers see one.
type Request struct {
	Key   string
	Limit Limit
	// Cost is as for Limiter.AllowN.
	Cost int64
	// And names up to 15 more buckets, under other keys. All are charged, or none.
	And []Bucket
	// MaxWait also allows a request that would fit within that time. It is
	// charged now, and the caller must wait for Result.Delay.
	MaxWait time.Duration
	// Extra asks for up to that many more units on top of a positive Cost, if
	// they fit now. A store may grant fewer, or none.
	Extra int64
}

// Validate returns an error that wraps ErrInvalid if stores would refuse r.
func (r *Request) Validate() error {
	if err := r.Limit.validateGCRA(); err != nil {
		return err
	}
	problem := ""
	switch {
	case r.MaxWait < 0 || r.Extra < 0:
		problem = "MaxWait and Extra must not be negative"
	case r.MaxWait > r.Limit.longestWait():
		problem = "MaxWait and the time to regain the whole burst must add up to at most 200 years"
	case len(r.And) > 0 && (r.MaxWait > 0 || r.Extra > 0):
		problem = "MaxWait and Extra apply to one bucket only"
	case len(r.And) >= gocall.MaxLimits:
		problem = "at most 16 buckets can be charged together"
	}
	if problem != "" {
		return fmt.Errorf("%w: %s", ErrInvalid, problem)
	}
	for i, b := range r.And {
		if err := b.Limit.validateGCRA(); err != nil {
			return err
		}
		if b.Key == r.Key || slices.ContainsFunc(r.And[:i], func(o Bucket) bool { return o.Key == b.Key }) {
			return errRepeated(i + 1)
		}
	}
	return nil
}

func (l Limit) longestWait() time.Duration {
	return cell.MaxSpan - time.Duration(l.cell.Tolerance())
}
