package proxy

import (
	"net"

	"github.com/cellproxy/cellproxy/internal/door/gateway"
	"github.com/cellproxy/cellproxy/internal/engine"
)

func (s *Server) startGateways(maxClients int) {
	c := &s.config
	config := gateway.Config{
		Engine: &s.engine, Rules: s.rules, Identity: s.ownIdentity,
		Timeout: c.Timeout, Ready: func() bool { return s.decides() && !s.gatewaysRefused() },
		GRPCTLS: c.TLS, HTTPTLS: c.TLS, Token: c.Token, Unprotected: c.Unprotected, TrustedProxies: s.trustedProxies, MaxClients: maxClients,
		Service: gateway.Service{DynamicMetadata: c.DynamicMetadata},
		Metrics: s.metrics, WarnRarely: s.clients.WarnRarely,
	}
	if c.ResponseHeaders {
		config.Headers = &gateway.DefaultHeaderNames
	}
	if s.envoy != nil {
		s.envoy.adjust(&config, s)
	}
	s.gateways = gateway.Start(config, s.grpcListener, s.httpListener)
	if s.grpcListener != nil {
		c.Log.Info("serving Envoy's rate limit service", "addr", s.GRPCAddr().String())
	}
	if s.httpListener != nil {
		c.Log.Info("serving /json and /auth", "addr", s.HTTPAddr().String())
	}
}

// ownIdentity is whose rights the calls of gateways have.
func (s *Server) ownIdentity() engine.Identity {
	if s.upstream == nil {
		return engine.Identity{}
	}
	return s.upstream.Identity()
}

// gatewaysRefused reports whether there are gateways, and Redis will not take their calls.
func (s *Server) gatewaysRefused() bool {
	return s.config.hasGateways() && s.upstream != nil && s.upstream.RefusesIdentity()
}

// GRPCAddr is where the gRPC door listens, or nil.
func (s *Server) GRPCAddr() net.Addr { return addrOf(s.grpcListener) }

// HTTPAddr is where /json and /auth are served, or nil.
func (s *Server) HTTPAddr() net.Addr { return addrOf(s.httpListener) }

func addrOf(listener net.Listener) net.Addr {
	if listener == nil {
		return nil
	}
	return listener.Addr()
}
