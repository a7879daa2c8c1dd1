package rules

import (
	"fmt"
	"net/http"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/door/rulegate"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Middleware returns a function that puts a domain's rules in front of a handler. The
// domain's sources say where in a request each key is found, and every limit that
// a request meets applies, as at the proxy's /auth. A request that meets none is exempt.
// It also holds the permits of concurrent limits while the handler runs, and settles each cost afterwards.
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
	if err := rulegate.CheckSources(l.source.Set(), domain); err != nil {
		return nil, err
	}
	store := l.store
	if l.guard != nil && o.Timeout > 0 {
		// As a deadline, Timeout would be the caller's own doing, which no on_outage answers.
		store, o.Timeout = l.guard(o.Timeout), 0
	}
	var logs gocall.LogPace
	m := &rulegate.Middleware{
		Rules: l.source, Domain: domain, Store: store, Client: o.Key,
		Gate: httpgate.Gate[httplimit.Decision]{
			Cost: o.Cost, Headers: headers, Denied: o.Denied, Observe: o.Observe,
			ObserveOnly: o.ObserveOnly, FailOpen: o.FailOpen, Timeout: o.Timeout,
		},
		Settled: func(cost *rules.Cost, hasAmount bool, err error) {
			if (err != nil || !hasAmount) && logs.Due() {
				l.log.Warn("rules: a cost was not settled, so its before stands", "cost", cost.Name, "has_amount", hasAmount, "error", err)
			}
		},
	}
	if m.Client == nil {
		m.Client = httplimit.ByIP(httplimit.IPOptions{})
	}
	return m.Wrap, nil
}
