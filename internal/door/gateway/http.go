package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// tokenHeader carries the token where Authorization is the client's own.
const tokenHeader = "X-Cellproxy-Token"

func (s *Server) newHTTP() *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthcheck", s.healthcheck)
	mux.Handle("/json", s.protect(s.serveJSON))
	mux.Handle("/auth/{domain...}", s.protect(s.auth(http.StatusTooManyRequests)))
	mux.Handle("/auth-403/{domain...}", s.protect(s.auth(http.StatusForbidden)))
	return &http.Server{
		Handler: s.refuseVisitorsRoute(mux), MaxHeaderBytes: maxHeaderBytes, ReadTimeout: patience, WriteTimeout: 2*patience + s.Timeout,
		// Longer than gateways keep a connection, so that they are the ones to close it.
		IdleTimeout: 5 * time.Minute,
		ErrorLog:    log.New(rareLog{s}, "", 0),
	}
}

// refuseVisitorsRoute keeps a visitor from choosing which of our routes answers for it.
// Given a target such as a:http://host/healthcheck, Caddy asks for that URL in place of /auth.
func (s *Server) refuseVisitorsRoute(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.RequestURI, "/") || r.Header["X-Forwarded-Uri"] == nil {
			next.ServeHTTP(w, r)
			return
		}
		c := engine.Call{Err: BadRequest("The request's target is not a path.")}
		s.decide(authDoor, &c, time.Now())
		httpreply.Problem(w, http.StatusBadRequest, c.Err.Error())
	}
}

// rareLog takes net/http's complaints, of which a client can cause any number.
type rareLog struct{ server *Server }

func (l rareLog) Write(line []byte) (int, error) {
	l.server.WarnRarely("gateway_http", "a gateway's HTTP connection failed", "cause", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (s *Server) protect(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := r.Header.Get(tokenHeader)
		if token == "" {
			token = bearer(r.Header["Authorization"])
		}
		if err := s.admit(r.RemoteAddr, r.TLS, token); err != nil {
			// Not 403, which /auth-403 means as a denial.
			w.Header().Set("WWW-Authenticate", `Bearer realm="cellproxy"`)
			w.Header().Set("Connection", "close")
			httpreply.Problem(w, http.StatusUnauthorized, err.Error())
			return
		}
		// The token must not become part of a key.
		r.Header.Del(tokenHeader)
		if s.isToken(bearer(r.Header["Authorization"])) {
			r.Header.Del("Authorization")
		}
		next(w, r)
	}
}

func (s *Server) serveJSON(w http.ResponseWriter, r *http.Request) {
	request, err := readRequest(w, r)
	response, err := s.shouldRateLimit(jsonDoor, request, err)
	var body []byte
	if err == nil {
		body, err = encodeJSON(response)
	}
	if err != nil {
		httpreply.Problem(w, s.statusFor(err), err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if response.OverallCode == overLimit {
		for _, h := range response.ResponseHeadersToAdd {
			if h.Key == retryAfter {
				w.Header().Set(retryAfter, h.Value)
			}
		}
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body) // fails only if the client has gone
}

// encodeJSON takes out the spaces that protojson puts in at random.
func encodeJSON(response *rls.RateLimitResponse) ([]byte, error) {
	spaced, err := protojson.Marshal(response)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = json.Compact(&body, spaced)
	return body.Bytes(), err
}

var errTooSlow = BadRequest(fmt.Sprintf("the request did not arrive within %v", patience))

func readRequest(w http.ResponseWriter, r *http.Request) (*rls.RateLimitRequest, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errTooSlow
	case err != nil:
		return nil, BadRequest("the body cannot be read: " + err.Error())
	}
	return decodeJSON(body)
}

func (s *Server) statusFor(err error) int {
	_, bad := errors.AsType[BadRequest](err)
	switch {
	case errors.Is(err, errTooSlow) && !s.Only400:
		return http.StatusRequestTimeout
	case bad || s.Only400:
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}
