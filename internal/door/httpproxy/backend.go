package httpproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/socket"
)

// A Backend is the application's server, and the connections to it.
type Backend struct {
	scheme, host string
	socket       string // the path of a Unix socket, if it has one
	usual        *http.Transport
	// grpc speaks only HTTP/2. Without TLS nothing tells whether a server does, but one for gRPC must.
	grpc *http.Transport
}

const connectTimeout = 5 * time.Second

// NewBackend takes the address in --backend.
func NewBackend(address string) (*Backend, error) {
	b := new(Backend)
	u, err := url.Parse(address)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	switch path, isSocket := strings.CutPrefix(address, "unix:"); {
	case isSocket && path != "":
		b.scheme, b.host, b.socket = "http", "localhost", path
	case err == nil && u.User != nil:
		return nil, errors.New("--backend has a user, but each request keeps its own Authorization: remove it")
	case !isHTTP || u.Hostname() == "":
		return nil, fmt.Errorf("--backend %q is no address of a server: write http://HOST:PORT, https://HOST:PORT or unix:PATH", address)
	case strings.TrimPrefix(u.Path, "/") != "" || u.RawQuery != "":
		return nil, fmt.Errorf("--backend %q has a path or a query, but each request keeps its own: write %s://%s", address, u.Scheme, u.Host)
	default:
		b.scheme, b.host = u.Scheme, u.Host
	}
	newTransport := func() *http.Transport {
		return &http.Transport{
			DialContext: b.dial, TLSHandshakeTimeout: connectTimeout, ExpectContinueTimeout: time.Second, ForceAttemptHTTP2: true,
			MaxIdleConnsPerHost: 1024, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
		}
	}
	b.usual, b.grpc = newTransport(), newTransport()
	b.grpc.Protocols = new(http.Protocols)
	b.grpc.Protocols.SetHTTP2(true)
	b.grpc.Protocols.SetUnencryptedHTTP2(true)
	return b, nil
}

func (b *Backend) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if b.socket != "" {
		network, addr = "unix", b.socket
	}
	return socket.Dial(ctx, network, addr, connectTimeout)
}

// Is reports whether the backend is plainly a listener of this process, so that each request would go round for ever.
func (b *Backend) Is(listener net.Addr) bool {
	own, isTCP := listener.(*net.TCPAddr)
	if !isTCP {
		return b.socket == listener.String()
	}
	target, err := net.ResolveTCPAddr("tcp", b.host)
	if err != nil || target.Port != own.Port {
		return false
	}
	listensEverywhere := own.IP.IsUnspecified()
	return target.IP.Equal(own.IP) || listensEverywhere && target.IP.IsLoopback()
}

// RoundTrip implements http.RoundTripper.
func (b *Backend) RoundTrip(r *http.Request) (*http.Response, error) {
	contentType := r.Header.Get("Content-Type")
	if r.ProtoMajor == 2 && (contentType == "application/grpc" || strings.HasPrefix(contentType, "application/grpc+")) {
		return b.grpc.RoundTrip(r)
	}
	return b.usual.RoundTrip(r)
}

func (b *Backend) closeIdle() {
	b.usual.CloseIdleConnections()
	b.grpc.CloseIdleConnections()
}
