// Package health asks a cellproxy how it is, at the addresses that it listens on.
package health

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// Get fails unless path answers 200.
func Get(ctx context.Context, addr, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+reachable(addr)+path, nil)
	if err != nil {
		return err
	}
	// A bare Transport ignores HTTP_PROXY.
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(res.Body, 200))
		return fmt.Errorf("%s answered %s: %q", path, res.Status, strings.TrimSpace(string(reason)))
	}
	return nil
}

// Dial fails unless something accepts connections at host:port or unix:PATH.
func Dial(ctx context.Context, addr string) error {
	network := "unix"
	addr, isPath := strings.CutPrefix(addr, "unix:")
	if !isPath {
		network, addr = "tcp", reachable(addr)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// reachable turns "every address" into loopback.
func reachable(addr string) string {
	host, port, err := net.SplitHostPort(addr)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}
