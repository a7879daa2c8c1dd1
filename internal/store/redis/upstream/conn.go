package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/socket"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A conn is a connection to Redis.
type conn struct {
	net.Conn
	Replies *resp.Replies
	// Accepted says that Redis serves the connection as it is. If not, it had
	// no password and needs one.
	Accepted bool

	socket socket.Timed // under any TLS
	opened time.Time
	detach func() bool // from the context that would close it
}

// dial returns a connection that is closed when ctx ends. It uses TLS unless secure is nil.
func dial(ctx context.Context, network, addr string, secure *tls.Config, timeout time.Duration) (*conn, error) {
	c := &conn{opened: time.Now()}
	dialled, err := socket.Dial(ctx, network, addr, timeout)
	if err != nil {
		return nil, err
	}
	c.socket = socket.Timed{Conn: dialled, ReadTimeout: timeout, WriteTimeout: timeout}
	c.Conn = &c.socket
	if secure != nil {
		c.Conn = tls.Client(&c.socket, secure)
	}
	c.Replies = resp.NewReplies(c.Conn)
	c.detach = context.AfterFunc(ctx, func() { _ = dialled.Close() })
	return c, nil
}

// clearTimeout lets reads and writes wait for as long as it takes, or until a deadline that is set later.
func (c *conn) clearTimeout() {
	c.socket.ReadTimeout, c.socket.WriteTimeout = 0, 0
	_ = c.SetDeadline(time.Time{}) // a closed socket fails the next read or write
}

// Age is the time since the connection was dialled.
func (c *conn) Age() time.Duration { return time.Since(c.opened) }

// Readable reports whether Redis has sent something that has not been read, or has hung up.
func (c *conn) Readable() bool { return c.socket.Readable() }

// Ask sends one command and returns its reply, which may be an error.
func (c *conn) Ask(args ...string) (resp.Value, error) {
	if _, err := c.Write(resp.AppendCommand(nil, args...)); err != nil {
		return resp.Value{}, err
	}
	return c.readReply()
}

// readReply returns the next reply that is no push.
func (c *conn) readReply() (resp.Value, error) {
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
func (c *conn) CloseWrite() {
	_ = c.socket.CloseWrite() // it fails only on a connection that has ended, as its reader will find
}

// Close does not wait for the server, as closing TLS would.
func (c *conn) Close() error {
	c.detach()
	return c.socket.Close()
}

// A Setting is a command that restores part of a connection's state.
type Setting struct {
	Args []string
	// Optional says that Redis may refuse it.
	Optional bool
}

// signIn sends auth, if the identity has credentials, and the settings. It ends with
// a PING, and returns any error reply to that. Any answer to it but NOAUTH proves that
// the connection is let in, for Redis checks that as soon as it knows the command.
// If Redis turns the connection away, err is a *Refusal.
func (c *conn) signIn(auth []string, id engine.Identity, settings []Setting) (last rediserr.Reply, err error) {
	var steps []Setting
	if id.Given {
		steps = append(steps, Setting{Args: auth})
	}
	if id.DB != 0 {
		steps = append(steps, Setting{Args: []string{"SELECT", strconv.Itoa(id.DB)}})
	}
	c.Accepted = true
	last, err = c.sendAll(append(append(steps, settings...), Setting{Args: []string{"PING"}, Optional: true}))
	if err == nil && rediserr.UnknownCommand(last) {
		// PING has been renamed. No limiter could work if EVAL had been.
		return c.sendAll([]Setting{{Args: emptyScript, Optional: true}})
	}
	return last, err
}

var emptyScript = []string{"EVAL", "return 0", "0"}

// sendAll stops at a reply that makes the connection useless. last is the error
// reply to the last step, if that had one.
func (c *conn) sendAll(steps []Setting) (last rediserr.Reply, err error) {
	var request []byte
	for _, step := range steps {
		request = resp.AppendCommand(request, step.Args...)
	}
	// Redis may have refused the connection and closed it. Its reason can still be read.
	_, writeErr := c.Write(request)
	for _, step := range steps {
		reply, err := c.readReply()
		if err != nil {
			return "", err
		}
		last = ""
		if !reply.IsError() || strings.Contains(reply.Text, "without any password configured") {
			continue
		}
		// Where AUTH has been renamed, the arguments that Redis repeats are the password.
		text, _, _ := strings.Cut(reply.Text, ", with args")
		last = rediserr.New(text)
		if rediserr.BadCredentials(last) {
			c.Accepted = false
		}
		if !step.Optional || refusesEveryone(last) {
			return last, &Refusal{last}
		}
	}
	return last, writeErr
}

// refusesEveryone reports whether a reply comes before any look at who is asking.
func refusesEveryone(reply rediserr.Reply) bool {
	kind := rediserr.OutageKind(reply)
	return rediserr.HasCode(reply, "DENIED") || kind == rediserr.MaxClients || kind == rediserr.Quota
}
