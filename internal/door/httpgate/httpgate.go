// Package httpgate carries out httplimit.Options, for the middleware of a limiter
// and that of a rule file alike.
package httpgate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
)

// A Gate has fields of httplimit.Options, which describes them. Headers is resolved.
// Decision is httplimit.Decision, which this package cannot import.
type Gate[Decision any] struct {
	Cost                  func(*http.Request) int64
	Headers               httpreply.Headers
	Denied                func(http.ResponseWriter, *http.Request, Decision)
	Observe               func(*http.Request, Decision, error)
	ObserveOnly, FailOpen bool
	Timeout               time.Duration

	logs gocall.LogPace
}

// Serve runs the handler of a request that has been let through.
func (g *Gate[Decision]) Serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	if g.Headers == httpreply.NoHeaders {
		next.ServeHTTP(w, r)
	} else {
		Serve(next, w, r, nil)
	}
}

// Charge calls take with a request's cost, and the context for the store.
func (g *Gate[Decision]) Charge(r *http.Request, take func(ctx context.Context, cost int64) error) error {
	cost := int64(1)
	if g.Cost != nil {
		if cost = g.Cost(r); cost < 0 {
			return fmt.Errorf("%w: Options.Cost returned %d: return 0 or more", gcra.ErrInvalid, cost)
		}
	}
	ctx := r.Context()
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}
	return take(ctx, cost)
}

// Answer acts on a decision, and reports whether to serve the request. reply is what
// the client is told, or nil to serve the request and tell it nothing.
func (g *Gate[Decision]) Answer(w http.ResponseWriter, r *http.Request, d *Decision, reply *httpreply.Decision) bool {
	if g.Observe != nil {
		g.Observe(r, *d, nil)
	}
	if reply == nil {
		return true
	}
	serve := reply.Allowed || g.ObserveOnly
	g.Headers.Write(w.Header(), reply, serve)
	switch {
	case serve:
	case g.Denied != nil:
		g.Denied(w, r, *d)
	default:
		httpreply.Deny(w, http.StatusTooManyRequests, reply)
	}
	return serve
}

// Fail is Answer for a request that got no decision.
func (g *Gate[Decision]) Fail(w http.ResponseWriter, r *http.Request, err error) bool {
	// A client can cancel its request's context by closing its side of the
	// connection. That is no outage, and must not be a way past the limit.
	abandoned := errors.Is(r.Context().Err(), context.Canceled)
	if g.Observe != nil {
		var none Decision
		g.Observe(r, none, err)
	} else if !abandoned && g.logs.Due() {
		slog.ErrorContext(r.Context(), "httplimit: the rate limit could not be checked", "error", err)
	}
	switch {
	case g.ObserveOnly:
		return true
	case errors.Is(err, gcra.ErrInvalid):
		httpreply.Problem(w, http.StatusInternalServerError, "The rate limit for this request is misconfigured.")
	case g.FailOpen && !abandoned && isStoreFailure(err):
		return true
	default:
		httpreply.Unavailable(w)
	}
	return false
}

// isStoreFailure leaves out what visitors can cause, but for a full memory store, which FailOpen is documented to serve.
func isStoreFailure(err error) bool { return !httpreply.IsExcess(err) || errors.Is(err, gcra.ErrFull) }
