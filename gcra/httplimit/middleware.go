// Package httplimit limits HTTP requests with a [gcra.Limiter]: [Middleware] on
// a server, and [Transport] on a client. Package rules has a middleware that takes
// its limits from a file, and the same [Options].
package httplimit

import (
	"context"
	"net/http"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
)

// Middleware limits each client IP address, with the zero [Options].
func Middleware(limiter *gcra.Limiter) func(http.Handler) http.Handler {
	return Options{}.Middleware(limiter)
}

// Options changes what the middleware does. Every field may be left out. The
// functions are called concurrently.
type Options struct {
	// Key names the client. The default is ByIP(IPOptions{}).
	Key KeyFunc

	// Policies returns up to 16 limits for a request, in place of the limiter's
	// own. All are charged, or none, in the limiter's store and under its
	// prefix. A request with no policy is exempt. The slice is not modified.
	Policies func(*http.Request) []Policy

	// Cost returns what a request is charged, 1 by default. A cost of 0 only
	// looks. A negative cost is an error, so that no request can earn a refund.
	Cost func(*http.Request) int64

	// Headers chooses the response headers. The default is XRateLimit.
	Headers Headers

	// Denied answers a denied request, in place of the 429 with a problem+json
	// body. Unless Headers is NoHeaders, they and Retry-After are already set.
	Denied func(http.ResponseWriter, *http.Request, Decision)

	// Observe is told of each decision, or of the error that prevented one,
	// before the request is served. Without it, errors go to the default
	// slog.Logger, at most one in ten seconds.
	Observe func(*http.Request, Decision, error)

	// ObserveOnly serves every request, whatever the decision or the error.
	// Limits are still charged, and Headers still sent.
	ObserveOnly bool

	// FailOpen serves a request when the store fails. The default is to answer
	// 503. Either way, an invalid policy or cost is answered with 500. A store that
	// is overloaded has not failed, and gets 503. So does a request whose key is too long,
	// or whose client has hung up. The rules' middleware still applies the limits that did not fail.
	FailOpen bool

	// Timeout, if positive, is how long the store may take before it has failed.
	Timeout time.Duration
}

// A Decision is the outcome for one request.
type Decision struct {
	gcra.Result
	// Policy is the one that Result describes, with its defaults filled in.
	Policy Policy
	// Shadowed is set only by the middleware of package rules. It names the first rule
	// that would have denied the request but for its shadow_mode.
	Shadowed string
}

// Middleware returns a function that puts limiter in front of a handler. All
// the handlers that it wraps share the same buckets. It panics if limiter is
// nil or Headers is not a valid choice.
func (o Options) Middleware(limiter *gcra.Limiter) func(http.Handler) http.Handler {
	if limiter == nil {
		panic("httplimit: the limiter is nil: make one with gcra.New")
	}
	headers, err := httpreply.Headers(o.Headers).Resolve()
	if err != nil {
		panic("httplimit: " + err.Error())
	}
	m := &middleware{limiter: limiter, limit: limiter.Bucket("").Limit, key: orByIP(o.Key), policies: o.Policies, gate: httpgate.Gate[Decision]{
		Cost: o.Cost, Headers: headers, Denied: o.Denied, Observe: o.Observe,
		ObserveOnly: o.ObserveOnly, FailOpen: o.FailOpen, Timeout: o.Timeout,
	}}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if m.admit(w, r) {
				m.gate.Serve(next, w, r)
			}
		})
	}
}

type middleware struct {
	limiter  *gcra.Limiter
	limit    gcra.Limit
	key      KeyFunc
	policies func(*http.Request) []Policy
	gate     httpgate.Gate[Decision]
}

// admit reports whether to serve r. If not, it has answered.
func (m *middleware) admit(w http.ResponseWriter, r *http.Request) bool {
	var policies []Policy
	var buckets []gcra.Bucket
	if m.policies == nil {
		policies = []Policy{{Name: defaultName, Key: m.key(r), Limit: m.limit}}
	} else if policies, buckets = m.layers(r); len(policies) == 0 {
		return true
	}
	var d Decision
	err := m.gate.Charge(r, func(ctx context.Context, cost int64) (err error) {
		if buckets == nil {
			d.Result, err = m.limiter.AllowN(ctx, policies[0].Key, cost)
		} else {
			d.Result, err = gcra.AllowAll(ctx, m.limiter.Store(), cost, buckets...)
		}
		return err
	})
	if err != nil {
		return m.gate.Fail(w, r, err)
	}
	d.Policy = policies[d.Index]
	if d.Allowed && m.gate.Headers == httpreply.NoHeaders {
		return m.gate.Answer(w, r, &d, nil)
	}
	reply := d.reply(m.gate.Headers, policies)
	return m.gate.Answer(w, r, &d, &reply)
}
