package upstream

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/socket"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	// maxDialing keeps a crowd of new clients well within Redis's listen backlog
	// of 511. Past that, connections stall for a second, the lanes' too.
	maxDialing = 32
	// connectLimit is how long a connection is tried for, while Redis answers others.
	connectLimit = 10 * time.Second
)

var errHungUp = errors.New("it did not complete a new connection")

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
	return n.open(id, settings, n.up.timeout)
}

// open tries again after a timeout that was not Redis's silence.
func (n *Node) open(id engine.Identity, settings []Setting, timeout time.Duration) (*Conn, error) {
	for first := time.Now(); ; {
		start := time.Now()
		conn, err := n.connect(id, settings, timeout)
		refusal, refused := errors.AsType[*Refusal](err)
		// A busy proxy is slow to look up a name, and the kernel cannot tell whose fault that is.
		noticedLate := isDial(err) && time.Since(start) > timeout+max(timeout/4, 10*time.Millisecond)
		if err == nil {
			return conn, nil
		}
		n.connectFailed.Store(true)
		switch {
		case n.ctx.Err() != nil:
			return nil, errRetired
		case refused && errors.Is(refusal.Reply, engine.ErrOutage):
			n.Note(refusal.Reply)
			return nil, &Outage{refusal.Reply}
		case refused:
			if id.Own {
				n.reopenOwn.Store(true)
			}
			return nil, err
		case outOfResources(err):
			n.count("dial")
			return nil, noConnection(err)
		case !isTimeout(err) && (!isDial(err) || n.breaker.lastConnectErr() != nil):
			// A full listen backlog can do this too, so the node's own check decides.
			return nil, n.Lost(fmt.Errorf("%w: %w", errHungUp, err))
		case !isTimeout(err) || !n.heardSince(start) && !noticedLate:
			return nil, n.trip(err)
		case time.Since(first) > connectLimit:
			return nil, noConnection(err)
		}
	}
}

// outOfResources reports whether this machine has no file, port or buffer to spare.
func outOfResources(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM}, errno)
}

func (n *Node) connect(id engine.Identity, settings []Setting, timeout time.Duration) (*Conn, error) {
	c, err := n.connectWith(auth, id, settings, timeout)
	if refusal, ok := errors.AsType[*Refusal](err); ok && id.Given && rediserr.UnknownCommand(refusal.Reply) {
		return n.connectWith(helloAuth, id, settings, timeout)
	}
	return c, err
}

func (n *Node) connectWith(command func(engine.Credentials) []string, id engine.Identity, settings []Setting, timeout time.Duration) (*Conn, error) {
	c, err := n.dial(timeout)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	c.setTimeout(timeout)
	err = c.signIn(command, id, settings)
	c.setTimeout(0)
	if _, refused := errors.AsType[*Refusal](err); err == nil || refused {
		n.answered(time.Since(start))
		n.breaker.reached()
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (n *Node) dial(timeout time.Duration) (*Conn, error) {
	c := &Conn{Node: n, opened: time.Now()}
	addr, other := n.endpoints()
	dialled, err := socket.Dial(n.ctx, n.up.address.network, addr, timeout)
	if err != nil {
		return nil, err
	}
	c.socket.Conn = dialled
	c.Conn = &c.socket
	if n.up.Secure() {
		c.Conn = tls.Client(&c.socket, n.up.address.tlsFor(addr, other))
	}
	c.Replies = resp.NewReplies(c.Conn)
	if !n.track(c) {
		_ = dialled.Close()
		return nil, errRetired
	}
	return c, nil
}

// IsMaxClients reports whether Open failed because Redis has all the clients it takes.
func IsMaxClients(err error) bool { return rediserr.OutageKind(err) == rediserr.MaxClients }
