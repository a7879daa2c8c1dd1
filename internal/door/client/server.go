// Package client accepts Redis clients, frames their requests for a backend, and
// ends their connections without losing a reply.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/metrics"
)

// Config is what a Server needs.
type Config struct {
	TLS         *tls.Config
	Unprotected bool
	MaxClients  int
	// MaxRefusals is how many clients past the cap are given time to read why.
	MaxRefusals int
	Budget      *outbox.Budget
	Log         *slog.Logger
	Metrics     *metrics.Metrics
}

// A Server owns the clients' goroutines.
type Server struct {
	Config
	// NewBackend must be set before any client comes.
	NewBackend func(*Conn) Backend

	draining atomic.Bool
	tasks    sync.WaitGroup
	lastID   atomic.Int64
	refusals chan struct{} // holds one for each that is in progress
	warned   sync.Map      // topic → when it was last logged

	mu    sync.Mutex
	conns map[*Conn]struct{} // nil once they have been cut off
}

// NewServer returns a Server with no listeners.
func NewServer(config Config) *Server {
	return &Server{Config: config, refusals: make(chan struct{}, config.MaxRefusals), conns: map[*Conn]struct{}{}}
}

// Serve accepts clients in the background, until the listener is closed. node is
// the cluster node that it stands for, if any.
func (s *Server) Serve(listener net.Listener, node string) {
	s.tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				s.WarnRarely("accept", "cannot accept clients: raise the limit on open files", "cause", err)
				time.Sleep(20 * time.Millisecond)
			default:
				s.Admit(conn, node)
			}
		}
	})
}

// Admit serves one connection in the background.
func (s *Server) Admit(socket net.Conn, node string) {
	c := newConn(s, socket, node)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		_ = socket.Close()
		return
	}
	if len(s.conns) >= s.MaxClients {
		s.refuse(c)
		return
	}
	s.conns[c] = struct{}{}
	s.Metrics.Clients.Inc()
	s.tasks.Go(func() {
		c.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		s.Metrics.Clients.Dec()
	})
}

// refuse turns a client away. In a flood it waits for none to read why.
func (s *Server) refuse(c *Conn) {
	select {
	case s.refusals <- struct{}{}:
		s.tasks.Go(func() {
			c.end(errMaxClients)
			<-s.refusals
		})
	default:
		if s.TLS == nil {
			c.Out.WriteNow(redcon.AppendError(nil, errMaxClients.Reply))
		}
		s.Metrics.ClientsClosed.WithLabelValues(errMaxClients.Reason).Inc()
		_ = c.Out.Close()
	}
}

// Count is the number of clients.
func (s *Server) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// WarnRarely logs a topic at most once a minute. Metrics have the count.
func (s *Server) WarnRarely(topic, message string, attrs ...any) {
	if last, ok := s.warned.Load(topic); !ok || time.Since(last.(time.Time)) > time.Minute {
		s.warned.Store(topic, time.Now())
		s.Log.Warn(message, attrs...)
	}
}

// Drain stops reading requests, and returns when every client has had its
// replies and been closed. The caller has closed the listeners. If ctx ends
// first, Drain closes the clients, calls cutOff to end whatever else they wait
// for, and returns ctx's error.
func (s *Server) Drain(ctx context.Context, cutOff func()) error {
	s.draining.Store(true)
	s.mu.Lock()
	for c := range s.conns {
		c.wake()
	}
	s.mu.Unlock()

	forced := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(forced)
		s.mu.Lock()
		for c := range s.conns {
			_ = c.Out.Close()
		}
		s.conns = nil
		s.mu.Unlock()
		cutOff()
	})
	s.tasks.Wait()
	if spare() {
		return nil
	}
	<-forced
	return ctx.Err()
}
