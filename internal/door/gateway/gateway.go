// Package gateway has the doors for gateways: Envoy's rate limit service over gRPC
// and as /json, and /auth for nginx, Caddy and Traefik.
//
//	gRPC, /json ─► Envoy's request ─► descriptors ─┐
//	/auth ─► the request that a gateway forwards ──┴─► rules ─► one engine call
package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/door/capped"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// The bounds on a request. docs/reference/gateways.md lists them.
const (
	maxMessageBytes = 1 << 20
	maxHeaderBytes  = 64 << 10
	maxStreams      = 1024 // on one connection
)

// patience is how long a client has for a handshake, and for each request.
const patience = 5 * time.Second

// A door is a way in, by its name in the metrics.
type door string

const (
	grpcDoor door = "grpc"
	jsonDoor door = "json"
	authDoor door = "auth"
)

// Doors are the metrics' names for the kinds of call.
var Doors = []string{string(grpcDoor), string(jsonDoor), string(authDoor)}

// Config is what a Server needs.
type Config struct {
	Engine engine.Store
	Rules  *rules.Live
	// Identity is whose rights the calls have.
	Identity func() engine.Identity
	// Timeout is the longest that the engine takes.
	Timeout time.Duration
	// Ready reports whether calls get decisions.
	Ready func() bool

	GRPCTLS, HTTPTLS *tls.Config
	Token            string
	Unprotected      bool
	// TrustedProxies are the peers whose X-Forwarded-* headers /auth believes.
	TrustedProxies []netip.Prefix
	// MaxClients caps the connections of both doors together.
	MaxClients int

	Service

	Metrics *metrics.Metrics
	// WarnRarely logs a topic now and then.
	WarnRarely func(topic, message string, attrs ...any)
}

// A Server serves gateways until Shutdown.
type Server struct {
	Config
	clients *clientip.Finder
	grpc    *grpc.Server
	http    *http.Server
	health  *health.Server

	// ballast is never touched. A call leaves some kilobytes of garbage, and with
	// next to nothing else on the heap, Go would collect that many times a second.
	// BenchmarkBallast has the gain.
	ballast []byte

	leaving context.Context // ends when the health checks start to fail
	leave   context.CancelFunc
	closing context.Context // ends when the listeners close
	close   context.CancelFunc
	tasks   sync.WaitGroup
}

// Start serves in the background. Either listener may be nil.
func Start(config Config, grpcListener, httpListener net.Listener) *Server {
	s := &Server{Config: config, clients: clientip.New(clientip.Options{TrustedProxies: config.TrustedProxies, TrustUnix: true})}
	s.ballast = make([]byte, 16<<20)
	s.leaving, s.leave = context.WithCancel(context.Background())
	s.closing, s.close = context.WithCancel(context.Background())
	s.grpc, s.http = s.newGRPC(), s.newHTTP()
	connections := &capped.Connections{Max: s.MaxClients, Metrics: s.Metrics, Refused: func() {
		s.WarnRarely("gateway_clients", "refused a gateway's connection: raise the limit on open files, or --max-clients")
	}}
	// Serve returns only when Shutdown closes its listener.
	if grpcListener != nil {
		s.reportHealth()
		s.tasks.Go(s.watchHealth)
		s.tasks.Go(func() { _ = s.grpc.Serve(connections.Listener(grpcListener)) })
	}
	if httpListener != nil {
		s.tasks.Go(func() { _ = s.http.Serve(connections.HTTP(httpListener, s.HTTPTLS)) })
	}
	return s
}

// Leave makes the health checks fail for good. Calls are still served.
func (s *Server) Leave() {
	s.leave()
	s.health.Shutdown()
}

// Shutdown stops accepting, and waits for the calls in flight. If ctx ends first,
// it closes their connections, calls cutOff to end what they wait for, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context, cutOff func()) error {
	s.Leave()
	s.close()
	forced := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(forced)
		cutOff()
		_ = s.http.Close()
		s.grpc.Stop()
	})
	s.tasks.Go(s.grpc.GracefulStop)
	_ = s.http.Shutdown(ctx) // fails only with ctx's error
	s.tasks.Wait()
	if spare() {
		return nil
	}
	<-forced
	return ctx.Err()
}

// decide takes a call through the engine, which counts it even if it has been refused.
func (s *Server) decide(d door, c *engine.Call, since time.Time) {
	c.Label, c.Separable = string(d), isSeparable(c)
	c.RetriesSoon, c.FailsOpen = true, true
	s.Engine.Decide(&engine.Request{Identity: s.Identity(), Calls: []*engine.Call{c}, Since: since})
	switch {
	case c.Err == nil:
	case len(c.Charges) > 0:
		s.WarnRarely("gateway", "a gateway's call got no decision", "cause", c.Err)
	case c.Unmatched == rules.UnknownDomain:
		s.WarnRarely("auth_domain", "/auth was asked about a domain that the rules lack, or that has no sources")
	default:
		s.WarnRarely("gateway_request", "refused a gateway's request", "cause", c.Err)
	}
}

// isSeparable reports whether a call has several charges, and makes them all whatever happens.
func isSeparable(c *engine.Call) bool {
	for i := range c.Charges {
		if !c.Charges[i].Force {
			return false
		}
	}
	return len(c.Charges) > 1
}
