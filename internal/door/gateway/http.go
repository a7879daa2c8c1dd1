package gateway

import (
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
		Handler: mux, MaxHeaderBytes: maxHeaderBytes, ReadTimeout: patience, WriteTimeout: 2*patience + s.Timeout,
		// Longer than gateways keep a connection, so that they are the ones to close it.
		IdleTimeout: 5 * time.Minute,
		ErrorLog:    log.New(rareLog{s}, "", 0),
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
	var response *rls.RateLimitResponse
	var body []byte
	request, err := readRequest(w, r)
	if err == nil {
		response, err = s.shouldRateLimit(jsonDoor, request)
	}
	if err == nil {
		body, err = marshal(response)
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

var (
	errTooLarge = fmt.Errorf("the request is over %d MiB: send less", maxMessageBytes>>20)
	errTooSlow  = fmt.Errorf("the request did not arrive within %v", patience)
)

func readRequest(w http.ResponseWriter, r *http.Request) (*rls.RateLimitRequest, error) {
	if r.ContentLength > maxMessageBytes {
		return nil, errTooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errTooSlow
	}
	if request := unmarshalPlain(body); request != nil && err == nil {
		return request, nil
	}
	if isCrowdedJSON(body) {
		return nil, errCrowded
	}
	request := new(rls.RateLimitRequest)
	if err == nil {
		err = protojson.Unmarshal(body, request)
	}
	if err != nil {
		return nil, BadRequest(fmt.Sprintf("the body is not a RateLimitRequest in JSON: %.200s", err))
	}
	return request, nil
}

func (s *Server) statusFor(err error) int {
	_, bad := errors.AsType[BadRequest](err)
	switch {
	case bad || s.Only400:
		return http.StatusBadRequest
	case errors.Is(err, errTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, errTooSlow):
		return http.StatusRequestTimeout
	}
	return http.StatusServiceUnavailable
}
