// Package chain joins the engine's steps, as the proxy's doors use them:
//
//	door ─► local answers ─► store ─► outage policy ─► ban_for ─► meter ─► door
package chain

import (
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/lease"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/override"
)

// A Chain is an engine.Store that also takes calls that need no store.
type Chain struct {
	// Store is Redis or memory, behind the Leases if there are any.
	Store engine.Store
	// Leases is nil unless hot keys are answered locally.
	Leases *lease.Table
	// Policy is nil if the Store's errors are final.
	Policy *policy.Policy
	// Trusted reports whether the Policy may answer a caller, whose rights the Store could not judge.
	Trusted func(engine.Credentials) bool
	Meter   *meter.Meter

	// The rest are nil without rules.

	// Decided is shown each call after the Policy, and starts any ban that it has earned.
	Decided func(*engine.Call)
	// Overrides and ScanKeys serve the calls of an engine.Admin, with a caller's rights.
	Overrides func(engine.Credentials) override.Store
	ScanKeys  func(caller engine.Identity, pattern, cursor string) (next string, keys []string, err error)
}

// Decide takes calls through every step.
func (c *Chain) Decide(r *engine.Request) { c.DecideIn(c.Store, r) }

// DecideIn is Decide with another store, such as the view of memory that a transaction has locked.
func (c *Chain) DecideIn(store engine.Store, r *engine.Request) {
	all := r.Calls
	if r.Calls = needingStore(all); len(r.Calls) > 0 {
		store.Decide(r)
	}
	c.conclude(store, r, all)
}

// Finish is for calls that have their verdicts or errors already, because their door
// ran them on a client's own connection. It takes them through the steps after the store.
func (c *Chain) Finish(r *engine.Request) {
	all := r.Calls
	r.Calls = needingStore(all)
	if c.Leases != nil {
		engine.ForgetOutdated(c.Leases, r.Identity, r.Calls...)
	}
	c.conclude(c.Store, r, all)
}

// conclude runs the steps after the store. It takes a request that has only its calls for
// the store, and gives it all of them back.
func (c *Chain) conclude(store engine.Store, r *engine.Request, all []*engine.Call) {
	if c.Policy != nil {
		c.Policy.Apply(store, r, c.Trusted)
	}
	if c.Decided != nil {
		for _, call := range r.Calls {
			c.Decided(call)
		}
	}
	skippedSome := len(r.Calls) < len(all)
	if r.Calls = all; skippedSome {
		c.administer(store, r)
	}
	c.Meter.Count(r)
}

// HoldsAnswers reports whether a step may have state of its own for some key. It is cheap.
// The Leases always may, since they can gain an answer while a deletion is on its way.
func (c *Chain) HoldsAnswers() bool {
	return c.Leases != nil || c.Policy != nil && !c.Policy.Local.Empty()
}

// Forget drops that state for keys that a caller has tried to delete. err is how that ended.
func (c *Chain) Forget(id engine.Identity, keys []string, err error) {
	for _, key := range keys {
		if c.Policy != nil {
			engine.Forget(c.Policy.Local, id, key, err)
		}
		if c.Leases != nil {
			engine.Forget(c.Leases, id, key, err)
		}
	}
}

// needingStore allocates only if some calls do and others do not.
func needingStore(calls []*engine.Call) []*engine.Call {
	var kept []*engine.Call
	for i, c := range calls {
		switch {
		case !c.NeedsStore() && kept == nil:
			kept = calls[:i:i]
		case c.NeedsStore() && kept != nil:
			kept = append(kept, c)
		}
	}
	if kept == nil {
		return calls
	}
	return kept
}
