package policy

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Rule is an engine.Rule that may have a mode of its own, which outranks the Policy's.
type Rule interface {
	OutageMode() (mode Mode, set bool)
}

func (p *Policy) modeOf(charge *engine.Charge) Mode {
	if rule, ok := charge.Origin.Rule.(Rule); ok {
		if mode, set := rule.OutageMode(); set {
			return mode
		}
	}
	return p.Mode
}

var soon = algorithm.Millis(1000)

// Answer decides a call in an outage, or leaves its error. Each limit follows its
// own mode. A denial outranks an error, which outranks an allowance.
func (p *Policy) Answer(id engine.Identity, c *engine.Call) {
	var local []int
	now := time.Now().UnixNano()
	for i := range c.Charges {
		charge := &c.Charges[i]
		mode := p.modeOf(charge)
		if mode == Local {
			local, charge.Verdict = append(local, i), algorithm.Verdict{}
			continue
		}
		// A limit with no capacity needs no store, so it denies in every mode.
		allowed := (mode != Deny || charge.Shadow) && !charge.Limit.Blocks(charge.Cost)
		charge.Verdict = charge.Limit.Assume(c.Request(i, now), allowed)
		if wait := &charge.Verdict.Wait; c.RetriesSoon && *wait != algorithm.Never && wait.Millis >= soon.Millis {
			*wait = soon
		}
	}
	if len(local) > 0 && len(local) == len(c.Charges) {
		c.Source, c.Err = engine.Fallback, nil
		p.Local.Decide(id, c)
		return
	}

	fails := p.fails(c)
	var localErr error
	if len(local) > 0 {
		localErr = p.decideLocally(id, c, local, fails || !c.Allowed())
	}
	switch {
	case !c.Allowed():
		c.Source, c.Err = engine.Fallback, nil
	case !fails:
		c.Source, c.Err = engine.Fallback, localErr
	}
}

// fails reports whether some limit asks for the error. A shadow limit has a say
// only where none is enforced, so that trying one out changes no answer.
func (p *Policy) fails(c *engine.Call) bool {
	onlyShadows := c.Binding() < 0
	for i := range c.Charges {
		charge := &c.Charges[i]
		if p.modeOf(charge) == Error && (onlyShadows || !charge.Shadow) {
			return true
		}
	}
	return false
}

// decideLocally gives verdicts to the charges at some positions. refused says that
// the call will not be allowed, whatever they are.
func (p *Policy) decideLocally(id engine.Identity, c *engine.Call, positions []int, refused bool) error {
	part := engine.Call{Options: c.Options}
	for _, i := range positions {
		part.Charges = append(part.Charges, c.Charges[i])
	}
	if refused {
		// This stands for the other limits, so that only forced charges are made.
		part.Add("", algorithm.Limit{Algorithm: algorithm.Closed}, 0)
	}
	p.Local.Decide(id, &part)
	for n, i := range positions {
		c.Charges[i].Verdict = part.Charges[n].Verdict
	}
	return part.Err
}
