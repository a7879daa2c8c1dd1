package upstream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

const (
	checkPeriod   = time.Second
	recoverPeriod = 50 * time.Millisecond
)

// A Node is one Redis server, with the proxy's connections to it.
type Node struct {
	*server
	*serverInfo // which has the admin connection
	*idleProbe

	lanes   lanePool
	spare   spareConns
	cancel  context.CancelFunc
	dialing chan struct{} // holds one for each client's connection that is being made
	clients clientList
	// mentioned says that its cluster has named it since the last poll, as in a redirect.
	mentioned atomic.Bool
}

// maxDialing keeps a crowd of new clients well within Redis's listen backlog
// of 511. Past that, connections stall for a second, the lanes' too.
const maxDialing = 32

func newNode(up *shared, addr string) *Node {
	ctx, cancel := context.WithCancel(up.ctx)
	s := newServer(ctx, up, addr)
	n := &Node{server: s, serverInfo: newServerInfo(&admin{server: s}), idleProbe: &idleProbe{server: s}, cancel: cancel, dialing: make(chan struct{}, maxDialing)}
	n.lanes = lanePool{info: n.serverInfo, idle: n.idleProbe, lanes: map[laneKey]*lane{}}
	n.spare.server = s
	up.spawn(n.monitor)
	return n
}

// retire closes every connection to the node, and refuses new ones.
func (n *Node) retire() {
	n.cancel()
	n.up.Metrics.Breaker.DeleteLabelValues(n.Addr)
}

// monitor checks the node's health until it is retired.
func (n *Node) monitor() {
	defer n.lanes.sweep()
	for {
		pause := checkPeriod
		if !n.Reachable() {
			pause = recoverPeriod
		}
		select {
		case <-n.ctx.Done():
			return
		case <-n.checkNow:
		case <-time.After(pause):
		}
		n.check()
		n.lanes.sweep()
		n.spare.sweep()
	}
}

// Alive asks the node whether it is there, now.
func (n *Node) Alive() bool {
	if !n.Reachable() || n.ctx.Err() != nil {
		return false
	}
	_, err := n.admin.ask("PING")
	return err == nil
}

// check finds an outage while no calls come, and its end without making any wait.
func (n *Node) check() {
	reply, err := n.admin.ask("PING")
	if err != nil {
		return
	}
	if n.connectFailed.Swap(false) || n.breaker.lastConnectErr() != nil {
		n.breaker.setConnectErr(n.tryNewConnection())
	}
	n.breaker.answered()
	if !reply.IsError() && n.breaker.state() == refusing {
		// Redis refuses this as it does any write, and otherwise changes nothing.
		reply, _ = n.admin.ask("SETRANGE", "cellproxy:probe", "0", "") // a failure has opened the breaker
	}
	n.NoteError(errorOf(reply))
	n.breaker.forgetRefusal()
	if n.breaker.state() == halfOpen && n.runsScripts(n.timedOutAs.Load()) {
		n.breaker.moveFrom(halfOpen, serving)
	}
}

// tryNewConnection returns an error if the node would take a new connection from nobody.
func (n *Node) tryNewConnection() error {
	c, err := n.connect(n.up.ownIdentity(), nil, n.up.adminTimeout())
	if err == nil {
		_ = c.Close()
	} else if refusal, ok := errors.AsType[*Refusal](err); ok && !refusesEveryone(refusal.Reply) {
		return nil // clients have credentials of their own
	}
	return err
}

// runsScripts reports whether the node is not holding scripts back. Redis
// refuses a user with no right to them at once, paused or not. So where the proxy's
// own user is one, it asks as a client, if it is given one.
func (n *Node) runsScripts(client *engine.Identity) bool {
	reply, err := n.admin.try(emptyScript...)
	if err == nil && client != nil && forbidden(reply) {
		_, err = n.admin.askAs(*client, emptyScript...)
	}
	return !isTimeout(err)
}
