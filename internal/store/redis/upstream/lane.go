package upstream

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// maxRounds is the most round trips that a lane has under way.
const maxRounds = 32

// A lane carries the limiter calls of all clients with the same rights to one
// node. It has one connection, which it makes when it is first used.
type lane struct {
	queue  batch.Queue
	node   *Node
	asking bool
	users  atomic.Int32

	// These are guarded by the node's lock.
	identity engine.Identity // its latest caller's, with which it signs in
	refusals map[engine.Credentials]*NoLane
	used     bool // since the last look for idle lanes
	lastUsed time.Time

	// sending is held while connecting and writing, and guards request.
	sending sync.Mutex
	request []byte
	pipe    atomic.Pointer[pipe] // nil while it is not connected
}

func newLane(n *Node, asking bool) *lane {
	l := &lane{node: n, asking: asking}
	l.queue = batch.Queue{
		Conn: l, MaxRounds: maxRounds, Pace: l.pace, Group: n.up.group, Blame: l.blame,
		Observe: func(calls int, out batch.Outcome) {
			n.up.metrics.BatchSize.Observe(float64(calls))
			n.up.Observe(out)
		},
	}
	if !asking {
		l.queue.Shortcuts = &n.up.shortcuts
	}
	return l
}

// pace spreads the rounds over a timeout, so that however slowly Redis
// answers, a call spends little of its time waiting to be sent.
func (l *lane) pace() batch.Pace {
	return batch.Pace{Distance: l.node.distance.get(), Spacing: l.node.up.timeout / maxRounds}
}

// blame implements batch.Queue.Blame.
func (l *lane) blame(sent time.Time) error {
	n := l.node
	if p := l.pipe.Load(); p != nil {
		if written := p.overdue.Load(); written != nil {
			return n.Unanswered(*written, l.latestIdentity())
		}
	}
	if err := n.breaker.mayCall(); err != nil {
		return err
	}
	if err := n.breaker.lastConnectErr(); err != nil && l.pipe.Load() == nil {
		return &Outage{err}
	}
	if time.Since(sent) < 2*n.up.timeout {
		return nil // the round's goroutine will soon have the reply, or find that it is late
	}
	return engine.ErrOverloaded
}

func (l *lane) latestIdentity() engine.Identity {
	l.node.mu.Lock()
	defer l.node.mu.Unlock()
	return l.identity
}

// Do implements batch.Conn.
func (l *lane) Do(evals []*batch.Eval) {
	p, turn, err := l.send(evals)
	unanswered := evals
	if err == nil {
		unanswered, err = p.receive(turn, evals)
		if err != nil {
			l.pipe.CompareAndSwap(p, nil)
			err = l.node.Lost(err)
		}
	}
	for _, e := range unanswered {
		e.Err = err
	}
	for _, e := range evals {
		if !e.KeysInArgs {
			l.node.up.NoteSlots(e.Err)
		}
	}
}

// send writes the script calls, and returns their turn to be read.
func (l *lane) send(evals []*batch.Eval) (p *pipe, t turn, err error) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if err := l.node.breaker.mayCall(); err != nil {
		return nil, t, err
	}
	if p, err = l.connected(); err != nil {
		return nil, t, err
	}
	if cap(l.request) > 1<<20 {
		l.request = nil
	}
	l.request = p.encode(l.request[:0], evals)
	return p, p.write(l.request), nil
}

// connected makes sure of a live connection, before anything is sent that could
// not be sent again. The caller holds l.sending.
func (l *lane) connected() (*pipe, error) {
	if p := l.pipe.Load(); p != nil {
		if p.usable() {
			return p, nil
		}
		l.close()
	}
	n, id := l.node, l.latestIdentity()
	if err := n.breaker.mayDial(); err != nil {
		return nil, err
	}
	conn, err := n.open(id, named("cellproxy-lane"), n.up.timeout)
	if err == nil && !conn.Accepted {
		_ = conn.Close()
		err = &Refusal{rediserr.NoAuth}
	}
	_, refused := errors.AsType[*Refusal](err)
	if refused || errors.Is(err, ErrNoConnection) || IsMaxClients(err) {
		return nil, l.refuse(id.Credentials, err)
	}
	if err != nil {
		return nil, err
	}
	p := newPipe(conn, l.asking)
	l.pipe.Store(p)
	return p, nil
}

// refuse keeps the lane from trying the credentials again until the node's next check.
func (l *lane) refuse(credentials engine.Credentials, cause error) *NoLane {
	l.node.mu.Lock()
	defer l.node.mu.Unlock()
	if l.refusals == nil {
		l.refusals = map[engine.Credentials]*NoLane{}
	}
	l.refusals[credentials] = &NoLane{Cause: cause, tried: &credentials}
	return l.refusals[credentials]
}

// tooSlowToConnect reports whether connecting would take much of a call's time.
// If so, it connects in the background, for later calls.
func (l *lane) tooSlowToConnect() bool {
	if l.pipe.Load() != nil || !l.node.distant() {
		return false
	}
	if l.sending.TryLock() {
		go func() {
			defer l.sending.Unlock()
			_, _ = l.connected() // the next call meets any failure again
		}()
	}
	return true
}

func (l *lane) close() {
	if p := l.pipe.Swap(nil); p != nil {
		p.retire()
	}
}
