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
	// A server that turns the silent connection away is asked again after this.
	silencePause = 10 * time.Second
)

// silence finds how long Redis lets a connection idle, by keeping one that
// never speaks. Managed servers refuse CONFIG GET.
type silence struct {
	once  sync.Once
	since atomic.Pointer[time.Time] // nil while there is no connection
}

// SafeIdle is how long a connection may be silent, well clear of Redis's idle timeout.
func (n *Node) SafeIdle(now time.Time) time.Duration {
	since := n.silence.since.Load()
	if since == nil {
		return minIdle
	}
	return min(max(now.Sub(*since)/idleMargin, minIdle), maxIdle)
}

// LearnIdle lets SafeIdle grow from now on, at the price of one connection.
func (n *Node) LearnIdle() {
	n.silence.once.Do(func() { n.up.spawnSafely(n.keepSilence) })
}

func (n *Node) keepSilence() {
	for {
		if c, err := n.dial(silencePause); err == nil {
			n.silence.since.Store(new(time.Now()))
			_, _ = c.Read(make([]byte, 1)) // anything but silence ends it
			n.silence.since.Store(nil)
			_ = c.Close()
		}
		select {
		case <-n.ctx.Done():
			return
		case <-time.After(silencePause):
		}
	}
}
