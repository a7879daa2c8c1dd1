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
// server. It has one connection, which it makes when it is first used.
type lane struct {
	queue  batch.Queue
	server *server
	idle   *idleProbe
	asking bool         // it is for keys in a slot that the server is importing
	users  atomic.Int32 // how many callers have it in hand

	// mu guards the next three fields. All of a server's lanes share it, so that a call takes one lock.
	mu       *sync.Mutex
	identity engine.Identity // its latest caller's, with which it signs in
	refusals map[engine.Credentials]*NoLane
	lastUsed time.Time // zero if it has been used since the last health check

	// sending is held while connecting and writing, and guards request.
	sending  sync.Mutex
	request  []byte
	pipeline atomic.Pointer[pipeline] // nil while it is not connected
}

func newLane(idle *idleProbe, mu *sync.Mutex, asking bool) *lane {
	l, up := &lane{server: idle.server, idle: idle, mu: mu, asking: asking}, idle.server.up
	l.queue = batch.Queue{
		Conn: l, MaxRounds: maxRounds, Pace: l.pace, Group: up.group, TimeoutError: l.timeoutError,
		Observe: func(calls int, out batch.Outcome) {
			up.Metrics.BatchSize.Observe(float64(calls))
			up.Observe(out)
		},
	}
	if !asking {
		l.queue.Shortcuts = &up.shortcuts
	}
	return l
}

// pace spreads the rounds over a timeout, so that however slowly Redis
// answers, a call spends little of its time waiting to be sent.
func (l *lane) pace() batch.Pace {
	return batch.Pace{RTT: l.server.minRTT.get(), Spacing: l.server.up.Timeout / maxRounds}
}

// timeoutError implements batch.Queue.TimeoutError.
func (l *lane) timeoutError(started time.Time) error {
	s, p := l.server, l.pipeline.Load()
	if p != nil {
		if written := p.overdue.Load(); written != nil {
			return s.Unanswered(*written, l.latestIdentity())
		}
	} else if err := s.breaker.lastConnectErr(); err != nil {
		return &Outage{err}
	}
	if err := s.breaker.mayCall(); err != nil {
		return err
	}
	if time.Since(started) < 2*s.up.Timeout {
		return nil // the round's goroutine will soon have the reply, or find that it is late
	}
	return engine.ErrOverloaded
}

func (l *lane) latestIdentity() engine.Identity {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.identity
}

// Do implements batch.Conn.
func (l *lane) Do(evals []*batch.Eval) {
	p, turn, err := l.send(evals)
	unanswered := evals
	if err == nil {
		unanswered, err = p.receive(turn, evals)
		if err != nil {
			l.pipeline.CompareAndSwap(p, nil)
			err = l.server.ConnectionLost(err)
		}
	}
	for _, e := range unanswered {
		e.Err = err
	}
	for _, e := range evals {
		if !e.KeysInArgs {
			l.server.up.NoteSlots(e.Err)
		}
	}
}

// send writes the script calls, and returns their turn to be read.
func (l *lane) send(evals []*batch.Eval) (p *pipeline, t turn, err error) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if err := l.server.breaker.mayCall(); err != nil {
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
func (l *lane) connected() (*pipeline, error) {
	if p := l.pipeline.Load(); p != nil {
		if p.usable() {
			return p, nil
		}
		l.close()
	}
	s, id := l.server, l.latestIdentity()
	if err := s.breaker.mayDial(); err != nil {
		return nil, err
	}
	c, err := s.open(id, named("cellproxy-lane"), s.up.Timeout)
	if err == nil && !c.Accepted {
		_ = c.Close()
		err = &Refusal{rediserr.NoAuth}
	}
	_, refused := errors.AsType[*Refusal](err)
	if refused || errors.Is(err, ErrNoConnection) || IsMaxClients(err) {
		return nil, l.refuse(id.Credentials, err)
	}
	if err != nil {
		return nil, err
	}
	p := newPipeline(c, l.idle, l.asking)
	l.pipeline.Store(p)
	return p, nil
}

// refuse keeps the lane from trying the credentials again until the server's next health check.
func (l *lane) refuse(credentials engine.Credentials, cause error) *NoLane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusals == nil {
		l.refusals = map[engine.Credentials]*NoLane{}
	}
	l.refusals[credentials] = &NoLane{Cause: cause, tried: &credentials}
	return l.refusals[credentials]
}

// tooSlowToConnect reports whether connecting would take much of a call's time.
// If so, it connects in the background, for later calls.
func (l *lane) tooSlowToConnect() bool {
	if l.pipeline.Load() != nil || time.Duration(l.server.lastRTT.Load()) <= l.server.up.Timeout/4 {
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
	if p := l.pipeline.Swap(nil); p != nil {
		p.retire()
	}
}
