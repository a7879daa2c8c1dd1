// Package lease wraps a store so that it does not see a hot key's calls one by
// one. It is cellproxy's --sync-interval, for Go programs.
//
// A hot key's tokens are taken from the store in blocks and spent here; those
// unspent after the interval are dropped. A denied key is denied here until its
// retry time, but for at least a tenth of the interval and at most all of it.
// Tokens are paid for before they are spent, so in any span all processes
// together admit at most capacity + rate × (span + interval).
//
// Cold keys stay exact, and so does every request that is not a plain positive
// cost on one limit from gcra.Per. For the others, Remaining and ResetAfter are
// estimates up to one interval old, and a reset by another process can take as
// long to show.
package lease

import (
	"context"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/gostore"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/lease"
)

// New returns a store that may answer for a key by itself for up to interval.
// With an interval of 0 or less it returns store. It needs no closing.
func New(store gcra.Store, interval time.Duration) gcra.Store {
	if interval <= 0 {
		return store
	}
	return &leased{store: store, decider: gocall.Find(store), table: lease.New(interval)}
}

type leased struct {
	store   gcra.Store
	decider gocall.Decider
	table   *lease.Table
}

// scope is that of the calls that have no identity.
var scope = lease.Scope{User: engine.DefaultUser}

// DecideCall answers nothing locally. It drops the answers that a call makes wrong.
func (l *leased) DecideCall(ctx context.Context, c *engine.Call) {
	step := func(next engine.Store) engine.Store {
		return l.table.Wrap(next, func(*engine.Call) bool { return false })
	}
	gocall.Through(ctx, step, l.decider.DecideCall, c)
}

func (l *leased) Traits() gocall.Traits { return l.decider.Traits() }

type scratch struct {
	batch lease.Batch
	call  engine.Call
	calls [1]*engine.Call
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (l *leased) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	if err := req.Validate(); err != nil {
		return gcra.Result{}, err
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	c := &s.call
	gostore.Read(&req, c)
	if !lease.Covers(c) {
		if req.Cost < 0 {
			defer l.table.Forget(scope, c)
		}
		return l.store.Take(ctx, req)
	}
	s.calls[0] = c
	l.table.Decide(&s.batch, scope, s.calls[:], func([]*engine.Call) {
		req.Extra = c.Extra
		res, err := l.store.Take(ctx, req)
		(*cell.Result)(&res).SetVerdict(&c.Charges[0].Verdict)
		c.Err = err
	}, ctx.Done())
	return gostore.Answer(c)
}
