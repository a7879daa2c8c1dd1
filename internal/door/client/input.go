package client

import (
	"bytes"
	"errors"
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/outbox"
)

// ErrShutdown ends the reading of a client that is still there.
var ErrShutdown = errors.New("the server is shutting down")

const (
	// A connection is still read at shutdown until it is this old. Its client has
	// not had the time to send anything, and would take a close for a refusal.
	newcomerGrace = 250 * time.Millisecond
	// The rest of a request is waited for at shutdown, until it pauses for this long.
	requestGrace = time.Second
)

// input is the socket as the client's goroutine reads it.
type input struct {
	*outbox.Box
	conn      *Conn
	firstRead time.Time
	// finishing says that the request in hand is the last.
	finishing bool
	// ahead is what ReadAhead has taken from the socket, and Read has yet to return.
	ahead bytes.Buffer
}

func (in *input) Read(p []byte) (int, error) {
	if in.firstRead.IsZero() {
		in.firstRead = time.Now()
	}
	c := in.conn
	if !c.server.draining.Load() {
		n, err := in.next(p)
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) || !c.server.draining.Load() {
			return n, err
		}
	}
	deadline := in.firstRead.Add(newcomerGrace)
	if c.In != nil && c.In.Unfinished() {
		in.finishing, deadline = time.Now().After(deadline), time.Now().Add(requestGrace)
	}
	// A wake may still come, and cut a read short.
	for time.Now().Before(deadline) {
		_ = in.SetReadDeadline(deadline) // a closed socket fails the read
		if c.Interrupted() {
			break
		}
		if n, err := in.next(p); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
	return 0, ErrShutdown
}

func (in *input) next(p []byte) (int, error) {
	if in.ahead.Len() == 0 {
		in.ahead = bytes.Buffer{} // lets go of its memory
		return in.Box.Read(p)
	}
	return in.ahead.Read(p)
}

// ReadAhead lets a backend watch the client while a request waits. It sets aside
// what the client has sent so far, until it holds about the most bytes, and returns
// how many it holds. It never blocks, and the request in hand stays valid.
//
// The error is ErrShutdown, or else says that the client has left or been interrupted.
func (c *Conn) ReadAhead(most int) (held int, err error) {
	ahead := &c.input.ahead
	for err == nil && ahead.Len() < most && c.Out.Readable() {
		ahead.Grow(bytes.MinRead)
		room := ahead.AvailableBuffer()
		var n int
		n, err = c.Out.Read(room[:cap(room)])
		ahead.Write(room[:n])
	}
	switch {
	case c.Interrupted():
		err = os.ErrDeadlineExceeded // as from a read that Interrupt has woken
	case c.server.draining.Load():
		err = ErrShutdown
	}
	return ahead.Len(), err
}

// wake makes a read that waits, or else the next, fail with a timeout.
func (c *Conn) wake() {
	_ = c.Out.SetReadDeadline(time.Unix(1, 0)) // a closed connection stops it too
}

// Interrupt ends the client without reading any more. Any goroutine may call it.
func (c *Conn) Interrupt() {
	c.interrupted.Store(true)
	c.wake()
}

// Interrupted reports whether Interrupt has been called.
func (c *Conn) Interrupted() bool { return c.interrupted.Load() }

// HasLeft drops what the client has sent, and reports whether it has hung up. It
// is for when no more requests will be served.
func (c *Conn) HasLeft() bool {
	if c.Out.Err() != nil {
		return true
	}
	if !c.Out.Readable() {
		return false
	}
	return c.discard(time.Millisecond)
}
