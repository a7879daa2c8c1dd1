package gateway

import (
	"io"
	"net"
	"sync"

	"github.com/cellproxy/cellproxy/internal/socket"
)

// A cappedListener closes each connection past the server's cap at once.
type cappedListener struct {
	net.Listener
	server *Server
	// refusal is written to it first.
	refusal string
}

// busyResponse keeps a gateway from taking the closed connection for a sign that cellproxy is down.
const busyResponse = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

func (l cappedListener) Accept() (net.Conn, error) {
	s := l.server
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if s.connections.Add(1) <= int64(s.MaxClients) {
			s.Metrics.Clients.Inc()
			return &countedConn{Conn: socket.Wrap(conn), server: s}, nil
		}
		s.connections.Add(-1)
		s.Metrics.ClientsClosed.WithLabelValues("max_clients").Inc()
		s.WarnRarely("gateway_clients", "refused a gateway's connection: raise the limit on open files, or --max-clients")
		_, _ = io.WriteString(conn, l.refusal) // a new connection has room for it
		_ = conn.Close()
	}
}

// A countedConn keeps CloseWrite, with which net/http gets a refusal to a client that is still sending.
type countedConn struct {
	socket.Conn
	server *Server
	closed sync.Once
}

func (c *countedConn) Close() error {
	c.closed.Do(func() {
		c.server.connections.Add(-1)
		c.server.Metrics.Clients.Dec()
	})
	return c.Conn.Close()
}
