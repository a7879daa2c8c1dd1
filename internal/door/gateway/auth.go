package gateway

import (
	"net/http"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// auth answers a gateway's question about a request. It reads nothing from its own
// query, to which Caddy adds the client's.
func (s *Server) auth(denial int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		since, set, domain := time.Now(), s.Rules.Set(), r.PathValue("domain")
		var c engine.Call
		if !set.HasSources(domain) {
			c.Unmatched, c.Err = rules.UnknownDomain, BadRequest("The rules have no such domain, or it has no sources.")
			s.decide(authDoor, &c, since)
			httpreply.Problem(w, http.StatusNotFound, c.Err.Error())
			return
		}
		set.ApplyRequest(&c, domain, s.forwarded(r), 1)
		s.decide(authDoor, &c, since)
		if c.Err != nil {
			httpreply.Unavailable(w)
			return
		}
		if d, limited := httpreply.Describe(&c); limited {
			httpreply.XRateLimit.Write(w.Header(), &d, d.Allowed)
			if !d.Allowed {
				httpreply.Deny(w, denial, &d)
			}
		}
	}
}

// forwarded is the request that a gateway asks about. Any other peer is itself the
// client, and has no say in its method, host or path.
func (s *Server) forwarded(r *http.Request) *rules.Request {
	request := &rules.Request{Client: s.clients.Client(r), Header: r.Header}
	if !s.clients.TrustsPeer(r) {
		s.WarnRarely("auth_trust", "/auth ignores this peer's X-Forwarded-* headers: if it is a gateway, add it to --trusted-proxies", "addr", r.RemoteAddr)
		return request
	}
	request.Method, request.Host, request.Target = last(r, "X-Forwarded-Method"), last(r, "X-Forwarded-Host"), last(r, "X-Forwarded-Uri")
	if request.Target == "" || last(r, "X-Forwarded-For") == "" {
		s.WarnRarely("auth_headers", "a gateway sent /auth no X-Forwarded-For or no X-Forwarded-Uri, so rules on the client or the path cannot work", "addr", r.RemoteAddr)
	}
	return request
}

// last returns the gateway's own value, even if it added that to the client's.
func last(r *http.Request, name string) string {
	values := r.Header[name]
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}
