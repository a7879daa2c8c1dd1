//go:build unix

package outbox

import (
	"net"
	"syscall"
)

// A directWriter writes what a socket takes without waiting.
type directWriter struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool
	data    []byte
	written int
}

func newDirectWriter(conn net.Conn) *directWriter {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil
	}
	w := &directWriter{raw: raw}
	w.attempt = func(fd uintptr) bool {
		w.written, _ = syscall.Write(int(fd), w.data)
		return true
	}
	return w
}

// write leaves errors for the blocking write that follows to find.
func (w *directWriter) write(p []byte) int {
	w.data, w.written = p, 0
	_ = w.raw.Write(w.attempt)
	w.data = nil
	return max(w.written, 0)
}
