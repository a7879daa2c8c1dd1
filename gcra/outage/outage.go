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
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/gostore"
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
	// Deny denies the call, and describes an empty bucket.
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
	g := &guarded{
		store: store, breaker: newBreaker(store, timeout), decider: gocall.Find(store),
		policy: enginepolicy.New(enginepolicy.Mode(policy), keyspace.DefaultMaxKeys), report: report,
	}
	g.shards, _ = store.(gocall.Shards)
	switch {
	case policy < Error || policy > Local:
		g.invalid = fmt.Errorf("%w: unknown outage policy %d: use Error, Allow, Deny or Local", gcra.ErrInvalid, policy)
	case timeout <= 0:
		g.invalid = fmt.Errorf("%w: the outage timeout is %v: it must be positive", gcra.ErrInvalid, timeout)
	}
	return g
}

type guarded struct {
	store   gcra.Store
	breaker *breaker
	// shards is nil for one server. Otherwise each has a breaker in byServer, by its address.
	shards   gocall.Shards
	byServer sync.Map
	decider  gocall.Decider
	policy   *enginepolicy.Policy
	report   func(error)
	invalid  error
}

func (g *guarded) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	if g.invalid != nil {
		return gcra.Result{}, g.invalid
	}
	if err := req.Validate(); err != nil {
		return gcra.Result{}, err
	}
	reset := req.Cost == cell.ResetCost
	if reset && g.policy.Mode == enginepolicy.Local {
		// Otherwise the debt of one outage would return in the next.
		if _, err := g.answer(&req, ErrUnavailable); err != nil {
			return gcra.Result{}, err
		}
	}
	if len(req.And) > 0 && g.shards != nil && !reset {
		// Only a call can show which of its buckets have failed.
		var c engine.Call
		gostore.Read(&req, &c)
		g.decide(ctx, &c)
		return gostore.Answer(&c)
	}
	var res gcra.Result
	err := g.breakerFor(req.Key).run(ctx, gcra.Bucket{Key: req.Key, Limit: req.Limit}, func(ctx context.Context) (err error) {
		res, err = g.store.Take(ctx, req)
		return err
	})
	if !errors.Is(err, ErrUnavailable) {
		return res, err
	}
	g.reportOutage(err)
	if reset {
		return gcra.Result{}, err
	}
	return g.answer(&req, err)
}

// probeLimit serves to probe with the key of any algorithm, since the error for a
// key that holds something else is an answer too.
var probeLimit = gcra.Per(1, time.Second)

func (g *guarded) DecideCall(ctx context.Context, c *engine.Call) {
	if c.Err = g.Traits().Err; c.Err != nil {
		return
	}
	c.RetriesSoon = true
	g.decide(ctx, c)
}

func (g *guarded) decide(ctx context.Context, c *engine.Call) {
	store := engine.StoreFunc(func(r *engine.Request) {
		for _, c := range r.Calls {
			g.askStore(ctx, c)
		}
	})
	g.policy.Wrap(store, func(engine.Credentials) bool { return true }).Decide(&engine.Request{Calls: []*engine.Call{c}})
}

func (g *guarded) askStore(ctx context.Context, c *engine.Call) {
	if g.shards == nil || g.shards.Together(c) {
		g.askServer(ctx, c)
	} else {
		gocall.Split(ctx, g.askServer, c)
	}
	g.reportOutage(c.Err)
}

// askServer is for a call whose keys are on one server.
func (g *guarded) askServer(ctx context.Context, c *engine.Call) {
	c.Err = g.breakerFor(c.Key()).run(ctx, gcra.Bucket{Key: c.Key(), Limit: probeLimit}, func(ctx context.Context) error {
		g.decider.DecideCall(ctx, c)
		return c.Err
	})
}

func (g *guarded) breakerFor(key string) *breaker {
	if g.shards == nil {
		return g.breaker
	}
	server := g.shards.Server(key)
	b, ok := g.byServer.Load(server)
	if !ok {
		b, _ = g.byServer.LoadOrStore(server, newBreaker(g.store, g.breaker.timeout))
	}
	return b.(*breaker)
}

func (g *guarded) Traits() gocall.Traits {
	return gocall.Traits{Err: cmp.Or(g.invalid, g.decider.Traits().Err)}
}

func (g *guarded) reportOutage(err error) {
	if g.report != nil && errors.Is(err, ErrUnavailable) {
		g.report(err)
	}
}

// answer applies the policy, which may leave the outage as the error.
func (g *guarded) answer(req *gcra.Request, outage error) (gcra.Result, error) {
	var c engine.Call
	gostore.Read(req, &c)
	c.Err = outage
	g.policy.Answer(&engine.Request{}, &c)
	return gostore.Answer(&c)
}
