package rulegate

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

const (
	// renewEvery lets a permit outlast two renewals that fail.
	renewEvery = rules.PermitLife / 4
	// permitWait is what a client is told to wait for a permit, in milliseconds. The store
	// knows only when one would expire, and most are freed long before.
	permitWait = 1000
)

func isPermit(charge engine.Charge) bool { return charge.Limit.Algorithm == permit.Acquire }

// permits are those of one request.
type permits struct {
	m      *Middleware
	ctx    context.Context // the request's
	holder string

	mu      sync.Mutex // is held while the store is asked, so that no renewal can follow a release
	held    []engine.Charge
	renewal *time.Timer
}

func (m *Middleware) newPermits(ctx context.Context) *permits {
	return &permits{m: m, ctx: ctx, holder: rand.Text()}
}

// decide is for a call that has permits among its charges. No store takes those together with other limits.
// So it looks at the others, takes the permits, and then charges the others. A request that is
// denied by either kind has then taken nothing of the other, not even for a moment, unless it lost a race.
func (p *permits) decide(ctx context.Context, whole *engine.Call) {
	others, wanted := whole.Clone(), whole.Clone()
	others.Charges = slices.DeleteFunc(others.Charges, isPermit)
	wanted.Charges = slices.DeleteFunc(wanted.Charges, func(charge engine.Charge) bool { return !isPermit(charge) })
	goesOn := func(c *engine.Call) bool { return c.Allowed() && (c.Err == nil || c.FailsOpen) }

	look := others.Clone()
	look.Peek = true
	p.m.decide(ctx, look)
	if goesOn(look) {
		p.take(wanted)
	}
	if !goesOn(wanted) {
		others.Charges = slices.DeleteFunc(others.Charges, func(charge engine.Charge) bool { return !charge.Force })
	}
	p.m.decide(ctx, others)
	if !goesOn(look) && goesOn(others) { // room has come since the look
		p.take(wanted)
	}

	whole.Charges = append(others.Charges, wanted.Charges...)
	whole.Source, whole.Err = cmp.Or(others.Source, wanted.Source), cmp.Or(others.Err, wanted.Err)
	othersDeny := others.Err == nil && !others.Allowed()
	if othersDeny || !wanted.Allowed() {
		whole.Err = nil // a denial outranks an error
	}
	if !goesOn(whole) {
		p.free()
	}
}

// take asks for each of a call's permits, until one is denied.
func (p *permits) take(wanted *engine.Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renewal = time.AfterFunc(renewEvery, p.renew)
	for i := 0; i < len(wanted.Charges) && wanted.Allowed(); i++ {
		charge := &wanted.Charges[i]
		charge.Cost, charge.Quota = 1, false
		c := p.ask(*charge, false)
		wanted.Source, wanted.Err = c.Source, cmp.Or(wanted.Err, c.Err)
		if c.Err == nil {
			charge.Verdict = c.Charges[0].Verdict
		}
		switch v := &charge.Verdict; {
		case !v.Denied: // a call that failed may have taken it all the same
			p.held = append(p.held, *charge)
		case v.Wait.Duration() <= rules.PermitLife: // and so is not that of a ban
			v.Wait, v.Reset, charge.Limit.Period = algorithm.Millis(permitWait), algorithm.Millis(permitWait), permitWait
		}
	}
}

// ask does not end when the client leaves, or a permit could be taken after its release.
func (p *permits) ask(charge engine.Charge, followsUp bool) *engine.Call {
	ctx, cancel := p.m.detach(p.ctx)
	defer cancel()
	c := &engine.Call{Charges: []engine.Charge{charge}, Holder: p.holder, FollowsUp: followsUp}
	p.m.Store.DecideCall(ctx, c)
	return c
}

// renew ends no response. If the store has lost a permit, a later renewal takes the next that is free.
func (p *permits) renew() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) > 0 {
		p.renewal.Reset(renewEvery)
	}
	for _, charge := range p.held {
		p.ask(charge, true)
	}
}

// free takes nil, and may be called again. A permit that it fails to free expires.
func (p *permits) free() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.renewal != nil {
		p.renewal.Stop()
	}
	for _, charge := range p.held {
		p.ask(engine.Charge{Key: charge.Key, Limit: algorithm.Limit{Algorithm: permit.Release}, Origin: charge.Origin}, true)
	}
	p.held = nil
}
