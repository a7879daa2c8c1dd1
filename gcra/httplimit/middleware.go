// Package httplimit limits HTTP requests with a [gcra.Limiter]: [Middleware] on
// a server, and [Transport] on a client.
package httplimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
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
	// 503. Either way, an invalid policy or cost is answered with 500.
	FailOpen bool

	// Timeout, if positive, is how long the store may take before it has failed.
	Timeout time.Duration
}

// A Decision is the outcome for one request.
type Decision struct {
	gcra.Result
	// Policy is the one that Result describes, with its defaults filled in.
	Policy Policy
}

// Middleware returns a function that puts limiter in front of a handler. All
// the handlers that it wraps share the same buckets. It panics if limiter is
// nil or Headers is not a valid choice.
func (o Options) Middleware(limiter *gcra.Limiter) func(http.Handler) http.Handler {
	if limiter == nil {
		panic("httplimit: the limiter is nil: make one with gcra.New")
	}
	o.Key = orByIP(o.Key)
	o.Headers = o.Headers.resolve()
	if o.Denied == nil {
		o.Denied = tooManyRequests
	}
	g := &gate{Options: o, limiter: limiter, limit: limiter.Bucket("").Limit}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if g.admit(w, r) {
				next.ServeHTTP(w, r)
			}
		})
	}
}

type gate struct {
	Options
	limiter *gcra.Limiter
	limit   gcra.Limit
	nextLog atomic.Int64 // Unix seconds
}

// admit reports whether to serve r. If not, it has answered.
func (g *gate) admit(w http.ResponseWriter, r *http.Request) bool {
	var policies []Policy
	var buckets []gcra.Bucket
	if g.Policies == nil {
		policies = []Policy{{Name: defaultName, Key: g.Key(r), Limit: g.limit}}
	} else if policies, buckets = g.layers(r); len(policies) == 0 {
		return true
	}
	res, err := g.charge(r, policies[0].Key, buckets)
	if err != nil {
		return g.fail(w, r, err)
	}
	d := Decision{Result: res, Policy: policies[res.Index]}
	if g.Observe != nil {
		g.Observe(r, d, nil)
	}
	serve := d.Allowed || g.ObserveOnly
	g.Headers.write(w.Header(), &d, policies, serve)
	if !serve {
		g.Denied(w, r, d)
	}
	return serve
}

// charge takes r's cost from the buckets or, with none, from the limiter's key.
func (g *gate) charge(r *http.Request, key string, buckets []gcra.Bucket) (gcra.Result, error) {
	cost := int64(1)
	if g.Cost != nil {
		if cost = g.Cost(r); cost < 0 {
			return gcra.Result{}, fmt.Errorf("%w: Options.Cost returned %d: return 0 or more", gcra.ErrInvalid, cost)
		}
	}
	ctx := r.Context()
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}
	if buckets == nil {
		return g.limiter.AllowN(ctx, key, cost)
	}
	return gcra.AllowAll(ctx, g.limiter.Store(), cost, buckets...)
}

// fail is admit for a request that got no decision.
func (g *gate) fail(w http.ResponseWriter, r *http.Request, err error) bool {
	// A client can cancel its request's context by closing its side of the
	// connection. That is no outage, and must not be a way past the limit.
	abandoned := errors.Is(r.Context().Err(), context.Canceled)
	if g.Observe != nil {
		g.Observe(r, Decision{}, err)
	} else if !abandoned {
		g.log(r.Context(), err)
	}
	switch {
	case g.ObserveOnly:
		return true
	case errors.Is(err, gcra.ErrInvalid):
		httpreply.Problem(w, http.StatusInternalServerError, "The rate limit for this request is misconfigured.")
	case g.FailOpen && !abandoned:
		return true
	default:
		httpreply.Unavailable(w)
	}
	return false
}

func (g *gate) log(ctx context.Context, err error) {
	const quietSeconds = 10
	now, next := time.Now().Unix(), g.nextLog.Load()
	if now >= next && g.nextLog.CompareAndSwap(next, now+quietSeconds) {
		slog.ErrorContext(ctx, "httplimit: the rate limit could not be checked", "error", err)
	}
}
