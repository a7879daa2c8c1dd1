// Package gocall takes an engine call to the store that a Go program has made.
//
// gcra.Store's one method can express only plain GCRA, and cannot grow. So this
// module's stores have a second, which takes any call.
package gocall

import (
	"context"
	"errors"
	"fmt"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// MaxLimits is the most buckets, or descriptors, in one call.
const MaxLimits = 16

// ErrInvalid is gcra.ErrInvalid.
var ErrInvalid = errors.New("gcra: invalid request")

// A Decider is one of this module's stores.
type Decider interface {
	// DecideCall gives a call that has charges its verdicts or its Err. It returns
	// as soon as ctx is done, and does not touch the call afterwards.
	DecideCall(ctx context.Context, c *engine.Call)
	// Traits describes the store, with those that it wraps.
	Traits() Traits
}

// Traits are what a door may need to know of a store before it calls.
type Traits struct {
	// Err is set if the store wraps one that is no Decider.
	Err error
	// Unguarded says that the store can have outages, and no policy answers them.
	Unguarded bool
}

// Find returns a gcra.Store as a Decider, or else the first one that its Unwrap
// methods lead to. If there is none, the result refuses every call.
func Find[Store any](store Store) Decider {
	switch s := any(store).(type) {
	case Decider:
		return s
	case interface{ Unwrap() Store }:
		return Find(s.Unwrap())
	}
	return foreign{store}
}

// foreign stands for a store from another module.
type foreign struct{ store any }

func (f foreign) DecideCall(_ context.Context, c *engine.Call) { c.Err = f.Traits().Err }

func (f foreign) Traits() Traits {
	return Traits{Err: fmt.Errorf("%w: a store of type %T serves only plain calls on limits from gcra.Per: "+
		"use gcra.NewMemory or redisstore.New, or if it wraps one of those, give it the method Unwrap() gcra.Store", ErrInvalid, f.store)}
}

// Through decides a call by a step of the engine, with next behind that.
func Through(ctx context.Context, step func(next engine.Store) engine.Store, next func(context.Context, *engine.Call), c *engine.Call) {
	step(engine.StoreFunc(func(*engine.Request) { next(ctx, c) })).Decide(&engine.Request{Calls: []*engine.Call{c}})
}

// Cost checks a cost, which is negative for a refund. A refund stops at an unused
// limit, so one that is out of range is cut down.
func Cost(cost int64) (int64, error) {
	if cost > algorithm.MaxInteger {
		return 0, fmt.Errorf("%w: the cost is %d: it must be below 2^53", ErrInvalid, cost)
	}
	return max(cost, -algorithm.MaxInteger), nil
}
