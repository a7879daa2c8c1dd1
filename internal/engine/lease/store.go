package lease

import "github.com/cellproxy/cellproxy/internal/engine"

// Wrap answers locally where it can, for the calls that are Leasable.
func (t *Table) Wrap(next engine.Store) engine.Store {
	covered := func(c *engine.Call) bool { return c.Leasable && Covers(c) }
	return engine.StoreFunc(func(r *engine.Request) {
		all := r.Calls
		store := func(calls []*engine.Call) {
			r.Calls = calls
			next.Decide(r)
		}
		// Calls keep their order, so each stretch of one kind goes by itself.
		for calls := all; len(calls) > 0; {
			local, n := covered(calls[0]), 1
			for n < len(calls) && covered(calls[n]) == local {
				n++
			}
			if local {
				t.Decide(r.Identity, calls[:n], store, nil)
			} else {
				store(calls[:n])
				t.ForgetOutdated(r.Identity, calls[:n])
			}
			calls = calls[n:]
		}
		r.Calls = all
	})
}

// ForgetOutdated drops the local answers that these calls have made wrong: a denial
// after a refund or a reset, and tokens in hand after an overdraft.
func (t *Table) ForgetOutdated(id engine.Identity, calls []*engine.Call) {
	for _, c := range calls {
		for i := range c.Charges {
			charge := &c.Charges[i]
			overdraws := charge.Force && charge.Verdict.Denied
			if !c.Peek && (charge.Frees() || overdraws) {
				engine.Forget(t, id, charge.Key, c.Err)
			}
		}
	}
}
