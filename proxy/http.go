package proxy

import (
	"io"
	"net/http"
)

// Handler serves /metrics, /healthz and /readyz.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.metrics.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", s.ready)
	return mux
}

// ready says whether limiter calls get decisions. Under a policy that answers
// they do in an outage too, and taking the pod out of service would defeat it.
func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	trouble := "Redis is unavailable"
	if s.upstream != nil && s.upstream.Serving() {
		trouble = "cellproxy cannot open new connections to Redis"
	}
	switch {
	case s.ctx.Err() != nil:
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
	case s.gatewaysRefused():
		http.Error(w, "Redis refuses the credentials in --upstream, which gateways need", http.StatusServiceUnavailable)
	case s.upstream == nil || s.upstream.Accepting():
		_, _ = io.WriteString(w, "ok\n")
	case !s.answersInOutage():
		http.Error(w, trouble, http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "ok: "+trouble+", and the outage policy answers\n")
	}
}
