package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/resp"
)

const (
	handshakeTimeout = 10 * time.Second
	// FlushSize is how many bytes of replies are gathered before they are written.
	FlushSize = 32 << 10
)

// A Backend serves one client's requests: from the embedded store, or from Redis.
// Only the client's goroutine calls it.
type Backend interface {
	Begin() error
	// Serve takes a request whose name, in lower case, is given.
	Serve(name []byte, req *resp.Request) error
	// Flush finishes all that Serve put off. The requests' bytes are about to go.
	Flush() error
	// SignedIn is asked before a request is read that is too large for a client that has not.
	SignedIn() (bool, error)
	// Malformed takes over input that Redis would refuse.
	Malformed(problem resp.ProtocolError) error
	// Finish waits for the replies that are due, when no more will be read.
	Finish(cause error)
}

// A Conn is one client's connection. Its goroutine reads requests and owns its end.
type Conn struct {
	ID   int64
	Node string // the cluster node whose port it came to, if any
	In   *resp.Requests
	Out  *outbox.Box
	// Replies have not been written yet.
	Replies []byte

	server *Server
	input  input
	stream net.Conn // input, or TLS over it

	interrupted atomic.Bool
	dismissed   atomic.Pointer[Dismissal] // by another goroutine
}

func newConn(s *Server, socket net.Conn, node string) *Conn {
	c := &Conn{server: s, ID: s.lastID.Add(1), Node: node, Out: outbox.New(socket, s.Budget)}
	c.input = input{Box: c.Out, conn: c}
	c.stream = &c.input
	if s.TLS != nil {
		c.stream = tls.Server(&c.input, s.TLS)
	}
	return c
}

func (c *Conn) run() {
	b := c.server.NewBackend(c)
	c.In = resp.NewRequests(c.stream, b.Flush)
	c.In.SignedIn = b.SignedIn
	err := c.Guard(func() error { return c.serve(b) })
	if finishErr := c.Guard(func() error { b.Finish(err); return nil }); finishErr != nil {
		err = finishErr
	}
	if d := c.dismissed.Load(); d != nil {
		err = d
	}
	c.end(err)
}

// Guard makes a panic cost only this connection.
func (c *Conn) Guard(work func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			c.server.Log.Error("closing a connection after a panic", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			c.Out.Abort(errPanic)
			err = c.Dismiss(errPanic)
		}
	}()
	return work()
}

func (c *Conn) serve(b Backend) error {
	if err := c.secure(); err != nil {
		return err
	}
	err := b.Begin()
	var lower [32]byte
	for err == nil && !c.input.finishing {
		var req *resp.Request
		if req, err = c.In.Next(); err == nil {
			err = b.Serve(lowerName(&lower, req.Args), req)
		}
	}
	if err == nil {
		err = ErrShutdown
	}
	if problem, ok := errors.AsType[resp.ProtocolError](err); ok {
		err = b.Malformed(problem)
	}
	_ = b.Flush() // the first error is the one that matters
	return err
}

// lowerName is empty for a name longer than any that the proxy knows.
func lowerName(into *[32]byte, args []string) []byte {
	if len(args) == 0 || len(args[0]) > len(into) {
		return nil
	}
	name := into[:copy(into[:], args[0])]
	for i, c := range name {
		if c-'A' < 26 {
			name[i] = c | 0x20
		}
	}
	return name
}

func (c *Conn) secure() error {
	conn, ok := c.stream.(*tls.Conn)
	if !ok {
		return nil
	}
	slow := time.AfterFunc(handshakeTimeout, c.Interrupt)
	defer slow.Stop()
	err := conn.Handshake()
	if err != nil && !errors.Is(err, io.EOF) { // which is a check that the port is open
		return &Dismissal{Reason: "tls_handshake"}
	}
	return err
}

// Exposed reports whether only a password can keep this client from the data.
func (c *Conn) Exposed() bool {
	if conn, ok := c.stream.(*tls.Conn); ok && len(conn.ConnectionState().VerifiedChains) > 0 {
		return false
	}
	peer, isTCP := c.Out.RemoteAddr().(*net.TCPAddr)
	return isTCP && !clientip.IsLocal(peer.AddrPort().Addr()) && !c.server.Unprotected
}

// Write sends replies, and never blocks. Any goroutine may call it.
func (c *Conn) Write(replies []byte) error {
	_, err := c.stream.Write(replies)
	return err
}

// WriteReplies sends c.Replies.
func (c *Conn) WriteReplies() error {
	if len(c.Replies) == 0 {
		return nil
	}
	err := c.Write(c.Replies)
	c.Replies = resp.Recycle(c.Replies)
	return err
}

// ReplyError adds an error to c.Replies.
func (c *Conn) ReplyError(text string) { c.Replies = redcon.AppendError(c.Replies, text) }

// KeepUp waits for a client that is behind with its replies. It is for those that
// have not signed in, which must not spend the memory that is meant for others.
func (c *Conn) KeepUp() error {
	if c.Out.Behind() {
		return c.Out.Flush()
	}
	return nil
}
