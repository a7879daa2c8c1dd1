package upstream

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// ask sends a command as the proxy itself. It must be safe to repeat. A node
// that gives no answer, to this or to anyone, has its breaker opened.
func (n *Node) ask(args ...string) (resp.Value, error) {
	start := time.Now()
	reply, err := n.try(args...)
	if err == nil {
		n.up.ownRefused.Store(rediserr.BadCredentials(errorOf(reply)))
	}
	_, judged := errors.AsType[*Outage](err)
	switch {
	case err == nil || errors.Is(err, ErrNoConnection):
	case judged && !errors.Is(err, errHungUp):
	case !n.heardSince(start):
		err = n.trip(err)
	}
	return reply, err
}

// try is ask, but leaves the breaker alone once it is connected.
func (n *Node) try(args ...string) (resp.Value, error) {
	n.askMu.Lock()
	defer n.askMu.Unlock()
	for fresh := false; ; {
		if n.own != nil && (n.reopenOwn.Swap(false) || n.own.outdated()) {
			n.closeOwn()
		}
		if n.own == nil {
			own, err := n.openOwn()
			if err != nil {
				return asReply(err)
			}
			n.own, fresh = own, true
		}
		reply, err := n.own.ask(args...)
		if err == nil {
			return reply, nil
		}
		n.closeOwn()
		if fresh || isTimeout(err) {
			return reply, err
		}
	}
}

func (n *Node) closeOwn() {
	_ = n.own.Close()
	n.own = nil
}

func (n *Node) openOwn() (*Conn, error) {
	u := n.up
	own, err := n.open(engine.Identity{Credentials: u.ownCredentials()}, named("cellproxy"), u.housekeepingTimeout())
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		u.warnOnce(&u.warnedRefused, "Redis refused the proxy's own connection: check the user and password in --upstream",
			"node", n.Addr, "reply", refusal.Error())
	}
	return own, err
}

// askAs sends one command with a client's rights, on a connection of its own.
func (n *Node) askAs(id engine.Identity, args ...string) (resp.Value, error) {
	conn, err := n.open(id, named("cellproxy"), n.up.housekeepingTimeout())
	if err != nil {
		return asReply(err)
	}
	defer func() { _ = conn.Close() }()
	return conn.ask(args...)
}

// askFor is ask, and then askAs if the proxy's own user may not.
func (n *Node) askFor(id engine.Identity, args ...string) (resp.Value, error) {
	reply, err := n.ask(args...)
	if err == nil && forbidden(reply) {
		return n.askAs(id, args...)
	}
	return reply, err
}

// asReply turns Redis's refusal of a connection into the reply to its command.
func asReply(err error) (resp.Value, error) {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return resp.Error(refusal.Error()), nil
	}
	return resp.Value{}, err
}

func named(name string) []Setting {
	return []Setting{{Args: []string{"CLIENT", "SETNAME", name}, Optional: true}}
}
