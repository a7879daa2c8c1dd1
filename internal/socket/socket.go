// Package socket gives a connection the operations that do not wait, and makes
// its reads and writes cheaper.
package socket

import "net"

// A Conn is for one reader and one writer at a time.
type Conn interface {
	net.Conn
	// WriteNow writes what the socket takes at once. It leaves errors for a
	// Write to find.
	WriteNow(p []byte) int
	// Stale reports whether a peer from which nothing is due has closed the
	// connection, or sent something, or a deadline has passed. It may say no
	// when it cannot tell.
	Stale() bool
	// CloseWrite closes the sending half, or else all.
	CloseWrite() error
}

// plain is a Conn where the descriptor is out of reach.
type plain struct{ net.Conn }

func (plain) WriteNow([]byte) int { return 0 }
func (plain) Stale() bool         { return false }

func (p plain) CloseWrite() error {
	if half, ok := p.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return p.Close()
}
