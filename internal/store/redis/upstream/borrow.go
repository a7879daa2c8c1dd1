package upstream

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	// A server keeps up to maxSpare connections for the next borrower, each for spareLifetime.
	maxSpare      = 4
	spareLifetime = 5 * time.Second
)

// spareConns lends connections to one server for work that no lane does, such as a scan.
type spareConns struct {
	server *server

	mu    sync.Mutex
	conns []spareConn
}

type spareConn struct {
	*conn
	identity engine.Identity
	since    time.Time
}

// borrow gives use a connection that has signed in as id. If asking is set, each command follows an ASKING.
// If Redis turns the connection away, the error is its reply.
func (p *spareConns) borrow(id engine.Identity, asking bool, use func(override.Conn) error) error {
	c, err := p.take(id)
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		return refusal.Reply
	}
	if err != nil {
		return err
	}
	var lost error
	err = use(func(args ...string) ([]string, error) {
		var reply resp.Value
		if asking {
			_, lost = c.Ask("ASKING") // if it is refused, so is the command
		}
		if lost == nil {
			reply, lost = c.Ask(args...)
		}
		if lost != nil {
			return nil, &Outage{lost} // the health check judges the server
		}
		return appendStrings(nil, reply), errorOf(reply)
	})
	if lost != nil || rediserr.BadCredentials(err) || !p.keep(c, id) {
		_ = c.Close()
	}
	return err
}

// appendStrings appends those in a reply, however they are nested.
func appendStrings(texts []string, reply resp.Value) []string {
	if reply.Type != '*' {
		return append(texts, reply.Text)
	}
	texts = slices.Grow(texts, len(reply.Items))
	for _, item := range reply.Items {
		texts = appendStrings(texts, item)
	}
	return texts
}

func (p *spareConns) take(id engine.Identity) (*conn, error) {
	s := p.server
	if err := s.breaker.mayDial(); err != nil {
		return nil, err
	}
	p.sweep()
	p.mu.Lock()
	i := slices.IndexFunc(p.conns, func(spare spareConn) bool { return spare.identity == id })
	if i < 0 {
		p.mu.Unlock()
		return s.open(id, named("cellproxy"), max(s.up.Timeout, time.Second))
	}
	defer p.mu.Unlock()
	c := p.conns[i].conn
	p.conns = slices.Delete(p.conns, i, i+1)
	return c, nil
}

// keep reports false if there is no room.
func (p *spareConns) keep(c *conn, id engine.Identity) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns) == maxSpare {
		return false
	}
	p.conns = append(p.conns, spareConn{c, id, time.Now()})
	return true
}

// sweep closes the connections that are old, that Redis has closed, or that may lead to a replica.
func (p *spareConns) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(spare spareConn) bool {
		useless := time.Since(spare.since) > spareLifetime || spare.Readable() || p.server.outdated(spare.conn)
		if useless {
			_ = spare.Close()
		}
		return useless
	})
}
