package rulegate

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/jsonscan"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// serveAndSettle serves a request that has costs, and settles them however its handler ends.
func (m *Middleware) serveAndSettle(next http.Handler, w http.ResponseWriter, r *http.Request, bill *Bill) {
	e := &exchange{ctx: r.Context(), costs: bill.Costs, outer: exchangeIn(r.Context())}
	r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e))
	r.Header = readableResponse(r.Header, bill.Costs)
	defer func() {
		for _, cost := range bill.Costs {
			outcome := e.outcome(cost, w.Header())
			ctx, cancel := m.detach(r.Context())
			err := bill.Settle(ctx, m.Store, cost, outcome)
			cancel()
			if _, hasAmount := cost.Final(outcome); hasAmount || cost.After.Kind != "" {
				m.Settled(cost, hasAmount, err)
			}
		}
	}()
	httpgate.Serve(next, w, r, e)
	e.returned = true
}

// acceptsGzip matches gzip in Accept-Encoding, unless its weight is 0.
var acceptsGzip = regexp.MustCompile(`(?i)(^|,)\s*gzip\s*(;\s*q=(1|0\.0*[1-9])|,|$)`)

// readableResponse returns a request's headers, less the ways in which they could keep a cost's amount out of sight.
func readableResponse(h http.Header, costs []*rules.Cost) http.Header {
	has := func(kind rules.AfterKind) bool {
		return slices.ContainsFunc(costs, func(cost *rules.Cost) bool { return cost.After.Kind == kind })
	}
	accepted := strings.Join(h["Accept-Encoding"], ",")
	onlyGzip := accepted == "" || accepted == "gzip"
	couldHideJSON := has(rules.AfterJSON) && (h["Range"] != nil || !onlyGzip)
	if !couldHideJSON && !has(rules.AfterHeader) {
		return h
	}
	h = h.Clone()
	if has(rules.AfterHeader) {
		h.Set("Te", "trailers") // some servers send none unless they are asked to
	}
	if couldHideJSON {
		h.Del("Range")
		h.Set("Accept-Encoding", "identity")
		if acceptsGzip.MatchString(accepted) {
			h.Set("Accept-Encoding", "gzip")
		}
	}
	return h
}

// An exchange is a request that is being served, and what has been seen of its response.
type exchange struct {
	ctx   context.Context // ends when the client leaves
	costs []*rules.Cost
	// spent has the int64 that the handler has given for a cost, by its name.
	spent sync.Map
	// outer is that of a middleware further out, if any.
	outer *exchange

	status   int
	size     int64
	scanners map[*rules.Cost]*jsonscan.Scanner
	// length is the Content-Length of a response that began while the client was there.
	length     string
	sendFailed bool
	returned   bool // the handler did not panic
}

func (e *exchange) Begin(status int, h http.Header) {
	e.status = status
	if e.ctx.Err() == nil {
		e.length = h.Get("Content-Length")
	}
	for _, cost := range e.costs {
		if cost.After.Kind != rules.AfterJSON {
			continue
		}
		if e.scanners == nil {
			e.scanners = map[*rules.Cost]*jsonscan.Scanner{}
		}
		e.scanners[cost] = jsonscan.New(cost.After.Words, h.Get("Content-Type"))
	}
}

func (e *exchange) Wrote(p []byte, err error) {
	e.size += int64(len(p))
	e.sendFailed = e.sendFailed || err != nil
	for _, scanner := range e.scanners {
		_, _ = scanner.Write(p)
	}
}

// cutShort is false for a client that hung up as soon as it had the whole of a body of known length.
func (e *exchange) cutShort() bool {
	hasAll := e.length == strconv.FormatInt(e.size, 10)
	leftEarly := e.ctx.Err() != nil && !hasAll
	return !e.returned || e.sendFailed || leftEarly
}

// outcome is for a response that has ended, with the headers and trailers h.
func (e *exchange) outcome(cost *rules.Cost, h http.Header) rules.Outcome {
	o := rules.Outcome{Status: e.status, CutShort: e.cutShort()}
	switch cost.After.Kind {
	case rules.AfterBytes:
		o.Amount, o.Reported = e.size, e.status != http.StatusSwitchingProtocols && !httpgate.HasBodyElsewhere(e.ctx)
	case rules.AfterHeader:
		// A trailer's value comes after the header's.
		name := cost.After.Words[0]
		if values := slices.Concat(h[name], h[http.TrailerPrefix+name]); len(values) > 0 {
			o.Amount, o.Reported = rules.ParseAmount(values[len(values)-1])
		}
	case rules.AfterJSON:
		if scanner := e.scanners[cost]; scanner != nil {
			value, done := scanner.End()
			o.Amount, o.Reported = rules.ParseAmount(value)
			o.CutShort = o.CutShort && !done
		}
	}
	if amount, given := e.spent.Load(cost.Name); given {
		o.Amount, o.Reported = amount.(int64), true
	}
	return o
}
