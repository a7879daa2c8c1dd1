package lease

import "github.com/cellproxy/cellproxy/internal/engine"

// Wrap answers locally where it can, for the calls that it Covers.
func (t *Table) Wrap(next engine.Store) engine.Store {
	return engine.StoreFunc(func(r *engine.Request) {
		all := r.Calls
		store := func(calls []*engine.Call) {
			r.Calls = calls
			next.Decide(r)
		}
		// Calls keep their order, so each stretch of one kind goes by itself.
		for calls := all; len(calls) > 0; {
			local, n := Covers(calls[0]), 1
			for n < len(calls) && Covers(calls[n]) == local {
				n++
			}
			if local {
				t.Decide(r.Identity, calls[:n], store, nil)
			} else {
				store(calls[:n])
				engine.ForgetOutdated(t, r.Identity, calls[:n]...)
			}
			calls = calls[n:]
		}
		r.Calls = all
	})
}
