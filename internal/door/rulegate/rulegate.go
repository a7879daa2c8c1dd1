// Package rulegate is the middleware that puts rules in front of an HTTP handler, for
// package gcra/rules and --http-proxy alike. It is the only door that sees the response.
//
//	take permits ─► charge the limits ─► the handler ─► settle each cost ─► free the permits
//	 permits.go        rulegate.go       exchange.go        bill.go           permits.go
package rulegate

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A Store decides calls, as a gocall.Decider does.
type Store interface {
	DecideCall(ctx context.Context, c *engine.Call)
}

// A Middleware applies one domain's rules.
type Middleware struct {
	Rules  *rules.Live
	Domain string
	Store  Store
	// Client gives the source of that name.
	Client func(*http.Request) string
	Gate   httpgate.Gate[httplimit.Decision]

	// Decided, if set, is given each request as one call, however many the store was asked.
	Decided func(c *engine.Call, began time.Time)
	// Settled is told how each cost of a served request ended: with a final amount or
	// without, and with any error from the store.
	Settled func(cost *rules.Cost, hasAmount bool, err error)
}

// CheckSources says why a domain cannot be applied to HTTP requests.
func CheckSources(set *rules.Set, domain string) error {
	if set.HasSources(domain) {
		return nil
	}
	return fmt.Errorf("%w: the rules have no domain %q with sources: correct the name, or add sources to its file", gcra.ErrInvalid, domain)
}

// Wrap puts the rules in front of a handler.
func (m *Middleware) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, c := time.Now(), new(engine.Call)
		var held *permits
		var bill *Bill
		defer func() { held.free() }()
		c.Err = m.Gate.Charge(r, func(ctx context.Context, cost int64) error {
			if err := m.apply(c, r, cost); err != nil {
				return err
			}
			bill = NewBill(c)
			if slices.ContainsFunc(c.Charges, isPermit) {
				held = m.newPermits(r.Context())
				held.decide(ctx, c)
			} else {
				m.decide(ctx, c)
			}
			return c.Err
		})
		if m.Decided != nil {
			m.Decided(c, began)
		}
		if !m.answer(w, r, c) {
			return
		}
		if bill != nil {
			m.serveAndSettle(next, w, r, bill)
		} else {
			m.Gate.Serve(next, w, r)
		}
	})
}

// apply adds a charge to the call for each limit that r meets.
func (m *Middleware) apply(c *engine.Call, r *http.Request, cost int64) error {
	set := m.Rules.Set()
	if err := CheckSources(set, m.Domain); err != nil {
		return err
	}
	cost, err := gocall.Cost(cost)
	if err != nil {
		return err
	}
	request := rules.Request{
		Client: m.Client(r), Method: r.Method, Host: r.Host, Header: r.Header, HoldsPermits: true,
		Target: r.RequestURI, // what the client sent, whatever http.StripPrefix has done since
		Other:  func(name string) string { return valueIn(r.Context(), name) },
	}
	if request.Target == "" { // no server has read this request
		request.Target = r.URL.RequestURI()
	}
	set.ApplyRequest(c, m.Domain, &request, cost)
	c.FailsOpen = m.Gate.FailOpen
	return nil
}

var noOutagePolicy = policy.New(policy.Error, 0)

// decide is for a call that has no permits.
func (m *Middleware) decide(ctx context.Context, c *engine.Call) {
	if len(c.Charges) == 0 {
		return
	}
	m.Store.DecideCall(ctx, c)
	if c.Err != nil && c.FailsOpen {
		// The store has no outage policy to apply the limits that did not fail, and the error would serve the request.
		noOutagePolicy.Review(&engine.Request{}, c, true, func(parts []*engine.Call) {
			for _, part := range parts {
				m.Store.DecideCall(ctx, part)
			}
		})
	}
}

// answer reports whether to serve r. If not, it has answered.
func (m *Middleware) answer(w http.ResponseWriter, r *http.Request, c *engine.Call) bool {
	if c.Err != nil {
		return m.Gate.Fail(w, r, c.Err)
	}
	if len(c.Charges) == 0 {
		return true
	}
	// Free permits are few, so the headers would always describe those, and never the limits that a client can plan by.
	c.Charges = slices.DeleteFunc(c.Charges, func(charge engine.Charge) bool { return isPermit(charge) && !charge.Verdict.Denied })
	result, tightest := gocall.Tightest(c)
	d := httplimit.Decision{Result: gcra.Result(result), Shadowed: Shadowed(c)}
	reply, enforced := httpreply.Describe(c)
	if !enforced {
		return m.Gate.Answer(w, r, &d, nil)
	}
	d.Index, d.Policy = tightest.Origin.Position, httplimit.Policy{Name: reply.Policy.Name, Key: tightest.Key}
	return m.Gate.Answer(w, r, &d, &reply)
}

// Shadowed names the first rule that would have denied a call but for its shadow_mode, if any.
func Shadowed(c *engine.Call) string {
	for i := range c.Charges {
		if charge := &c.Charges[i]; charge.Shadow && charge.Verdict.Denied {
			_, label := charge.Origin.Rule.Labels("")
			return label
		}
	}
	return ""
}

// detach returns the context for a call that must be made even if the client has left.
func (m *Middleware) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx = context.WithoutCancel(ctx)
	if m.Gate.Timeout > 0 {
		return context.WithTimeout(ctx, m.Gate.Timeout)
	}
	return ctx, func() {}
}
