//go:build !unix

package outbox

import "net"

// Without non-blocking writes, everything goes through the backlog.
type directWriter struct{}

func newDirectWriter(net.Conn) *directWriter { return nil }

func (*directWriter) write([]byte) int { return 0 }
