// Package outage keeps a limiter answering while its store cannot: when Redis
// is down, frozen, loading, read-only or full.
//
// A caller's own mistake is never an outage, and comes back as it is: an invalid
// request, an ended context, missing credentials or rights, a key that holds
// something else, or a memory store at its cap. Nor is a call that times out
// behind this process's own calls, while Redis is answering those.
package outage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	enginepolicy "github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// A Policy says how to answer a call that the store cannot. A burst of 0 needs
// no store, so it is denied under every policy.
type Policy int

const (
	// Error returns an error that wraps ErrUnavailable.
	Error Policy = iota
	// Allow allows the call, and describes a bucket that was full.
	Allow
	// Deny denies the call, and describes an empty bucket that is free again within a second.
	// So Limiter.Wait keeps trying until its deadline.
	Deny
	// Local applies the same limit from this process's memory, where every key
	// starts full. What it admits is not charged to the store afterwards.
	Local
)

// ErrUnavailable is wrapped, with the cause, by the errors of an outage.
var ErrUnavailable = fmt.Errorf("outage: %w", engine.ErrOutage)

// New returns a store that answers by policy when store refuses for a reason of
// its own, or has not answered within timeout. A call that timed out may have
// been charged all the same. A Reset that store missed is an error under every
// policy. A rule's on_outage outranks policy.
//
// Once store has answered nothing for a whole timeout, calls skip it and do not
// wait. Probes, which charge nothing, then look for its return in the
// background. There is nothing to close. On a cluster or a ring, all this holds
// for each server, and the policy answers only for the limits on those that failed.
//
// With this module's stores, time that the program spends waiting for a CPU does
// not count toward timeout.
//
// Unless report is nil, each call that store did not decide passes it an error
// that wraps ErrUnavailable, on the caller's goroutine.
//
// If policy is unknown or timeout is not positive, every call returns an error
// that wraps gcra.ErrInvalid.
func New(store gcra.Store, policy Policy, timeout time.Duration, report func(error)) gcra.Store {
	next := gocall.DeciderOf(store)
	g := &guarded{
		traits: next.Traits(), breaker: newBreaker(next, timeout),
		policy: enginepolicy.New(enginepolicy.Mode(policy), keyspace.DefaultMaxKeys), report: report,
	}
	switch {
	case policy < Error || policy > Local:
		g.invalid = fmt.Errorf("%w: unknown outage policy %d: use Error, Allow, Deny or Local", gcra.ErrInvalid, policy)
	case timeout <= 0:
		g.invalid = fmt.Errorf("%w: the outage timeout is %v: it must be positive", gcra.ErrInvalid, timeout)
	}
	return gocall.StoreOf(g).(gcra.Store)
}

type guarded struct {
	traits gocall.Traits // of the store inside
	// breaker is for a store of one server. With shards, each has its own in byServer, by its address.
	breaker  *breaker
	byServer sync.Map
	policy   *enginepolicy.Policy
	report   func(error)
	invalid  error
}

func (g *guarded) DecideCall(ctx context.Context, c *engine.Call) {
	c.Err = g.invalid
	if c.Err == nil && !gocall.IsRequest(c) {
		c.Err = g.traits.Err // which an open breaker would hide
	}
	if c.Err != nil {
		return
	}
	c.RetriesSoon = true
	if c.SkipsStore {
		c.Err = ErrUnavailable
	} else {
		g.askStore(ctx, c)
	}
	g.policy.Review(&engine.Request{}, c, true, func(parts []*engine.Call) {
		for _, part := range parts {
			g.askStore(ctx, part)
		}
	})
}

func (g *guarded) askStore(ctx context.Context, c *engine.Call) {
	if shards := g.traits.Shards; shards == nil || shards.Together(c) {
		g.askServer(ctx, c)
	} else {
		gocall.Split(ctx, g.askServer, c)
	}
	if g.report != nil && errors.Is(c.Err, ErrUnavailable) {
		g.report(c.Err)
	}
}

// askServer is for a call whose keys are on one server.
func (g *guarded) askServer(ctx context.Context, c *engine.Call) {
	b := g.breaker
	if g.traits.Shards != nil {
		server := g.traits.Shards.Server(c.Key())
		found, ok := g.byServer.Load(server)
		if !ok {
			found, _ = g.byServer.LoadOrStore(server, newBreaker(b.store, b.timeout))
		}
		b = found.(*breaker)
	}
	c.Err = b.run(ctx, c)
}

func (g *guarded) Traits() gocall.Traits {
	return gocall.Traits{Err: cmp.Or(g.invalid, g.traits.Err), Foreign: g.traits.Foreign, Overrides: g.traits.Overrides, Redis: g.traits.Redis}
}
