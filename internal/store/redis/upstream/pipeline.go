package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

// A pipeline is a lane's connection. Each round, which is one batch of script calls, is written
// without waiting for the replies to earlier ones. Its goroutine then reads its own, when its turn comes.
type pipeline struct {
	conn   *conn
	server *server
	idle   *idleProbe
	asking bool // each script call follows an ASKING
	// loaded are the scripts whose bodies have been sent. The lane's lock guards it.
	loaded map[*script.Script]bool

	writing sync.Mutex
	wrote   time.Time

	// awaited is when the round that is being read was written. It belongs to that round.
	awaited time.Time
	// overdue is a copy of awaited, from when Redis proves late with that round's
	// replies until they come.
	overdue atomic.Pointer[time.Time]

	mu      sync.Mutex
	changed sync.Cond
	written uint64 // rounds so far
	read    uint64
	err     error // why no more can be read
	retired bool  // it closes when all are read
}

func newPipeline(c *conn, idle *idleProbe, asking bool) *pipeline {
	p := &pipeline{conn: c, server: idle.server, idle: idle, asking: asking, loaded: map[*script.Script]bool{}}
	p.changed.L = &p.mu
	c.socket.WriteTimeout = 2 * p.server.up.Timeout
	c.Replies.Source(p)
	time.AfterFunc(minIdle, p.keepAlive)
	return p
}

// keepAlive keeps Redis from closing the connection as idle, since a round could
// be lost to that. An empty line gets no reply.
func (p *pipeline) keepAlive() {
	p.writing.Lock()
	defer p.writing.Unlock()
	period := p.idle.SafeIdle(time.Now()) / 2
	if time.Since(p.wrote) > period && p.writeLocked([]byte("\r\n")) != nil {
		return // it is closed, or its next round will find it broken
	}
	time.AfterFunc(period, p.keepAlive)
}

func (p *pipeline) writeLocked(request []byte) error {
	_, err := p.conn.Write(request)
	p.wrote = time.Now()
	return err
}

// Read is what replies come through. Only the goroutine that reads can tell that
// Redis is late: to any other, a reply that has been read, but not yet handed on,
// looks like none.
func (p *pipeline) Read(b []byte) (int, error) {
	up := p.server.up
	p.conn.socket.ReadTimeout = max(up.lateAfter()-time.Since(p.awaited), time.Microsecond)
	n, err := p.conn.Read(b)
	if n > 0 || !isTimeout(err) {
		return n, err
	}
	p.overdue.Store(new(p.awaited))
	// The connection gets more time, since the calls of later rounds may still have some.
	p.conn.socket.ReadTimeout = up.Timeout
	return p.conn.Read(b)
}

// usable reports whether a new round should be written.
func (p *pipeline) usable() bool {
	p.mu.Lock()
	broken, idle := p.err != nil, p.read == p.written
	p.mu.Unlock()
	// Nothing is due on an idle connection, so whatever can be read is its end.
	return !broken && !p.server.outdated(p.conn) && (!idle || !p.conn.Readable())
}

// encode sends each script's body the first time, which saves the round trip of a NOSCRIPT.
func (p *pipeline) encode(dst []byte, evals []*batch.Eval) []byte {
	for _, e := range evals {
		if p.asking {
			dst = resp.AppendCommand(dst, "ASKING")
		}
		if !p.loaded[e.Script] {
			e.SendBody, p.loaded[e.Script] = true, true
		}
		dst = AppendEval(dst, e)
	}
	return dst
}

// A turn is a round's place in the order of replies.
type turn struct {
	number uint64
	// A busy proxy can take long between these two, which are before and after the write.
	started, written time.Time
}

// write returns the round's turn. A failure shows when that comes.
func (p *pipeline) write(request []byte) turn {
	started := time.Now()
	p.writing.Lock()
	err := p.writeLocked(request)
	written := p.wrote
	p.writing.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.fail(err)
	}
	p.written++
	return turn{p.written - 1, started, written}
}

// receive gives the script calls their replies, and returns those that got none.
func (p *pipeline) receive(turn turn, evals []*batch.Eval) (unanswered []*batch.Eval, err error) {
	p.mu.Lock()
	for p.read < turn.number && p.err == nil {
		p.changed.Wait()
	}
	err = p.err
	p.mu.Unlock()

	if err == nil {
		p.awaited = turn.written
	}
	for err == nil && len(evals) > 0 {
		if err = p.readReply(evals[0]); err == nil {
			evals = evals[1:]
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.read++
	if err != nil {
		p.fail(err)
		return evals, p.err
	}
	now := time.Now()
	p.overdue.Store(nil)
	p.server.lastDecision.set(now)
	p.server.minRTT.observe(turn.started, now)
	p.changed.Broadcast()
	p.closeIfDone()
	return nil, nil
}

func (p *pipeline) readReply(e *batch.Eval) error {
	if p.asking {
		if _, err := p.conn.readReply(); err != nil {
			return err
		}
	}
	e.Reply = e.Reply[:0]
	if err := p.conn.Replies.Pass(&e.Reply); err != nil {
		return err
	}
	var body []byte
	body, e.Err = ScriptReply(e.Reply)
	e.Reply = append(e.Reply[:0], body...)
	return nil
}

func (p *pipeline) fail(err error) {
	if p.err == nil {
		p.err = err
		_ = p.conn.Close()
		p.changed.Broadcast()
	}
}

// retire closes the connection once the rounds that have been written are read.
func (p *pipeline) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired = true
	p.closeIfDone()
}

func (p *pipeline) closeIfDone() {
	if p.retired && p.read == p.written {
		_ = p.conn.Close()
	}
}
