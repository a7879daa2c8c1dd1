// Package policy answers calls that their store could not. It serves both the
// proxy's --on-outage and package gcra/outage.
package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// A Mode says what a call gets in an outage.
type Mode int

// The modes.
const (
	Error Mode = iota // the outage itself
	Allow             // the verdicts of unused limits
	Deny              // the verdicts of limits that are used up
	Local             // a decision by the same limits, in this process's memory
)

var names = []string{"error", "allow", "deny", "local"}

// Parse finds a mode by its name.
func Parse(name string) (Mode, error) {
	mode := slices.Index(names, name)
	if mode < 0 {
		return Error, fmt.Errorf("unknown outage policy %q: use error, allow, deny or local", name)
	}
	return Mode(mode), nil
}

// A Policy is a mode, and its state.
type Policy struct {
	Mode Mode
	// Local is the state of the mode of that name.
	Local *memory.PerUser
}

// New returns a policy. maxKeys caps the state of Local.
func New(mode Mode, maxKeys int) *Policy {
	return &Policy{Mode: mode, Local: memory.NewPerUser(maxKeys)}
}

// Wrap answers the calls that next fails with an outage, for callers whose
// credentials are trusted.
func (p *Policy) Wrap(next engine.Store, trusted func(engine.Credentials) bool) engine.Store {
	return engine.StoreFunc(func(r *engine.Request) {
		next.Decide(r)
		answers := !r.Exact && slices.ContainsFunc(r.Calls, inOutage) && trusted(r.Identity.Credentials)
		if !answers && p.Local.Empty() {
			return
		}
		for _, c := range r.Calls {
			switch {
			case c.Err == nil && c.Admin != nil:
				p.forgetFreed(r.Identity, c)
			case c.Err == nil:
				p.giveBack(r.Identity, c)
			case !answers || !inOutage(c):
			case c.Admin != nil: // it keeps its error, since an answer would pass for the store's
				p.forgetFreed(r.Identity, c)
			default:
				p.Answer(r.Identity, c)
			}
		}
	})
}

// forgetFreed drops the local state of the keys that a call resets.
func (p *Policy) forgetFreed(id engine.Identity, c *engine.Call) {
	for i := range c.Charges {
		if charge := &c.Charges[i]; charge.Frees() && !c.Peek {
			engine.Forget(p.Local, id, charge.Key, c.Err)
		}
	}
}

// giveBack repeats, on the local state, the refunds and releases that the store has
// taken. A store that refuses writes still takes those that find nothing to change,
// and what they give back was then charged here.
func (p *Policy) giveBack(id engine.Identity, c *engine.Call) {
	for i := range c.Charges {
		charge := &c.Charges[i]
		givesBack := charge.Frees() || charge.Limit.Algorithm == permit.Release
		if !givesBack || c.Peek {
			continue
		}
		again := engine.Call{Charges: []engine.Charge{*charge}, Options: c.Options, Holder: c.Holder}
		p.Local.Decide(id, &again)
		if again.Err == nil && again.Charges[0].Verdict.Released {
			charge.Verdict.Released = true
		}
	}
}

func inOutage(c *engine.Call) bool { return c.Err != nil && errors.Is(c.Err, engine.ErrOutage) }
