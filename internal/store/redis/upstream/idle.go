package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Redis's shortest idle timeout is a second.
	minIdle = 500 * time.Millisecond
	maxIdle = 15 * time.Second
	// A connection is kept alive this many times within the time that Redis is known to allow.
	idleMargin = 16
	// A server that closes the probe's connection is asked again after this.
	idleProbePause = 10 * time.Second
)

// An idleProbe finds how long Redis lets a connection idle, by keeping one that
// never sends anything. Managed servers refuse CONFIG GET.
type idleProbe struct {
	server *server
	once   sync.Once
	since  atomic.Pointer[time.Time] // nil while there is no connection
}

// SafeIdle is how long a connection may go unused, well clear of Redis's idle timeout.
func (p *idleProbe) SafeIdle(now time.Time) time.Duration {
	since := p.since.Load()
	if since == nil {
		return minIdle
	}
	return min(max(now.Sub(*since)/idleMargin, minIdle), maxIdle)
}

// LearnIdle lets SafeIdle grow from now on, at the price of one connection.
func (p *idleProbe) LearnIdle() { p.once.Do(func() { p.server.up.spawn(p.run) }) }

func (p *idleProbe) run() {
	for {
		if c, err := p.server.dial(idleProbePause); err == nil {
			c.clearTimeout()
			p.since.Store(new(time.Now()))
			_, _ = c.Read(make([]byte, 1)) // returns when Redis ends the connection
			p.since.Store(nil)
			_ = c.Close()
		}
		select {
		case <-p.server.ctx.Done():
			return
		case <-time.After(idleProbePause):
		}
	}
}
