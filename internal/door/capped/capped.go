// Package capped bounds the connections of the doors that speak HTTP or gRPC.
package capped

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/socket"
)

// Connections counts those of some listeners together.
type Connections struct {
	Max     int
	Metrics *metrics.Metrics
	// Refused is called for each connection past Max.
	Refused func()
	// WriteTimeout, if set, fails a write of which the peer has taken nothing for so long.
	WriteTimeout time.Duration

	open atomic.Int64
}

// Listener closes each connection past the cap at once.
func (c *Connections) Listener(inner net.Listener) net.Listener { return listener{inner, c, ""} }

// busyResponse keeps a gateway from taking the closed connection for a sign that cellproxy is down.
const busyResponse = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

// HTTP is Listener with TLS, or if config is nil, with a 503 for each connection that it closes.
func (c *Connections) HTTP(inner net.Listener, config *tls.Config) net.Listener {
	if config != nil {
		return tls.NewListener(c.Listener(inner), config)
	}
	return listener{inner, c, busyResponse}
}

type listener struct {
	net.Listener
	count *Connections
	// refusal is written to a connection before it is closed.
	refusal string
}

func (l listener) Accept() (net.Conn, error) {
	c := l.count
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c.open.Add(1) <= int64(c.Max) {
			c.Metrics.Clients.Inc()
			return &countedConn{Timed: socket.Timed{Conn: socket.Wrap(conn), WriteTimeout: c.WriteTimeout}, count: c}, nil
		}
		c.open.Add(-1)
		c.Metrics.ClientsClosed.WithLabelValues("max_clients").Inc()
		c.Refused()
		_, _ = io.WriteString(conn, l.refusal) // a new connection has room for it
		_ = conn.Close()
	}
}

// A countedConn keeps CloseWrite, with which net/http gets a refusal to a client that is still sending.
type countedConn struct {
	socket.Timed
	count  *Connections
	closed sync.Once
}

func (c *countedConn) Close() error {
	c.closed.Do(func() {
		c.count.open.Add(-1)
		c.count.Metrics.Clients.Dec()
	})
	return c.Conn.Close()
}
