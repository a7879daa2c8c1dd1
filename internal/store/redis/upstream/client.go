package upstream

import (
	"errors"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Conn is one client's own connection to a Node, signed in.
type Conn struct {
	*conn
	Node *Node
}

// Open gives a client a connection to n, which Default or Find may have left nil.
// It signs in, and waits for Redis to answer. The error is an *Outage, a *Refusal
// or ErrNoConnection. While the breaker is open it fails at once.
func Open(n *Node, id engine.Identity, settings []Setting) (*Conn, error) {
	if n == nil {
		return nil, errNoNode
	}
	n.dialing <- struct{}{}
	defer func() { <-n.dialing }()
	if err := n.breaker.mayDial(); err != nil {
		return nil, err
	}
	c, err := n.open(id, settings, n.up.Timeout)
	if err != nil {
		return nil, err
	}
	c.clearTimeout()
	return &Conn{c, n}, nil
}

// ClientID is how Redis knows a connection. Each part is empty if the client may not ask for it.
type ClientID struct {
	ID   string // from CLIENT ID
	addr string
}

// SetInfo takes in the reply to CLIENT INFO, which Redis has from 6.2.
func (k *ClientID) SetInfo(text string) { k.addr = strings.Clone(clientFields(text)["addr"]) }

// isStillAt reports whether the node's address still leads to c's server. It may
// have moved to another, where the same ID is a different client's.
func (c *Conn) isStillAt(known ClientID, id engine.Identity) bool {
	if known.addr != "" {
		if reply, err := c.Node.admin.askFor(id, "CLIENT", "LIST", "ID", known.ID); err == nil && !reply.IsError() {
			return clientFields(reply.Text)["addr"] == known.addr
		}
	}
	return !c.Node.outdated(c.conn)
}

// Unblock ends the command that is blocked on a client's connection, if any,
// with an UNBLOCKED error. It reports whether another try could do more.
func (c *Conn) Unblock(known ClientID, id engine.Identity) (tryAgain bool) {
	n, redisID := c.Node, known.ID
	// A command that CLIENT PAUSE holds back would get the error, and then run all the same.
	if !n.runsScripts(&id) {
		return true
	}
	if redisID == "" {
		redisID, tryAgain = n.clients.find(n.admin, c.conn)
	} else if !c.isStillAt(known, id) {
		return false
	}
	if redisID == "" {
		return tryAgain
	}
	reply, err := n.admin.askFor(id, "CLIENT", "UNBLOCK", redisID, "ERROR")
	return err != nil || !reply.IsError() || errors.Is(errorOf(reply), engine.ErrOutage)
}
