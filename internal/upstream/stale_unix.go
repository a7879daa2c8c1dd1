//go:build unix

package upstream

import (
	"errors"
	"syscall"
)

// newStaleCheck returns a function that tells, without waiting, whether the
// server has closed a connection on which nothing is due.
func newStaleCheck(c *Conn) func() bool {
	socket, ok := c.socket.(syscall.Conn)
	if !ok {
		return func() bool { return false }
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return func() bool { return true }
	}
	var one [1]byte
	var readErr error
	read := func(fd uintptr) { _, readErr = syscall.Read(int(fd), one[:]) }
	return func() bool { return raw.Control(read) != nil || !errors.Is(readErr, syscall.EAGAIN) }
}
