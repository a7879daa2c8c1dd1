//go:build !unix

package socket

import "net"

// Wrap takes over conn.
func Wrap(conn net.Conn) Conn { return plain{conn} }
