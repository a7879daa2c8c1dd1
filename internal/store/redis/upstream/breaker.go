package upstream

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A state is how a server is doing. The breaker is open from halfOpen on.
//
//	           a refusal                      a timeout
//	serving ◄────────────► refusing      any ───────────► timedOut
//	   ▲  ▲   2 s with none                                 │ any answer
//	   │  └──────────────────────────────── halfOpen ◄──────┘
//	   │          a script is answered
//	   └───────── down ◄───────── any
//	    any answer      a refused dial
type state int32

const (
	serving  state = iota
	refusing       // it answers, but is loading, read-only or full
	halfOpen       // it answers PING, but may hold scripts back, as under CLIENT PAUSE WRITE
	down           // connecting fails quickly
	timedOut       // connecting or asking times out
)

const (
	// A node that is down fails quickly, so callers may find its recovery themselves.
	redialPause = 10 * time.Millisecond
	// A node serves again when it has refused nothing for this long.
	recoveryDelay = 2 * time.Second
)

// A breaker spares callers the wait for a node that is known to be out of reach.
type breaker struct {
	log     *slog.Logger
	gauge   prometheus.Gauge
	current atomic.Int32

	mu    sync.Mutex
	cause *Outage
	// connectErr is why new connections fail, while those that are open may still work.
	connectErr error
	refusal    string    // the kind of the last one
	since      time.Time // of the last refusal or try
}

func (b *breaker) state() state { return state(b.current.Load()) }

// move logs only a change that the metric shows. The caller holds b.mu.
func (b *breaker) move(to state, cause error) {
	from := state(b.current.Swap(int32(to)))
	b.since = time.Now()
	if min(from, halfOpen) == min(to, halfOpen) {
		return
	}
	b.setGauge()
	switch to {
	case serving:
		b.log.Info("Redis is serving again")
	case refusing:
		b.log.Warn("Redis refuses writes", "code", cause)
	default:
		b.log.Warn("Redis is unavailable", "cause", cause)
	}
}

func (b *breaker) setGauge() {
	level := min(b.state(), halfOpen)
	if b.connectErr != nil {
		level = max(level, refusing)
	}
	b.gauge.Set(float64(level))
}

// setConnectErr takes the outcome of a new connection to a node that answers on an old one.
func (b *breaker) setConnectErr(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil && b.connectErr == nil {
		b.log.Warn("cannot open new connections to Redis, though open ones still work", "cause", err)
	} else if err == nil && b.connectErr != nil {
		b.log.Info("new connections to Redis work again")
	}
	b.connectErr = err
	b.setGauge()
}

func (b *breaker) lastConnectErr() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.connectErr
}

// mayDial returns the outage while a new connection is not worth trying.
func (b *breaker) mayDial() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := b.state(); {
	case now < down:
		return nil
	case now == down && time.Since(b.since) > redialPause:
		b.since = time.Now()
		return nil
	}
	return b.cause
}

// mayCall returns the outage while a limiter call would wait a whole timeout to find it.
func (b *breaker) mayCall() error {
	if now := b.state(); now != halfOpen && now != timedOut {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cause
}

var errLoading = &Outage{errors.New("it is loading its data")}

// mayRead returns the outage while even commands that write nothing would fail or wait.
func (b *breaker) mayRead() error {
	if b.state() == serving {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := b.state(); {
	case now >= halfOpen:
		return b.cause
	case now == refusing && b.refusal == "LOADING":
		return errLoading
	}
	return nil
}

// trip opens the breaker, and returns the error that calls get while it is open.
func (b *breaker) trip(cause error) *Outage {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cause = &Outage{cause}
	if isTimeout(cause) {
		b.move(timedOut, cause)
	} else {
		b.move(down, cause)
	}
	return b.cause
}

// answered notes that the node has answered something in time.
func (b *breaker) answered() {
	if b.state() >= down {
		b.moveFrom(down, serving)
		b.moveFrom(timedOut, halfOpen)
	}
}

// refused notes that the node has turned a write away with an error code such as OOM.
func (b *breaker) refused(code string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state() <= refusing {
		b.refusal = code
		b.move(refusing, errors.New(code))
	}
}

func (b *breaker) forgetRefusal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state() == refusing && time.Since(b.since) > recoveryDelay {
		b.move(serving, nil)
	}
}

func (b *breaker) moveFrom(from, to state) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state() == from {
		b.move(to, nil)
	}
}
