// Package gocall is the door for Go programs. The packages under gcra each turn
// what they are asked into an engine call, and give that to a Decider.
//
//	gcra.Limiter ─┐                                        ┌─► memory
//	permit ───────┼─► gcra.Observe, outage and lease, as ──┼─► redisstore
//	rules ────────┘   the program has wrapped its store    └─► a foreign store's Take
//
// Programs hold a gcra.Store, whose one method can express only plain GCRA and cannot
// grow. Each of this module's stores is a Decider inside a gcra.Store.
package gocall

import (
	"context"
	"errors"
	"fmt"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// MaxLimits is the most buckets, or descriptors, in one call.
const MaxLimits = 16

// ErrInvalid is gcra.ErrInvalid.
var ErrInvalid = errors.New("gcra: invalid request")

// A Decider is a store, or a step in front of one.
type Decider interface {
	// DecideCall gives a call that has charges its verdicts or its Err. It returns
	// as soon as ctx is done, and does not touch the call afterwards.
	DecideCall(ctx context.Context, c *engine.Call)
	// Traits describes the store, with those that it wraps.
	Traits() Traits
}

// Package gcra sets these, so that the packages under it can share two functions that
// it does not export. Each any is a gcra.Store, which this package cannot import.
var (
	// DeciderOf returns the Decider that a store's calls go to.
	DeciderOf func(store any) Decider
	// StoreOf returns a Decider as a store, which has Take.
	StoreOf func(Decider) any
)

// Traits are what a door may need to know of a store before it calls.
type Traits struct {
	// Err is set if the store cannot serve every call, and says why.
	Err error
	// Foreign says that calls can reach code from another module.
	Foreign bool
	// Unguarded says that the store can have outages, and no policy answers them.
	Unguarded bool
	// Shards is nil if the keys are on one server.
	Shards Shards
	// Overrides or Redis is where the store keeps overrides and bans.
	Overrides *override.Table
	Redis     override.Redis
}

// A RequestOrigin is the Origin.Rule of each charge in a call that a gcra.Request can
// express. Only such a call can go to a foreign store.
type RequestOrigin interface {
	engine.Rule
	IsRequest()
}

// IsRequest reports whether the call has a RequestOrigin.
func IsRequest(c *engine.Call) bool {
	_, ok := c.Charges[0].Origin.Rule.(RequestOrigin)
	return ok
}

// Tightest returns the outcome of a call that may have shadows or quotas, and the charge
// that it describes. If no limit is enforced, that is nil, and the numbers are -1.
func Tightest(c *engine.Call) (cell.Result, *engine.Charge) {
	i := c.Binding()
	if i < 0 {
		return cell.Result{Allowed: true, Limit: -1, Remaining: -1, Index: -1}, nil
	}
	charge := &c.Charges[i]
	res := cell.ResultOf(&charge.Verdict, charge.Limit.Capacity)
	res.Index = i
	if res.Allowed = c.Allowed(); !res.Allowed {
		res.RetryAfter = c.Wait().Duration()
	}
	return res, charge
}

// Cost checks a cost, which is negative for a refund. A refund stops at an unused
// limit, so one that is out of range is cut down.
func Cost(cost int64) (int64, error) {
	if cost > algorithm.MaxInteger {
		return 0, fmt.Errorf("%w: the cost is %d: it must be below 2^53", ErrInvalid, cost)
	}
	return max(cost, -algorithm.MaxInteger), nil
}
