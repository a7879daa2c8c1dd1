package proxy

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
)

// An opening is a listener to make, and the setting that asks for it.
type opening struct {
	into          *net.Listener
	addr, setting string
}

// listenAll opens every listener that has an address, or none.
func (s *Server) listenAll() (err error) {
	c := &s.config
	openings := []opening{{&s.grpcListener, c.GRPC, "--grpc"}, {&s.httpListener, c.HTTP, "--http"}, {&s.httpProxy.listener, c.HTTPProxy, "--http-proxy"}}
	if e := s.envoy; e != nil {
		openings[0].setting, openings[1].setting = "GRPC_PORT", "PORT"
		openings = append(openings, opening{&e.debug, e.Debug, "DEBUG_PORT"}, opening{&e.prometheus, e.Prometheus, "PROMETHEUS_ADDR"})
	}
	if s.listener = c.Listener; s.listener == nil {
		openings = append(openings, opening{&s.listener, c.Listen, "--listen"})
	}
	for _, o := range openings {
		if o.addr != "" && err == nil {
			*o.into, err = listen(o.addr, o.setting)
		}
	}
	if err == nil && s.listener != nil && s.upstream != nil {
		err = s.refuseLoop()
	}
	if err == nil {
		err = s.refuseHTTPLoop()
	}
	for _, o := range openings {
		if err != nil && *o.into != nil {
			_ = (*o.into).Close()
		}
	}
	return err
}

// refuseLoop catches an upstream for which each connection would open another, without end.
func (s *Server) refuseLoop() error {
	if !s.upstream.Is(s.Addr()) {
		return nil
	}
	_ = s.listener.Close()
	return fmt.Errorf("the upstream is cellproxy's own address, %s: give --upstream the address of Redis", s.Addr())
}

func listen(addr, setting string) (net.Listener, error) {
	network := "tcp"
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		if network, addr = "unix", path; path == "" {
			return nil, fmt.Errorf("unix: names no socket: %s takes host:port or unix:PATH", setting)
		}
		removeStaleSocket(path)
	}
	listener, err := net.Listen(network, addr)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w: stop what uses it, or choose another with %s", err, setting)
	case err != nil && strings.HasPrefix(setting, "--"):
		return nil, fmt.Errorf("%w: %s takes host:port or unix:PATH", err, setting)
	case err != nil:
		return nil, fmt.Errorf("%w: check %s and its host", err, setting)
	}
	return listener, nil
}

// removeStaleSocket clears away what a killed process left.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode()&os.ModeSocket == 0 {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // Listen reports a failure
	}
}
