//go:build !unix

package upstream

// Without non-blocking reads, only the PING after an idle spell finds a closed connection.
func newStaleCheck(*Conn) func() bool { return func() bool { return false } }
