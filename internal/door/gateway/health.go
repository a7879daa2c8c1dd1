package gateway

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

const healthInterval = 100 * time.Millisecond

// healthNames are the whole server's, the one that Envoy's service has, and the standard one.
var healthNames = []string{"", "ratelimit", rls.RateLimitService_ServiceDesc.ServiceName}

func (s *Server) healthy() bool { return s.leaving.Err() == nil && s.Ready() }

// healthcheck answers as Envoy's service does.
func (s *Server) healthcheck(w http.ResponseWriter, _ *http.Request) {
	if s.healthy() {
		_, _ = io.WriteString(w, "OK")
	} else {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (s *Server) watchHealth() {
	ticker := time.NewTicker(healthInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.leaving.Done():
			return
		case <-ticker.C:
			s.reportHealth()
		}
	}
}

func (s *Server) reportHealth() {
	status := healthpb.HealthCheckResponse_NOT_SERVING
	if s.healthy() {
		status = healthpb.HealthCheckResponse_SERVING
	}
	for _, name := range healthNames {
		s.health.SetServingStatus(name, status)
	}
}

// A healthService ends its watches when the server closes. They would hold up the drain.
type healthService struct {
	*health.Server
	closing context.Context
}

// watchTimer is the key under which a watch's context has the timer that awaits its request.
type watchTimer struct{}

// awaitWatchRequest ends a watch whose request does not come in time. A deadline would end every watch.
func awaitWatchRequest(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	return context.WithValue(ctx, watchTimer{}, time.AfterFunc(patience, cancel))
}

func (h healthService) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	stream.Context().Value(watchTimer{}).(*time.Timer).Stop()
	// health.Server keeps every name that was ever watched, and anyone may watch.
	name := request.Service
	if !slices.Contains(healthNames, name) {
		name = "unknown"
	}
	*request = healthpb.HealthCheckRequest{Service: name}

	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.closing, cancel)()
	return h.Server.Watch(request, watchStream{stream, ctx})
}

type watchStream struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (w watchStream) Context() context.Context { return w.ctx }
