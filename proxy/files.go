package proxy

import "github.com/cellproxy/cellproxy/internal/socket"

const maxLanes = 1024

// shares divides the limit on open files, so that no use of them starves another.
type shares struct {
	clients, lanes int
	gateways       int // their connections
	proxied        int // the HTTP proxy's
	refusals       int // clients past the cap that are given time to read why
}

func shareFiles(c *Config) shares {
	files := socket.MaxOpen()
	spare := min(files/2, 128) // for refusals, listeners, rules and housekeeping
	s := shares{clients: files - spare, refusals: spare / 4}
	if c.HTTPProxy != "" {
		// It gets two thirds, and each of its clients takes a second file for the backend.
		s.proxied = s.clients / 3
		s.clients -= 2 * s.proxied
	}
	if c.answersGateways() {
		s.gateways = s.clients / 2
		s.clients -= s.gateways
	}
	if c.Upstream != "" {
		// A client takes two, and so does a lane.
		s.lanes = min(max(files/64, 1), maxLanes)
		s.clients = s.clients/2 - s.lanes
	}
	return s
}
