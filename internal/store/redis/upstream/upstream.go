package upstream

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// An Upstream is one server, a Sentinel's master, or a cluster.
type Upstream struct{ *topology }

// New checks the configuration, and connects to nothing.
func New(config Config) (*Upstream, error) {
	s, err := newShared(config)
	if err != nil {
		return nil, err
	}
	return &Upstream{&topology{shared: s, nodes: map[string]*Node{}}}, nil
}

// Start finds out which servers there are, and keeps that current until Close. It does
// not need Redis to be there.
func (u *Upstream) Start() {
	var poll func() time.Duration
	if u.Sentinel != nil {
		poll = newSentinelPoller(u.topology).poll
	} else {
		u.main.Store(u.node(u.Addr))
		poll = (&clusterPoller{topology: u.topology, seed: u.main.Load(), lastSeen: map[*Node]time.Time{}}).poll
	}
	polled := make(chan struct{})
	u.spawn(func() {
		pause := poll()
		close(polled)
		for {
			select {
			case <-u.ctx.Done():
				return
			case <-u.pollNow:
				time.Sleep(redialPause) // many redirects make one poll
			case <-time.After(pause):
			}
			pause = poll()
		}
	})
	select {
	case <-polled:
	case <-time.After(time.Second):
	}
}

// Decide implements engine.Store. It takes calls to the lanes of the nodes that own their keys.
func (u *Upstream) Decide(r *engine.Request) {
	d := dispatchers.Get().(*dispatcher)
	defer dispatchers.Put(d)
	d.up, d.identity = u.topology, r.Identity
	r.Fail(engine.Redis, nil)
	d.decide(r.Calls)
	if r.Identity.Own {
		failDeclined(r.Calls)
	}
}

// String describes the upstream, without its credentials.
func (u *Upstream) String() string {
	if u.Clustered() {
		return "Redis Cluster at " + u.Endpoint.String()
	}
	return "Redis at " + u.Endpoint.String()
}

// Serving reports whether Redis, or any node of a cluster, can take limiter calls.
func (u *Upstream) Serving() bool {
	return u.firstNode(func(n *Node) bool { return n.breaker.state() == serving }) != nil
}

// Accepting reports whether Redis, or any node of a cluster, takes new connections as well as calls.
func (u *Upstream) Accepting() bool {
	return u.firstNode(func(n *Node) bool { return n.breaker.state() == serving && n.breaker.lastConnectErr() == nil }) != nil
}
