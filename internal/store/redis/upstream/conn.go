package upstream

import (
	"net"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/socket"
)

// reconnectPause keeps a server that stays read-only from being dialled for every call.
const reconnectPause = 100 * time.Millisecond

// A Conn is a connection to a Node, signed in.
type Conn struct {
	net.Conn
	Node    *Node
	Replies *resp.Replies
	// Accepted says that Redis serves the connection as it is. If not, it had
	// no password and needs one.
	Accepted bool

	socket socket.Timed // under any TLS
	opened time.Time
}

// Age is the time since the connection was dialled.
func (c *Conn) Age() time.Duration { return time.Since(c.opened) }

// outdated reports whether a new connection might reach a master, where this one may not.
func (c *Conn) outdated() bool {
	return c.Node.lastDemotion.after(c.opened) && c.Age() > reconnectPause
}

// Readable reports whether Redis has sent something that has not been read, or has hung up.
func (c *Conn) Readable() bool { return c.socket.Readable() }

// setTimeout bounds each wait for Redis to take or send bytes. Zero is no bound.
func (c *Conn) setTimeout(timeout time.Duration) {
	c.socket.ReadTimeout, c.socket.WriteTimeout = timeout, timeout
	_ = c.SetDeadline(time.Time{}) // a closed socket fails the next read or write
}

// ask sends one command and returns its reply, which may be an error.
func (c *Conn) ask(args ...string) (resp.Value, error) {
	start := time.Now()
	c.setTimeout(c.Node.up.housekeepingTimeout())
	if _, err := c.Write(resp.AppendCommand(nil, args...)); err != nil {
		return resp.Value{}, err
	}
	reply, err := c.read()
	if err == nil {
		c.Node.answered(time.Since(start))
	}
	return reply, err
}

// read returns the next reply that is no push.
func (c *Conn) read() (resp.Value, error) {
	for {
		var frame []byte
		if err := c.Replies.Pass(&frame); err != nil {
			return resp.Value{}, err
		}
		reply, ok := resp.Parse(resp.View(frame))
		if !ok {
			return reply, resp.ErrReply
		}
		if reply.Type != '>' {
			return reply, nil
		}
	}
}

// CloseWrite tells Redis that the client has left. What Redis has sent can still be read.
func (c *Conn) CloseWrite() {
	_ = c.socket.CloseWrite() // it fails only on a connection that has ended, as its reader will find
}

// Close does not wait for the server, as closing TLS would.
func (c *Conn) Close() error {
	c.Node.untrack(c)
	return c.socket.Close()
}
