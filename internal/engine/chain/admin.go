package chain

import (
	"context"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// administer makes the changes and runs the tasks of a request's Admins, in order and with the caller's rights.
func (c *Chain) administer(store engine.Store, r *engine.Request) {
	var changing []*engine.Call // in a row, so that they take one round trip
	for _, call := range r.Calls {
		switch {
		case call.Admin == nil || call.Err != nil:
		case call.Admin.Changes != nil:
			changing = append(changing, call)
		case call.Admin.Task != nil:
			c.change(r.Identity, changing)
			changing = nil
			call.Err = call.Admin.Task.Run(keeper{c.Overrides(r.Identity.Credentials), c, store, r.Identity})
		}
	}
	c.change(r.Identity, changing)
}

func (c *Chain) change(id engine.Identity, calls []*engine.Call) {
	if len(calls) == 0 {
		return
	}
	var changes []*override.Change
	for _, call := range calls {
		changes = append(changes, call.Admin.Changes...)
	}
	err := c.Overrides(id.Credentials).Change(context.Background(), changes)
	for _, call := range calls {
		if call.Err = err; call.Admin.Changes[0].Full {
			call.Err = override.ErrFull
		}
	}
}

// A keeper is an engine.Keeper.
type keeper struct {
	override.Store
	chain  *Chain
	store  engine.Store
	caller engine.Identity
}

func (k keeper) ScanKeys(pattern, cursor string) (next string, keys []string, err error) {
	return k.chain.ScanKeys(k.caller, pattern, cursor)
}

func (k keeper) Decide(calls []*engine.Call) {
	if len(calls) > 0 {
		k.store.Decide(&engine.Request{Identity: k.caller, Calls: calls})
	}
}
