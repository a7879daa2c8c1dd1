package httpproxy

import (
	"context"
	"net/http"
	"time"

	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/internal/door/httpgate"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/door/rulegate"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file joins the middleware to the proxy's engine, metrics and log.

func (s *Server) newMiddleware() *rulegate.Middleware {
	unmetered := *s.Engine
	unmetered.Meter = nil // a request may make several calls, and counts once
	return &rulegate.Middleware{
		Rules: s.Rules, Domain: s.Domain, Store: chainStore{&unmetered, s.Identity}, Client: s.clients.Client,
		Gate:    httpgate.Gate[httplimit.Decision]{Headers: httpreply.XRateLimit, Observe: s.logFailure},
		Decided: s.countDecision, Settled: s.countSettlement,
	}
}

// A chainStore is the engine as the middleware calls it. The engine has a timeout of its own.
type chainStore struct {
	chain    *chain.Chain
	identity func() engine.Identity
}

func (s chainStore) DecideCall(_ context.Context, c *engine.Call) {
	c.RetriesSoon = true
	r := &engine.Request{Identity: s.identity(), Calls: []*engine.Call{c}, Since: time.Now()}
	if c.SkipsStore {
		c.Err = engine.ErrOutage
		s.chain.Finish(r)
	} else {
		s.chain.Decide(r)
	}
}

func (s *Server) logFailure(_ *http.Request, _ httplimit.Decision, err error) {
	if err != nil {
		s.WarnRarely("http_proxy_decision", "a request to --http-proxy got no decision", "cause", err)
	}
}

func (s *Server) countDecision(c *engine.Call, began time.Time) {
	c.Label = Door
	s.Engine.Meter.Count(&engine.Request{Identity: s.Identity(), Calls: []*engine.Call{c}, Since: began})
}

func (s *Server) countSettlement(cost *rules.Cost, hasAmount bool, err error) {
	outcome := "settled"
	switch {
	case err != nil:
		outcome = "error"
		s.WarnRarely("http_proxy_settlement", "a cost could not be settled", "cost", cost.Name, "cause", err)
	case !hasAmount:
		outcome = "no_amount"
	}
	s.Metrics.Settlements.WithLabelValues(s.Domain, cost.Name, outcome).Inc()
}
