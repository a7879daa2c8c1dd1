package proxy

import (
	"cmp"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/gateway"
	"github.com/cellproxy/cellproxy/internal/envoy"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// StartEnvoy is Start in place of envoyproxy/ratelimit. That service's variables,
// in the form of os.Environ, replace what config says of the upstream, the rules
// and the gateways. Redis's protocol is served only if config says where.
func StartEnvoy(config Config, environ []string) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	settings, err := envoy.Read(environ, config.Log)
	if err != nil {
		return nil, err
	}
	config.Upstream, config.UpstreamTLS = settings.Redis.URL, settings.Redis.TLS
	config.Timeout = cmp.Or(config.Timeout, settings.Redis.Timeout)
	config.Rules, config.GRPC, config.HTTP = settings.RulesPath, settings.GRPC, settings.HTTP
	return start(&Server{config: config, envoy: &envoyMode{Settings: settings}})
}

// envoyMode is what a Server has beyond the usual under StartEnvoy.
type envoyMode struct {
	*envoy.Settings
	metrics           *envoy.Metrics
	debug, prometheus net.Listener
	servers           []*http.Server
}

func (e *envoyMode) openRules(s *Server) (*rules.Live, error) {
	e.metrics = envoy.NewMetrics(s.metrics.Registerer(), e.Settings)
	reloaded := func(ok bool) {
		s.metrics.CountReload(ok)
		e.metrics.CountLoad(ok)
	}
	if e.ControlPlane != nil {
		return e.Rules.Follow(e.ControlPlane, s.config.Log, reloaded)
	}
	e.metrics.CountLoad(true) // the first, without which there is no server
	return e.Rules.Open(e.RulesPath, s.config.Log, reloaded)
}

func (e *envoyMode) adjust(config *gateway.Config, s *Server) {
	config.Service, config.GRPCTLS, config.HTTPTLS, config.Token, config.Unprotected = e.Service, e.GRPCTLS, nil, "", true
	config.Observer = e.metrics
	var reached atomic.Bool
	config.Ready = func() bool {
		// Probes restart a pod, which would not bring Redis back. So by default, to have reached it once is enough.
		if decides := s.decides(); decides || e.HealthFollowsRedis {
			reached.Store(decides)
		}
		return reached.Load() && !s.gatewaysRefused() && e.HealthyWith(s.rules.Set())
	}
	s.config.Log.Warn("like Envoy's service, this serves anyone who can reach its ports: keep them on a private network", "grpc", e.GRPC, "http", e.HTTP)
}

// serve starts the debug port and the metrics.
func (e *envoyMode) serve(s *Server) {
	run := func(listener net.Listener, what string, handler http.Handler) {
		server := &http.Server{
			Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
			ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
		}
		e.servers = append(e.servers, server)
		s.config.Log.Info("serving "+what, "addr", listener.Addr().String())
		s.tasks.Go(func() { _ = server.Serve(listener) }) // until close
	}
	run(e.debug, "/rlconfig", envoy.DebugHandler(s.rules))
	if e.prometheus != nil {
		metrics := s.metrics.Handler()
		run(e.prometheus, "Envoy's metrics", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == e.PrometheusPath {
				metrics.ServeHTTP(w, r)
			} else {
				http.NotFound(w, r)
			}
		}))
	}
}

func (e *envoyMode) close() {
	for _, server := range e.servers {
		_ = server.Close()
	}
}
