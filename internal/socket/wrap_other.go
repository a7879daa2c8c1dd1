//go:build !unix

package socket

import (
	"net"
	"syscall"
)

// Wrap takes over conn.
func Wrap(conn net.Conn) Conn { return plain{conn} }

func connected(syscall.RawConn) bool { return false }
