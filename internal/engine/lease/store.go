package lease

import (
	"sync"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// scratch is the working memory of one request.
type scratch struct {
	batch   Batch
	request engine.Request
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Wrap answers locally where it can, for the calls that are Leasable.
func (t *Table) Wrap(next engine.Store) engine.Store {
	covered := func(c *engine.Call) bool { return c.Leasable && Covers(c) }
	return engine.StoreFunc(func(r *engine.Request) {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		s.request = *r
		store := func(calls []*engine.Call) {
			s.request.Calls = calls
			next.Decide(&s.request)
		}
		// Calls keep their order, so each stretch of one kind goes by itself.
		for calls := r.Calls; len(calls) > 0; {
			local, n := covered(calls[0]), 1
			for n < len(calls) && covered(calls[n]) == local {
				n++
			}
			if local {
				t.Decide(&s.batch, scopeOf(r.Identity), calls[:n], store, nil)
			} else {
				store(calls[:n])
				t.ForgetOutdated(r.Identity, calls[:n])
			}
			calls = calls[n:]
		}
	})
}

func scopeOf(id engine.Identity) Scope { return Scope{User: id.Name(), DB: id.DB} }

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
