package proxy

import (
	"net"
	"slices"
	"strconv"
	"sync"
)

// maxPorts is how far past --listen the nodes' ports go.
const maxPorts = 1024

// ports gives each node of a cluster one of the ports after the server's own.
// A node keeps its number while it is away, until numbers run out.
type ports struct {
	server *Server

	mu     sync.Mutex
	byNode map[string]*port
}

type port struct {
	number   int
	listener net.Listener // nil while the node is away
}

// update opens ports for these nodes, in this order, and closes the others.
func (p *ports) update(nodes []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, port := range p.byNode {
		if port.listener != nil && !slices.Contains(nodes, node) {
			_ = port.listener.Close()
			port.listener = nil
		}
	}
	for _, node := range nodes {
		p.open(node)
	}
}

// of returns a node's port, or 0 if none can be had.
func (p *ports) of(node string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open(node)
}

func (p *ports) open(node string) int {
	s := p.server
	if s.ctx.Err() != nil {
		return 0
	}
	own, isTCP := s.Addr().(*net.TCPAddr)
	if known := p.byNode[node]; known != nil && (known.listener != nil || p.listen(node, known.number)) {
		return known.number
	}
	given := map[int]bool{}
	for _, port := range p.byNode {
		given[port.number] = true
	}
	for offset := 1; isTCP && offset <= maxPorts; offset++ {
		if number := own.Port + offset; !given[number] && p.listen(node, number) {
			return number
		}
	}
	for other, away := range p.byNode {
		if away.listener == nil && other != node && p.listen(node, away.number) {
			delete(p.byNode, other)
			return away.number
		}
	}
	s.warnRarely("ports", "no port for a node of the cluster, so cluster clients are not kept behind the proxy: "+
		"listen on TCP, with free ports after it", "node", node)
	return 0
}

func (p *ports) listen(node string, number int) bool {
	s := p.server
	host, _, _ := net.SplitHostPort(s.config.Listen)
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(number)))
	if err != nil {
		s.warnRarely("port", "skipping a port after --listen", "cause", err)
		return false
	}
	if p.byNode == nil {
		p.byNode = map[string]*port{}
	}
	p.byNode[node] = &port{number, listener}
	s.config.Log.Info("opened a port for a node of the cluster", "addr", listener.Addr().String(), "node", node)
	s.tasks.Go(func() { s.accept(listener, node) })
	return true
}
