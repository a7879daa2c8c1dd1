// Package httpproxy is --http-proxy: the rules' middleware around httputil.ReverseProxy.
//
//	client ─► httpproxy.go: bounds ─► package rulegate: limits ─► backend.go ─► the application
package httpproxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/door/capped"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Door is the metrics' name for its calls.
const Door = "http_proxy"

// The bounds on a client. docs/reference/gateways.md lists them.
const (
	maxHeaderBytes  = 64 << 10
	defaultPatience = time.Minute
)

// Config is what a Server needs.
type Config struct {
	Backend *Backend
	Rules   *rules.Live
	Domain  string
	Engine  *chain.Chain
	// Identity is whose rights the calls have.
	Identity func() engine.Identity

	TLS *tls.Config
	// TrustedProxies are the peers whose X-Forwarded-* headers are believed, and passed on.
	TrustedProxies []netip.Prefix
	// CORSOrigins are those whose scripts may read the proxy's own answers.
	CORSOrigins []string
	// MaxClients caps the connections, and the requests being served.
	MaxClients int
	// Patience is how long a client may keep a read or a write waiting: a minute by default.
	// It has a sixth of that for a request's headers.
	Patience time.Duration

	Metrics *metrics.Metrics
	// WarnRarely logs a topic now and then.
	WarnRarely func(topic, message string, attrs ...any)
}

// A Server serves until Shutdown.
type Server struct {
	Config
	clients *clientip.Finder
	http    *http.Server
	limited http.Handler
	// serving has an element for each request under way. One connection of HTTP/2 can carry hundreds.
	serving chan struct{}
	cutOff  context.CancelFunc // ends every request
	// ballast is never touched. It spaces out garbage collections, as in package gateway.
	ballast []byte

	accepting sync.WaitGroup
	shutdown  sync.Once
}

// Start serves in the background.
func Start(config Config, listener net.Listener) *Server {
	config.Patience = cmp.Or(config.Patience, defaultPatience)
	s := &Server{Config: config, serving: make(chan struct{}, config.MaxClients), ballast: make([]byte, 16<<20)}
	s.clients = clientip.New(clientip.Options{TrustedProxies: config.TrustedProxies, TrustUnix: true})
	errorLog := log.New(rareLog{s}, "", 0)
	s.limited = s.newMiddleware().Wrap(s.newForwarder(errorLog))
	var requests context.Context
	requests, s.cutOff = context.WithCancel(context.Background())
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serve), BaseContext: func(net.Listener) context.Context { return requests }, ErrorLog: errorLog,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: s.Patience / 6, DisableGeneralOptionsHandler: true,
		// Longer than gateways keep a connection, so that they are the ones to close it.
		IdleTimeout: 5 * s.Patience,
		Protocols:   new(http.Protocols),
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(true)
	s.http.Protocols.SetUnencryptedHTTP2(true)
	connections := &capped.Connections{Max: s.MaxClients, Metrics: s.Metrics, Refused: s.warnFull, WriteTimeout: s.Patience}
	listener = connections.HTTP(listener, offeringHTTP2(s.TLS))
	s.accepting.Go(func() { _ = s.http.Serve(listener) }) // until Shutdown closes the listener
	return s
}

// offeringHTTP2 takes nil. It leaves the configuration as it is for the other doors.
func offeringHTTP2(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos = []string{"h2", "http/1.1"}
	if renewed := config.GetConfigForClient; renewed != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			current, err := renewed(hello)
			return offeringHTTP2(current), err
		}
	}
	return config
}

func (s *Server) warnFull() {
	s.WarnRarely("http_proxy_clients", "refused a client of --http-proxy: raise the limit on open files, or --max-clients")
}

// rareLog takes net/http's complaints, of which a client can cause any number.
type rareLog struct{ server *Server }

func (l rareLog) Write(line []byte) (int, error) {
	l.server.WarnRarely("http_proxy", "a connection of --http-proxy failed", "cause", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	r, finish := boundWaits(w, r, s.Patience)
	defer finish()
	s.allowOrigin(w.Header(), r)
	select {
	case s.serving <- struct{}{}:
		defer func() { <-s.serving }()
	default:
		s.warnFull()
		httpreply.Problem(w, http.StatusServiceUnavailable, "Too many requests are being served at once.")
		return
	}
	if r.Method == http.MethodConnect || r.URL.Opaque != "" || strings.Contains(r.RequestURI, " ") {
		// The application might find a path in such a target that the rules do not. Only HTTP/2 can send a space.
		httpreply.Problem(w, http.StatusBadRequest, "The request's target is not a path.")
		return
	}
	s.cleanHeaders(r)
	s.limited.ServeHTTP(w, r)
}

// allowOrigin is for the proxy's own answers, which have none of the application's CORS headers.
func (s *Server) allowOrigin(h http.Header, r *http.Request) {
	switch origin := r.Header.Get("Origin"); {
	case origin == "":
		return
	case slices.Contains(s.CORSOrigins, origin):
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Allow-Credentials", "true")
	case slices.Contains(s.CORSOrigins, "*"):
		h.Set("Access-Control-Allow-Origin", "*")
	default:
		return
	}
	h.Set("Access-Control-Expose-Headers", "Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset")
}

// leaveCORSToTheBackend undoes allowOrigin.
func leaveCORSToTheBackend(h http.Header) {
	delete(h, "Access-Control-Allow-Origin")
	delete(h, "Access-Control-Allow-Credentials")
	delete(h, "Access-Control-Expose-Headers")
}

// Shutdown stops accepting, and waits for the requests under way. If ctx ends first, it cuts them
// off and returns ctx's error. Either way, it returns only when their costs are settled and their permits freed.
func (s *Server) Shutdown(ctx context.Context) (err error) {
	s.shutdown.Do(func() {
		spare := context.AfterFunc(ctx, func() {
			s.cutOff()
			_ = s.http.Close()
		})
		_ = s.http.Shutdown(ctx) // which waits for no WebSocket
		for range cap(s.serving) {
			s.serving <- struct{}{}
		}
		s.accepting.Wait()
		s.Backend.closeIdle()
		if !spare() {
			err = ctx.Err()
		}
	})
	return err
}
