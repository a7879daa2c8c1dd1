package upstream

import (
	"errors"
	"net"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// An Outage is a failure to reach Redis. A call that has one may have run.
type Outage struct{ Cause error }

func (o *Outage) Error() string        { return "Redis is unavailable: " + o.Cause.Error() }
func (o *Outage) Unwrap() error        { return o.Cause }
func (o *Outage) Is(target error) bool { return target == engine.ErrOutage }

// A Refusal is Redis's answer to a connection that it will not serve.
type Refusal struct{ Reply rediserr.Reply }

func (r *Refusal) Error() string { return string(r.Reply) }

// A NoLane is an engine.ErrDeclined: the call has not run, and the client's own
// connection may do better.
type NoLane struct {
	Cause error
	// tried are the credentials with which the lane failed to connect, if it did.
	tried *engine.Credentials
}

func (n *NoLane) Error() string        { return "no lane to Redis: " + n.Cause.Error() }
func (n *NoLane) Is(target error) bool { return target == engine.ErrDeclined }

// ErrNoConnection is the proxy's own trouble: it cannot have another connection,
// though Redis serves those that it has.
var ErrNoConnection = errors.New("cellproxy cannot open another connection to Redis")

// IsMaxClients reports whether Open failed because Redis has all the clients it takes.
func IsMaxClients(err error) bool { return rediserr.OutageKind(err) == rediserr.MaxClients }

var (
	errNoNode    = &Outage{errors.New("no sentinel has named a master, or the node has left its cluster")}
	errRetired   = &Outage{errors.New("the node is no longer in use")}
	errHungUp    = errors.New("it did not complete a new connection")
	errRedirects = &Outage{errors.New("the cluster's nodes disagree on who has the key")}
)

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func isDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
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
