package client

import (
	"crypto/tls"
	"errors"
	"io"
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/outbox"
)

// linger is how long input is dropped after the last reply. Closing on unread
// input would reset the connection, and the reply could be lost.
const linger = 200 * time.Millisecond

// A Dismissal ends a client's connection, with a last reply if it has one.
type Dismissal struct {
	Reason string // for the metrics
	Reply  string
}

func (d *Dismissal) Error() string { return d.Reason }

// The ways for a connection to end that both backends know.
var (
	ErrQuit      = errors.New("quit")
	ErrProtected = &Dismissal{"protected_mode", "DENIED cellproxy is in protected mode: it serves other hosts only where a password " +
		"stands before the data. Set one in Redis (for the embedded store, with CELLPROXY_PASSWORD or --password-file), " +
		"require client certificates with --tls-client-ca, or, on a network that you trust, start it with --unprotected"}
	// ErrHTTP is for a request that a web page could have made a browser send.
	ErrHTTP = &Dismissal{Reason: "http_request"}

	errMaxClients = &Dismissal{"max_clients", "ERR max number of clients reached: raise cellproxy's limit on open files, or its --max-clients"}
	errPanic      = &Dismissal{Reason: "panic"}
)

// ProtocolError is the Dismissal for input that Redis would refuse.
func ProtocolError(problem error) *Dismissal { return &Dismissal{"protocol_error", problem.Error()} }

// Dismiss ends the client from any goroutine, and returns d.
func (c *Conn) Dismiss(d *Dismissal) error {
	c.dismissed.Store(d)
	c.Interrupt()
	return d
}

// end delivers what is left to deliver, and closes the connection.
func (c *Conn) end(cause error) {
	defer func() { _ = c.Out.Close() }()
	d, dismissed := errors.AsType[*Dismissal](cause)
	if dismissed && d.Reply != "" {
		c.ReplyError(d.Reply)
		_ = c.Out.SetReadDeadline(time.Now().Add(time.Second)) // writing may need a TLS handshake
	}
	_ = c.WriteReplies() // Flush reports it
	if conn, ok := c.stream.(*tls.Conn); ok && c.Out.Flush() == nil {
		_ = conn.CloseWrite()
		_ = c.Out.SetWriteDeadline(time.Time{}) // which that has just set
	}
	err := c.Out.Flush()
	if errors.Is(err, outbox.ErrOverflow) {
		d, dismissed = &Dismissal{Reason: "buffered_replies"}, true
	}
	if dismissed {
		c.server.Metrics.ClientsClosed.WithLabelValues(d.Reason).Inc()
		c.server.WarnRarely(d.Reason, "closing clients", "reason", d.Reason, "first", c.Out.RemoteAddr().String())
	}
	if err != nil || errors.Is(cause, io.EOF) {
		return
	}
	_ = c.Out.CloseWrite()
	// A slow reader's replies can be in the socket for longer.
	for start := time.Now(); !c.discard(linger); {
		if !c.Out.Unsent() || time.Since(start) > outbox.Stall {
			return
		}
	}
}

// discard drops input for a while, and reports whether it has ended.
func (c *Conn) discard(d time.Duration) (ended bool) {
	_ = c.Out.SetReadDeadline(time.Now().Add(d)) // a closed socket fails the read
	_, err := io.Copy(io.Discard, c.Out)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
