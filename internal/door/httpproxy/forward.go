package httpproxy

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/cellproxy/cellproxy/internal/door/httpreply"
)

// This file passes a request on as it came, but for what would let it past a limit.

// forwardingHeaders are how a proxy describes its client.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// cleanHeaders runs before the rules, so that they and the application see the same headers.
func (s *Server) cleanHeaders(r *http.Request) {
	h := r.Header
	// Any other protocol might carry requests, as h2c does, and the rules would not see those.
	isWebSocket := httpguts.HeaderValuesContainsToken(h["Connection"], "Upgrade") && strings.EqualFold(h.Get("Upgrade"), "websocket")
	// ReverseProxy drops each header that Connection names, which could be one that a gateway has set.
	delete(h, "Connection")
	delete(h, "Http2-Settings")
	if isWebSocket {
		h.Set("Connection", "Upgrade")
	}
	for name := range h {
		// To CGI and its heirs, X_Account is X-Account.
		if strings.Contains(name, "_") && s.reliesOn(http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			delete(h, name)
		}
	}
}

func (s *Server) reliesOn(header string) bool {
	return slices.Contains(forwardingHeaders, header) || s.Rules.Set().ReadsHeader(s.Domain, header)
}

func (s *Server) newForwarder(errorLog *log.Logger) http.HandlerFunc {
	proxy := &httputil.ReverseProxy{Rewrite: s.rewrite, Transport: s.Backend, ErrorHandler: s.fail, ErrorLog: errorLog, BufferPool: new(buffers)}
	return func(w http.ResponseWriter, r *http.Request) {
		leaveCORSToTheBackend(w.Header())
		proxy.ServeHTTP(newDownload(w, r, s.Patience), r)
	}
}

func (s *Server) rewrite(r *httputil.ProxyRequest) {
	out := r.Out.URL
	out.Scheme, out.Host, out.User, out.RawQuery = s.Backend.scheme, s.Backend.host, nil, r.In.URL.RawQuery
	// Package url would escape some bytes of the path. It leaves Opaque alone, unless that starts with two slashes.
	if path, _, _ := strings.Cut(r.In.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		out.Opaque = path
	}
	r.Out.Trailer = r.In.Trailer // which is filled in at the end of the body

	r.SetXForwarded()
	if !s.clients.TrustsPeer(r.In) {
		delete(r.Out.Header, "X-Real-Ip")
		return
	}
	for _, name := range forwardingHeaders {
		if values := r.In.Header[name]; len(values) > 0 {
			r.Out.Header[name] = values
		}
	}
}

// fail answers a request that got no response from the backend.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	s.allowOrigin(w.Header(), r)
	switch uploadErr := w.(*download).upload.end(); {
	case os.IsTimeout(uploadErr):
		httpreply.Problem(w, http.StatusRequestTimeout, "The request's body stopped arriving.")
	case uploadErr != nil && !errors.Is(uploadErr, io.EOF):
		httpreply.Problem(w, http.StatusBadRequest, "The request's body cannot be read.")
	default:
		if r.Context().Err() == nil { // or else the client has left
			s.Metrics.BackendErrors.Inc()
			s.WarnRarely("http_proxy_backend", "the backend gave no response", "cause", err)
		}
		httpreply.Problem(w, http.StatusBadGateway, "The application gave no response.")
	}
}

// bufferSize is half of ReverseProxy's own, since each open stream holds one.
const bufferSize = 16 << 10

// buffers is an httputil.BufferPool.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
