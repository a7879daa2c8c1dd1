// Package policy answers calls that their store could not. It serves both the
// proxy's --on-outage and package gcra/outage.
package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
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

// Apply answers the calls that a store has failed, if the caller's credentials are
// trusted. The store is asked again only to charge those of their limits that did not fail.
func (p *Policy) Apply(store engine.Store, r *engine.Request, trusted func(engine.Credentials) bool) {
	failed := slices.ContainsFunc(r.Calls, func(c *engine.Call) bool { return c.Err != nil })
	if !failed && p.Local.Empty() {
		return
	}
	mayAnswer := failed && !r.Exact && trusted(r.Identity.Credentials)
	decide := func(parts []*engine.Call) { store.Decide(&engine.Request{Identity: r.Identity, Calls: parts}) }
	for _, c := range r.Calls {
		p.Review(r, c, mayAnswer, decide)
	}
}

// Review follows up on one of r's calls, which a store has decided or failed. decide asks that store.
func (p *Policy) Review(r *engine.Request, c *engine.Call, mayAnswer bool, decide func(parts []*engine.Call)) {
	switch {
	case c.Admin != nil: // it keeps any error, since an answer would pass for the store's
		if c.Err == nil || mayAnswer {
			engine.ForgetOutdated(p.Local, r.Identity, c)
		}
	case c.Err == nil:
		p.giveBack(r.Identity, c)
	case mayAnswer:
		p.rescue(r, c, decide)
		c.FailsOpen = false // or a policy around this one would charge the same limits again
	}
	if partial, ok := c.Err.(*engine.PartialError); ok { //nolint:errorlint // doors know an error by its type
		c.Err = partial.Err
	}
}

// rescue decides what it can of a call that the store has failed. The limits that did
// not fail keep their own verdicts, and are charged if the call may go ahead.
func (p *Policy) rescue(r *engine.Request, c *engine.Call, decide func(parts []*engine.Call)) {
	_, isPartial := errors.AsType[*engine.PartialError](c.Err)
	failedAsOne := len(c.Charges) > 1 && !isPartial
	if c.FailsOpen && failedAsOne && IsBadKey(c.Err) {
		engine.Split(c, decide) // to find out which key it is
	}
	partial, _ := errors.AsType[*engine.PartialError](c.Err)
	p.Answer(r, c)
	othersAreUncharged := partial != nil && partial.Peeked
	errorRefuses := c.Err != nil && !c.FailsOpen
	if !othersAreUncharged || errorRefuses {
		return
	}
	unanswered := c.Err
	engine.Commit(c, partial.Errs, decide)
	p.Answer(r, c)
	if c.Err == nil && c.Allowed() {
		c.Err = unanswered
	}
}

// IsBadKey reports whether a store has refused a call because of one of its keys, and charged nothing.
func IsBadKey(err error) bool {
	_, foreign := errors.AsType[algorithm.ForeignError](err)
	return foreign || rediserr.HasCode(err, "WRONGTYPE", "NOPERM") ||
		slices.ContainsFunc(keyErrors, func(keyErr error) bool { return errors.Is(err, keyErr) })
}

var keyErrors = []error{cell.ErrNotArrival, cell.ErrWrongType, keyspace.ErrFull, keyspace.ErrKeyTooLong}

// giveBack repeats, on the local state, the refunds and releases that the store has
// taken. A store that refuses writes still takes those that find nothing to change,
// and what they give back was then charged here.
func (p *Policy) giveBack(id engine.Identity, c *engine.Call) {
	for i := range c.Charges {
		charge := &c.Charges[i]
		givesBack := charge.Frees() || charge.Limit.Algorithm == permit.Release
		if !givesBack || c.Peek || p.Local.Empty() {
			continue
		}
		again := engine.Call{Charges: []engine.Charge{*charge}, Options: c.Options, Holder: c.Holder}
		p.Local.Decide(id, &again)
		if again.Err == nil && again.Charges[0].Verdict.Released {
			charge.Verdict.Released = true
		}
	}
}
