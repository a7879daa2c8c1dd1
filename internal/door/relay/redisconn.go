package relay

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A redisConn is a client's own connection to Redis, as its sender and receiver both see it.
type redisConn struct {
	*upstream.Conn
	mailbox *mailbox
	stop    chan struct{} // closed by the sender, when it lets the connection go
	done    chan struct{} // closed by the receiver, when it has ended

	// sendsRaw says that the sender no longer reads the client's stream as requests.
	sendsRaw atomic.Bool
	// unblocking says that the proxy itself is ending blocked commands.
	unblocking atomic.Bool
}

var (
	errConnClosed = errors.New("the connection to Redis is closed")
	// longAgo is a deadline that ends a read at once.
	longAgo = time.Unix(1, 0)
)

func newRedisConn(conn *upstream.Conn, start progress) *redisConn {
	return &redisConn{Conn: conn, mailbox: newMailbox(start), stop: make(chan struct{}), done: make(chan struct{})}
}

// expect gives the receiver pending replies, and wakes it if nothing from Redis would in time.
func (c *redisConn) expect(replies []pendingReply) error {
	asleep, open := c.mailbox.put(replies)
	if !open {
		return errConnClosed
	}
	if asleep && replies[0].wakesReceiver() {
		_ = c.SetReadDeadline(longAgo) // a closed connection wakes it too
	}
	return nil
}

// stopReceiver closes the connection, and returns when the receiver has ended.
func (c *redisConn) stopReceiver() {
	close(c.stop)
	_ = c.Close()
	<-c.done
}

func (c *redisConn) stopped() bool {
	select {
	case <-c.stop:
		return true
	default:
		return false
	}
}
