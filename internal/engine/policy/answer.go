package policy

import (
	"errors"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Rule is an engine.Rule that may have a mode of its own, which outranks the Policy's.
type Rule interface {
	OutageMode() (mode Mode, set bool)
}

// modeOf returns what the charge gets in an outage.
func (p *Policy) modeOf(charge *engine.Charge) Mode {
	if rule, ok := charge.Origin.Rule.(Rule); ok {
		if mode, set := rule.OutageMode(); set {
			return mode
		}
	}
	return p.Mode
}

var soon = algorithm.Millis(1000)

// Answer decides one of r's calls in an outage, or leaves its error. Each limit that has failed
// follows its own mode. A denial outranks an error, which outranks an allowance.
func (p *Policy) Answer(r *engine.Request, c *engine.Call) {
	partial, isPartial := errors.AsType[*engine.PartialError](c.Err)
	isOutage := errors.Is(c.Err, engine.ErrOutage)
	othersStillApply := isPartial && c.FailsOpen
	if !isOutage && !othersStillApply {
		return
	}
	// A shadow limit can fail the call only where none is enforced, so that trying one out changes no answer.
	onlyShadows := !slices.ContainsFunc(c.Charges, func(charge engine.Charge) bool { return !charge.Shadow })
	keepsError := false
	var local []int
	for i := range c.Charges {
		if isPartial && partial.Errs[i] == nil {
			continue
		}
		charge, mode := &c.Charges[i], Error
		if isOutage || errors.Is(partial.Errs[i], engine.ErrOutage) {
			mode = p.modeOf(charge)
		}
		if mode == Local {
			local, charge.Verdict = append(local, i), algorithm.Verdict{}
			continue
		}
		assume(c, i, mode)
		if mode == Error && (onlyShadows || !charge.Shadow) {
			keepsError = true
		}
	}
	var localErr error
	if len(local) > 0 {
		errorRefuses := keepsError && !c.FailsOpen
		localErr = p.decideLocally(r, c, local, errorRefuses || !c.Allowed())
	}
	switch {
	case !c.Allowed():
		c.Source, c.Err = engine.Fallback, nil
	case !keepsError:
		c.Source, c.Err = engine.Fallback, localErr
	}
}

// assume gives the ith charge the verdict of an unused limit, or under Deny of one that is used up.
func assume(c *engine.Call, i int, mode Mode) {
	charge := &c.Charges[i]
	// A limit with no capacity needs no store, so it denies in every mode.
	allowed := (mode != Deny || charge.Shadow) && !charge.Limit.Blocks(charge.Cost)
	charge.Verdict = charge.Limit.Assume(c.Request(i, time.Now().UnixNano()), allowed)
	if v := &charge.Verdict; c.RetriesSoon && v.Denied && v.Wait != algorithm.Never {
		// Some clients wait for the reset, and not for the retry time.
		v.Wait, v.Reset = atMostSoon(v.Wait), atMostSoon(v.Reset)
	}
}

func atMostSoon(s algorithm.Span) algorithm.Span {
	if s.Millis >= soon.Millis {
		return soon
	}
	return s
}

// decideLocally gives verdicts to the charges at some positions. refused says that
// the call will not be allowed, whatever they are.
func (p *Policy) decideLocally(r *engine.Request, c *engine.Call, positions []int, refused bool) error {
	if len(positions) == len(c.Charges) {
		p.askLocal(r, c)
		return c.Err
	}
	part := engine.Call{Options: c.Options, FailsOpen: c.FailsOpen}
	quotaPasses := otherQuotaPasses(c, positions)
	for _, i := range positions {
		charge := c.Charges[i]
		if charge.Quota && quotaPasses {
			charge.Shadow = true // it cannot deny the call, so it must not keep the others from counting that
		}
		part.Charges = append(part.Charges, charge)
	}
	if refused {
		// This stands for the other limits, so that only forced charges are made.
		part.Add("", algorithm.Limit{Algorithm: algorithm.Closed}, 0)
	}
	p.askLocal(r, &part)
	for n, i := range positions {
		c.Charges[i].Verdict = part.Charges[n].Verdict
	}
	return part.Err
}

// askLocal has the Local state decide a call. That is a store too, and can be too full for one of the keys.
func (p *Policy) askLocal(r *engine.Request, c *engine.Call) {
	p.Local.Decide(r.Identity, c)
	if c.Err == nil {
		return
	}
	// Memory has no outages, so this does not lead back here.
	p.Review(r, c, true, func(parts []*engine.Call) {
		for _, part := range parts {
			p.Local.Decide(r.Identity, part)
		}
	})
}

// otherQuotaPasses reports whether a quota that is at none of the positions lets the call through.
func otherQuotaPasses(c *engine.Call, positions []int) bool {
	for i := range c.Charges {
		if c.Charges[i].PassesAsQuota() && !slices.Contains(positions, i) {
			return true
		}
	}
	return false
}
