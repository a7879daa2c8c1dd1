package upstream

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	checkPeriod   = time.Second
	recoverPeriod = 50 * time.Millisecond
)

// watch checks the node until it is retired.
func (n *Node) watch() {
	defer n.closeAll()
	for {
		pause := checkPeriod
		if !n.Reachable() {
			pause = recoverPeriod
		}
		select {
		case <-n.ctx.Done():
			return
		case <-n.wake:
		case <-time.After(pause):
		}
		n.check()
		n.closeIdleLanes()
	}
}

// Alive asks the node whether it is there, now.
func (n *Node) Alive() bool {
	if !n.Reachable() || n.ctx.Err() != nil {
		return false
	}
	_, err := n.ask("PING")
	return err == nil
}

// check finds an outage while no calls come, and its end without making any wait.
func (n *Node) check() {
	reply, err := n.ask("PING")
	if err != nil {
		return
	}
	if n.connectFailed.Swap(false) || n.breaker.lastConnectErr() != nil {
		n.breaker.setConnectErr(n.tryNewConnection())
	}
	n.breaker.reached()
	if !reply.IsError() && n.breaker.health() == refusing {
		// Redis refuses this as it does any write, and otherwise changes nothing.
		reply, _ = n.ask("SETRANGE", "cellproxy:probe", "0", "") // a failure has opened the breaker
	}
	n.Note(errorOf(reply))
	n.breaker.forgetRefusal()
	if n.breaker.health() == stalled && n.runsScripts(n.witness.Load()) {
		n.breaker.shift(stalled, serving)
	}
}

// tryNewConnection returns an error if the node would take a new connection from nobody.
func (n *Node) tryNewConnection() error {
	conn, err := n.connect(engine.Identity{Credentials: n.up.ownCredentials()}, nil, n.up.housekeepingTimeout())
	if err == nil {
		_ = conn.Close()
	} else if refusal, ok := errors.AsType[*Refusal](err); ok && !turnsAway(refusal.Reply) {
		return nil // clients have credentials of their own
	}
	return err
}

// runsScripts reports whether the node is not holding scripts back. Redis
// refuses a user with no right to them at once, paused or not. So where the proxy's
// own user is one, it asks as a client, if it is given one.
func (n *Node) runsScripts(client *engine.Identity) bool {
	probe := []string{"EVAL", "return 0", "0"}
	reply, err := n.try(probe...)
	if err == nil && client != nil && forbidden(reply) {
		_, err = n.askAs(*client, probe...)
	}
	return !isTimeout(err)
}

// errorOf returns a reply as an error, if it is one.
func errorOf(reply resp.Value) error {
	if !reply.IsError() {
		return nil
	}
	return rediserr.New(reply.Text)
}

// forbidden reports whether another user might get a better reply.
func forbidden(reply resp.Value) bool {
	err := errorOf(reply)
	return rediserr.BadCredentials(err) || rediserr.HasCode(err, "NOPERM")
}
