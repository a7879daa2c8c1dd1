package upstream

import (
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// This file decides what a failure says of a node. One connection's trouble may
// be the proxy's own, or one client's. So only a refused dial, or the silence of
// the whole node, opens its breaker.

// Decided notes that the node has answered a script call.
func (n *Node) Decided() { n.lastDecision.mark() }

func (n *Node) heardSince(t time.Time) bool { return n.lastAnswer.after(t) || n.lastDecision.after(t) }

// lateAfter is how long Redis may take over a reply. It is a little under the timeout,
// since a call is written a little after its time starts.
func (u *Upstream) lateAfter() time.Duration { return u.timeout * 9 / 10 }

// Unanswered returns the outage for a limiter call of id's whose reply is late. It
// opens the breaker if no other call has been answered for as long. If the call
// was written too recently to be late, it spent its time in the proxy, and the
// error is engine.ErrOverloaded.
func (n *Node) Unanswered(written time.Time, id engine.Identity) error {
	due := time.Now().Add(-n.up.lateAfter())
	if written.After(due) {
		return engine.ErrOverloaded
	}
	if n.lastDecision.after(due) {
		n.count("timeout")
		return &Outage{os.ErrDeadlineExceeded}
	}
	n.witness.Store(&id)
	return n.trip(os.ErrDeadlineExceeded)
}

// trip opens the breaker, and returns the *Outage for cause.
func (n *Node) trip(cause error) error {
	if n.ctx.Err() != nil {
		return &Outage{cause}
	}
	kind := "connection"
	if isDial(cause) {
		kind = "dial"
	} else if isTimeout(cause) {
		kind = "timeout"
	}
	n.count(kind)
	wasReachable := n.Reachable()
	outage := n.breaker.trip(cause)
	if wasReachable {
		signal(n.wake)
		signal(n.up.wake)
	}
	return outage
}

// Lost returns the *Outage for a connection that broke, and has the node checked.
func (n *Node) Lost(cause error) error {
	n.count("connection")
	signal(n.wake)
	return &Outage{cause}
}

// Note takes in an error that the node answered a call with.
func (n *Node) Note(err error) {
	kind := rediserr.OutageKind(err)
	if kind == "" || kind == "tryagain" {
		return
	}
	n.count(kind)
	if kind != rediserr.MaxClients { // it serves the connections that it has
		n.breaker.refused(strings.ToUpper(kind))
	}
	if n.Demoted(err) {
		n.lastDemotion.mark()
	}
}

// Demoted reports whether err shows that the node's address may lead to a new
// master, while connections that are open stay with the old one. A cluster or a
// sentinel would name the new one instead.
func (n *Node) Demoted(err error) bool {
	return rediserr.FromReplica(err) && !n.up.Clustered() && n.up.address.sentinel == nil
}

func (n *Node) count(kind string) { n.up.metrics.UpstreamErrors.WithLabelValues(kind).Inc() }

func isDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
