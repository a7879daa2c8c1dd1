package upstream

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A health is how a node is doing. The breaker is open from stalled on.
//
//	           a refusal                      a timeout
//	serving ◄────────────► refusing      any ───────────► silent
//	   ▲  ▲   2 s with none                                 │ any answer
//	   │  └───────────────────────────────── stalled ◄──────┘
//	   │          a script is answered
//	   └───────── down ◄───────── any
//	    any answer      a refused dial
type health int32

const (
	serving  health = iota
	refusing        // it answers, but is loading, read-only or full
	stalled         // it answers PING, but may hold scripts back, as under CLIENT PAUSE WRITE
	down            // connecting fails quickly
	silent          // connecting or asking times out
)

const (
	// A node that is down fails quickly, so callers may find its recovery themselves.
	redialPause = 10 * time.Millisecond
	// A node serves again when it has refused nothing for this long.
	refusalMemory = 2 * time.Second
)

// A breaker spares callers the wait for a node that is known to be out of reach.
type breaker struct {
	log   *slog.Logger
	gauge prometheus.Gauge
	state atomic.Int32

	mu    sync.Mutex
	cause *Outage
	// connectErr is why new connections fail, while those that are open may still work.
	connectErr error
	refusal    string    // the kind of the last one
	since      time.Time // of the last refusal or try
}

func (b *breaker) health() health { return health(b.state.Load()) }

// move reports only a change that the metric shows.
func (b *breaker) move(to health, cause error) {
	from := health(b.state.Swap(int32(to)))
	b.since = time.Now()
	if min(from, stalled) == min(to, stalled) {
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
	level := min(b.health(), stalled)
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
	if b.health() < down {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := b.health(); {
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
	if now := b.health(); now != stalled && now != silent {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cause
}

var errLoading = &Outage{errors.New("it is loading its data")}

// mayRead returns the outage while even commands that write nothing would fail or wait.
func (b *breaker) mayRead() error {
	if b.health() == serving {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := b.health(); {
	case now >= stalled:
		return b.cause
	case now == refusing && b.refusal == "LOADING":
		return errLoading
	}
	return nil
}

func (b *breaker) trip(cause error) *Outage {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cause = &Outage{cause}
	if isTimeout(cause) {
		b.move(silent, cause)
	} else {
		b.move(down, cause)
	}
	return b.cause
}

// reached notes that the node has answered something in time.
func (b *breaker) reached() {
	if b.health() >= down {
		b.shift(down, serving)
		b.shift(silent, stalled)
	}
}

func (b *breaker) refused(code string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.health() <= refusing {
		b.refusal = code
		b.move(refusing, errors.New(code))
	}
}

func (b *breaker) forgetRefusal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.health() == refusing && time.Since(b.since) > refusalMemory {
		b.move(serving, nil)
	}
}

func (b *breaker) shift(from, to health) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.health() == from {
		b.move(to, nil)
	}
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}
