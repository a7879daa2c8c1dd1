package outage

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"weak"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const probePause = 100 * time.Millisecond

// A breaker opens only on silence. A refusal such as READONLY costs no wait, and
// no probe that charges nothing could tell when it ends. Nor does it open while
// other calls are answered.
type breaker struct {
	store   gocall.Decider
	timeout time.Duration
	created time.Time
	// foreign says that the store is not this module's, and may need its context to have a deadline.
	foreign bool

	heard atomic.Int64 // when the store last answered, since created
	open  atomic.Pointer[trip]
}

// A trip is one spell for which the breaker is open.
type trip struct {
	err error
	// next is the next probe, made from a skipped call. Probes follow the
	// traffic, so that one dead node's key does not keep all others out.
	next atomic.Pointer[gcra.Request]
}

func newBreaker(store gocall.Decider, timeout time.Duration) *breaker {
	return &breaker{store: store, timeout: timeout, created: time.Now(), foreign: store.Traits().Foreign}
}

// run makes a call to the store, unless the breaker is open.
// It wraps ErrUnavailable in the errors of an outage, and in no others.
func (b *breaker) run(ctx context.Context, c *engine.Call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if t := b.open.Load(); t != nil {
		if t.next.Load() == nil {
			t.next.Store(probeFor(c))
		}
		return t.err
	}
	verdict, err := b.ask(ctx, func(ctx context.Context) error {
		b.store.DecideCall(ctx, c)
		return c.Err
	})
	if verdict == answered || verdict == abandoned {
		return err
	}
	err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	quiet := time.Since(b.created) - time.Duration(b.heard.Load())
	_, partial := errors.AsType[*engine.PartialError](err) // which is about this call alone
	if verdict == silent && !partial && quiet >= b.timeout && b.open.CompareAndSwap(nil, &trip{err: err}) {
		probeLater(weak.Make(b), probeFor(c))
	}
	return err
}

func (b *breaker) ask(ctx context.Context, call func(context.Context) error) (verdict, error) {
	var bounded context.Context
	var cancel context.CancelFunc
	if b.foreign {
		bounded, cancel = context.WithTimeout(ctx, b.timeout)
	} else {
		bounded, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(b.timeout/timeoutSteps, func() { b.countDown(bounded); cancel() }).Stop()
	}
	defer cancel()
	err := call(bounded)
	v := judge(err)
	if v != silent {
		b.heard.Store(int64(time.Since(b.created)))
	}
	// The timeout must not come back as DeadlineExceeded, which a caller would take for its own.
	switch callerLeft := ctx.Err() != nil; {
	case callerLeft && v == silent:
		v = abandoned
	case callerLeft:
	case errors.Is(err, engine.ErrOverloaded):
		err = replaceCause(err, engine.ErrOverloaded)
	case v == silent && bounded.Err() != nil:
		err = replaceCause(err, fmt.Errorf("no answer within %v", b.timeout))
	}
	return v, err
}

// replaceCause returns cause in place of err. If only some of a call's limits have failed, it still says which.
func replaceCause(err, cause error) error {
	partial, isPartial := errors.AsType[*engine.PartialError](err)
	if !isPartial {
		return cause
	}
	replaced := *partial
	replaced.Err = cause
	return &replaced
}

const (
	// timeoutSteps is well over the number of turns on a CPU that a call to Redis needs.
	timeoutSteps = 16
	// An idle process's timers can be this late.
	timerSlack = 2 * time.Millisecond
)

// countDown waits out the rest of a timeout whose first step is over, or until ctx ends. At each
// step it queues for a CPU, as the goroutines that write the call and read its reply must, and
// does not count that time. So in a busy or paused process, they have their turns first.
func (b *breaker) countDown(ctx context.Context) {
	step := b.timeout / timeoutSteps
	for left := b.timeout - step; left > 0; {
		start := time.Now()
		runtime.Gosched()
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(step, left)):
		}
		left -= min(time.Since(start), step+timerSlack)
	}
}

// probeFor returns a look at the call's key. Any limit serves, since the error for a key that
// holds something else is an answer too. But a foreign store may keep the limit that it is given.
func probeFor(c *engine.Call) *gcra.Request {
	probe := &gcra.Request{Key: c.Key(), Limit: gcra.Per(1, time.Second)}
	if l := &c.Charges[0].Limit; gocall.IsRequest(c) {
		probe.Limit = gcra.Per(1, time.Duration(l.Interval)).WithBurst(l.Capacity)
	}
	return probe
}

// probeLater runs on a timer for as long as the breaker is open and reachable.
func probeLater(ref weak.Pointer[breaker], probe *gcra.Request) {
	time.AfterFunc(probePause, func() {
		b := ref.Value()
		if b == nil {
			return
		}
		if next := b.open.Load().next.Swap(nil); next != nil {
			probe = next
		}
		v, _ := b.ask(context.Background(), func(ctx context.Context) error {
			_, err := gocall.StoreOf(b.store).(gcra.Store).Take(ctx, *probe)
			return err
		})
		if v == silent {
			probeLater(ref, probe)
			return
		}
		b.open.Store(nil)
	})
}

type verdict int

const (
	answered  verdict = iota // with a decision, the caller's mistake, or the caller's own backlog
	refused                  // the store says that it cannot decide for now
	silent                   // the store was not heard from
	abandoned                // the caller did not wait
)

func judge(err error) verdict {
	if err == nil {
		return answered
	}
	isMistake := errors.Is(err, gcra.ErrInvalid) || errors.Is(err, engine.ErrIndivisible) || policy.IsBadKey(err)
	switch {
	case isMistake || errors.Is(err, engine.ErrOverloaded):
		return answered
	case rediserr.Code(err) == "":
		return silent
	case errors.Is(err, engine.ErrOutage):
		return refused
	}
	return answered
}
