package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Node is one Redis server.
type Node struct {
	Addr string

	up       *Upstream
	ctx      context.Context
	cancel   context.CancelFunc
	breaker  breaker
	wake     chan struct{} // asks for a check
	dialing  chan struct{} // holds one for each client's connection that is being made
	silence  silence
	distance distance
	roster   roster

	lastAnswer, lastDecision, lastDemotion moment
	// alias is the host name and port that its cluster gives it, if any.
	alias atomic.Pointer[string]
	// witness is whose call last opened the breaker.
	witness atomic.Pointer[engine.Identity]
	// roundTrip is what the last answer to housekeeping took, in nanoseconds.
	roundTrip atomic.Int64
	// connectFailed says that a new connection has failed since the last check.
	connectFailed atomic.Bool
	// reopenOwn says that the proxy's own connection hides a refusal of its credentials.
	reopenOwn atomic.Bool
	// redirected says that a cluster named the node since the last survey.
	redirected atomic.Bool

	mu    sync.Mutex
	conns map[*Conn]struct{} // nil once retired
	lanes map[laneKey]*lane

	askMu sync.Mutex
	own   *Conn // for housekeeping
}

func (u *Upstream) newNode(addr string) *Node {
	n := &Node{
		Addr: addr, up: u, wake: make(chan struct{}, 1), dialing: make(chan struct{}, maxDialing),
		conns: map[*Conn]struct{}{}, lanes: map[laneKey]*lane{},
	}
	n.ctx, n.cancel = context.WithCancel(u.ctx)
	n.breaker.log, n.breaker.gauge = u.log.With("node", addr), u.metrics.Breaker.WithLabelValues(addr)
	u.spawn(n.watch)
	return n
}

// Reachable reports whether the breaker is closed.
func (n *Node) Reachable() bool { return n.breaker.health() < stalled }

// Absence returns an *Outage while the node is out of reach or loading.
func (n *Node) Absence() error { return n.breaker.mayRead() }

// answered notes a reply to a command that costs Redis next to nothing.
func (n *Node) answered(took time.Duration) {
	n.lastAnswer.mark()
	n.roundTrip.Store(int64(took))
	now := time.Now()
	n.distance.observe(now.Add(-took), now)
}

// distant reports whether a further round trip would cost a call much of its time.
func (n *Node) distant() bool { return time.Duration(n.roundTrip.Load()) > n.up.timeout/4 }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (n *Node) track(c *Conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.conns != nil {
		n.conns[c] = struct{}{}
	}
	return n.conns != nil
}

func (n *Node) untrack(c *Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.conns, c)
}

// retire closes every connection to the node, and refuses new ones.
func (n *Node) retire() {
	n.cancel()
	n.up.metrics.Breaker.DeleteLabelValues(n.Addr)
	n.closeAll()
}

func (n *Node) closeAll() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		_ = c.socket.Close()
	}
	n.up.countLanes(-len(n.lanes))
	n.conns, n.lanes = nil, nil
}
