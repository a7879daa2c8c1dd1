package testredis

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

const (
	loopback = "127.0.0.1"

	// Ports lie below the kernel's ephemeral range, so no outgoing connection takes one while its server is down.
	firstPort = 12000
	portCount = 10000
	// A cluster node also listens this far above its port.
	busOffset = 10000
)

// reservePort finds a free TCP port. Until the claim is closed, the UDP port of the same number is
// held, which keeps other test binaries away and ends with this process.
func reservePort() (port int, claim io.Closer, err error) {
	for range 1000 {
		port = firstPort + rand.IntN(portCount)
		if claim, err = net.ListenPacket("udp", address(port)); err != nil {
			continue
		}
		if isFree(port) && isFree(port+busOffset) {
			return port, claim, nil
		}
		claim.Close()
	}
	return 0, nil, errors.New("found no free port on " + loopback)
}

// FreeAddr returns a loopback address for a server that cannot be told to choose its own port.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, claim, err := reservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { claim.Close() })
	return address(port)
}

// isFree dials rather than listens: a process forked meanwhile would hold a listener open for a moment.
func isFree(port int) bool {
	conn, err := net.DialTimeout("tcp", address(port), patience)
	if err == nil {
		conn.Close()
	}
	return err != nil
}

func address(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}
