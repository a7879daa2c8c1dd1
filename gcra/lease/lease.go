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
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/lease"
)

// New returns a store that may answer for a key by itself for up to interval.
// With an interval of 0 or less it returns store. It needs no closing.
func New(store gcra.Store, interval time.Duration) gcra.Store {
	if interval <= 0 {
		return store
	}
	return gocall.StoreOf(&leased{Decider: gocall.DeciderOf(store), table: lease.New(interval)}).(gcra.Store)
}

type leased struct {
	gocall.Decider
	table *lease.Table
}

func (l *leased) DecideCall(ctx context.Context, c *engine.Call) {
	if !lease.Covers(c) {
		l.Decider.DecideCall(ctx, c)
		engine.ForgetOutdated(l.table, engine.Identity{}, c)
		return
	}
	ask := func([]*engine.Call) { l.Decider.DecideCall(ctx, c) }
	l.table.Decide(engine.Identity{}, []*engine.Call{c}, ask, ctx.Done())
}
