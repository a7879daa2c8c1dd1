package socket

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// Go reports a deadline that has passed even if the peer was on time, and this
// process was too busy to look. The timeouts here ask the kernel first, so they
// happen only if the peer was late.

// Dial gives up if the peer has not accepted the connection within timeout.
func Dial(ctx context.Context, network, addr string, timeout time.Duration) (Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var connecting atomic.Pointer[syscall.RawConn]
	timer := time.AfterFunc(timeout, func() {
		if raw := connecting.Load(); raw == nil || !connected(*raw) {
			cancel(os.ErrDeadlineExceeded)
		}
	})
	defer timer.Stop()
	// Control runs after any lookup of the name, just before each attempt to connect.
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		connecting.Store(&raw)
		timer.Reset(timeout)
		return nil
	}}
	conn, err := dialer.DialContext(ctx, network, addr)
	switch {
	case err == nil:
		return Wrap(conn), nil
	case ctx.Err() != nil:
		return nil, &net.OpError{Op: "dial", Net: network, Err: context.Cause(ctx)}
	}
	return nil, err
}

// Timed is a Conn on which a read or a write fails when the peer has kept it
// waiting for a timeout. Where that is zero, the Conn's own deadline applies.
type Timed struct {
	Conn
	ReadTimeout, WriteTimeout time.Duration
}

func (t *Timed) Read(p []byte) (int, error) {
	if t.ReadTimeout == 0 {
		return t.Conn.Read(p)
	}
	_ = t.SetReadDeadline(time.Now().Add(t.ReadTimeout)) // a closed socket fails the read
	n, err := t.Conn.Read(p)
	if err != nil && os.IsTimeout(err) && t.Readable() {
		_ = t.SetReadDeadline(time.Time{})
		return t.Conn.Read(p)
	}
	return n, err
}

func (t *Timed) Write(p []byte) (int, error) {
	if t.WriteTimeout == 0 {
		return t.Conn.Write(p)
	}
	written := t.WriteNow(p)
	for written < len(p) {
		_ = t.SetWriteDeadline(time.Now().Add(t.WriteTimeout)) // a closed socket fails the write
		n, err := t.Conn.Write(p[written:])
		_ = t.SetWriteDeadline(time.Time{})
		if n == 0 && os.IsTimeout(err) {
			n = t.WriteNow(p[written:])
		}
		written += n
		if err != nil && (n == 0 || !os.IsTimeout(err)) {
			return written, err
		}
	}
	return written, nil
}
