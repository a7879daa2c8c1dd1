package rules

import (
	"context"
	"fmt"
	"net/http"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Middleware returns a function that puts a domain's rules in front of a handler. The
// domain's sources say where in a request each key is found, and every limit that
// a request meets applies, as at the proxy's /auth. A request that meets none is exempt.
//
// The options work as in package httplimit. Key gives the source "client", and
// Policies must be nil. A Decision's Policy has the rule's name and the counter's key.
// On a store with no outage policy, Timeout replaces the second that [Options.Open] gives it,
// and the middleware has counts of its own for "on_outage: local". To share those, use outage.New.
//
// It is an error if the domain is unknown or has no sources. If a reload brings
// that about, requests are answered with 500.
func (l *Limiter) Middleware(domain string, o httplimit.Options) (func(http.Handler) http.Handler, error) {
	if o.Policies != nil {
		return nil, fmt.Errorf("%w: Options.Policies is set, but the rules choose the limits: leave it nil", gcra.ErrInvalid)
	}
	headers, err := httpreply.Headers(o.Headers).Resolve()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", gcra.ErrInvalid, err)
	}
	if err := checkSources(l.source.Set(), domain); err != nil {
		return nil, err
	}
	if l.guard != nil && o.Timeout > 0 {
		// As a deadline, Timeout would be the caller's own doing, which no on_outage answers.
		l, o.Timeout = &Limiter{source: l.source, store: l.guard(o.Timeout)}, 0
	}
	m := &middleware{limiter: l, domain: domain, client: o.Key, gate: httpgate.Gate[httplimit.Decision]{
		Cost: o.Cost, Headers: headers, Denied: o.Denied, Observe: o.Observe,
		ObserveOnly: o.ObserveOnly, FailOpen: o.FailOpen, Timeout: o.Timeout,
	}}
	if m.client == nil {
		m.client = httplimit.ByIP(httplimit.IPOptions{})
	}
	return httpgate.Middleware(m.admit), nil
}

func checkSources(set *rules.Set, domain string) error {
	if set.HasSources(domain) {
		return nil
	}
	return fmt.Errorf("%w: the rules have no domain %q with sources: correct the name, or add sources to its file", gcra.ErrInvalid, domain)
}

type middleware struct {
	limiter *Limiter
	domain  string
	client  httplimit.KeyFunc
	gate    httpgate.Gate[httplimit.Decision]
}

// admit reports whether to serve r. If not, it has answered.
func (m *middleware) admit(w http.ResponseWriter, r *http.Request) bool {
	var c engine.Call
	err := m.gate.Charge(r, func(ctx context.Context, cost int64) error { return m.charge(ctx, r, cost, &c) })
	if err != nil {
		return m.gate.Fail(w, r, err)
	}
	if len(c.Charges) == 0 {
		return true
	}
	found := decisionOf(&c)
	d := httplimit.Decision{Result: found.Result, Shadowed: found.Shadowed}
	reply, enforced := httpreply.Describe(&c)
	if !enforced {
		return m.gate.Answer(w, r, &d, nil)
	}
	d.Policy = httplimit.Policy{Name: found.Rule, Key: c.Charges[c.Binding()].Key}
	return m.gate.Answer(w, r, &d, &reply)
}

func (m *middleware) charge(ctx context.Context, r *http.Request, cost int64, c *engine.Call) error {
	set := m.limiter.source.Set()
	if err := checkSources(set, m.domain); err != nil {
		return err
	}
	cost, err := gocall.Cost(cost)
	if err != nil {
		return err
	}
	// RequestURI is what the client sent, whatever http.StripPrefix has done since.
	request := rules.Request{Client: m.client(r), Method: r.Method, Host: r.Host, Target: r.RequestURI, Header: r.Header}
	if request.Target == "" { // no server has read this request
		request.Target = r.URL.RequestURI()
	}
	set.ApplyRequest(c, m.domain, &request, cost)
	c.FailsOpen = m.gate.FailOpen
	if err := m.limiter.decide(ctx, c); err != nil && c.FailsOpen {
		// The store has no outage policy to apply the limits that did not fail, and the error would serve the request.
		noOutagePolicy.Review(&engine.Request{}, c, true, func(parts []*engine.Call) {
			for _, part := range parts {
				m.limiter.store.DecideCall(ctx, part)
			}
		})
	}
	return c.Err
}

var noOutagePolicy = policy.New(policy.Error, 0)
