// Package batch serves concurrent calls with shared script calls to Redis.
//
// A caller submits a Job to a Queue. The jobs that wait together make a round,
// which is one round trip on a Conn. A round has an Eval for each script, and
// each group of keys, that its calls need.
package batch

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

const (
	// A round takes no further job past these. They keep a script call under a
	// millisecond, and far from the 8,000 values at which Lua's unpack fails.
	roundWeight = 192
	roundCalls  = 2048
	// MaxQueued is the most calls that wait for a round.
	MaxQueued = 1 << 18
)

// ErrQueueFull refuses a job past MaxQueued. It was not sent.
var ErrQueueFull error = queueFull{}

type queueFull struct{}

func (queueFull) Error() string {
	return fmt.Sprintf("over %d calls are waiting for Redis: send fewer at once", MaxQueued)
}

func (queueFull) Unwrap() error { return engine.ErrOverloaded }

// A Conn carries script calls to one server.
type Conn interface {
	// Do sends each at most once, in order, and sets its Reply or Err. Rounds call
	// it concurrently. It must return in bounded time.
	Do(evals []*Eval)
}

// A Queue sends a job at once when it is idle, and otherwise all that queued
// meanwhile. It has goroutines only while it has jobs.
type Queue struct {
	Conn Conn

	// The rest is optional.

	// MaxRounds is how many rounds may be in flight: one by default.
	MaxRounds int
	// Pace lets further rounds start where Redis is far or slow.
	Pace func() Pace
	// Shortcuts may be shared with other queues.
	Shortcuts *Shortcuts
	// Group tells apart the keys that cannot share a script call.
	Group func(key string) uint64
	// Observe is told the number of calls in each script call that Redis served.
	Observe func(calls int, out Outcome)
	// TimeoutError returns the error for a job whose time has run out, if a round has been
	// in flight for nearly all of that time: since sent. It returns nil while it cannot yet tell
	// whether Redis or this process is late, and is soon asked again. Any other job that
	// runs out of time has waited for the queue's own backlog, and gets engine.ErrOverloaded.
	TimeoutError func(sent time.Time) error

	mu sync.Mutex
	// Jobs wait in fresh. Those that have used half their time move to stale, which is served only
	// when fresh is empty. So under a backlog, Redis works on calls that can still be in time.
	fresh    jobList
	stale    jobList
	queued   int // calls in both lists
	inFlight []*round
	spare    []*round
	finished time.Time // when the last round came back
	starting bool      // a worker will look at the queue before it waits for Redis
	start    func()    // work, as a value
	timer    *time.Timer
	timerAt  time.Time // when timer fires, if it is set
}

// Submit queues j, and does not block.
func (q *Queue) Submit(j *Job) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued+len(j.Calls) > MaxQueued {
		j.fail(ErrQueueFull)
		return
	}
	j.submitted, j.state = now, waiting
	q.fresh.push(j)
	q.queued += len(j.Calls)
	q.setTimer(j.Deadline, now)
	q.startWorker(now)
}

// Abandon spares Redis a job whose caller has gone, if it has not been sent.
// The job and its calls then belong to the queue for good. It reports whether
// the job spent its time in this process, and not waiting for Redis.
func (q *Queue) Abandon(j *Job) (backlog bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.state == waiting {
		j.state = abandoned
	}
	_, redisIsSlow := q.waitingForRedis(j, time.Now())
	return !redisIsSlow
}

// startWorker starts a goroutine for the next round, if one is due.
func (q *Queue) startWorker(now time.Time) {
	if !q.roundDue(now) {
		return
	}
	if q.start == nil {
		q.start = q.work // made once, so that starting a worker allocates nothing
	}
	q.starting = true
	go q.start()
}

// work sends one round after another, for as long as one is due.
func (q *Queue) work() {
	// Callers that are ready to run join this round, and not the next.
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.starting = false
	for now := time.Now(); q.roundDue(now); now = q.finished {
		r := q.nextRound(now)
		q.inFlight = append(q.inFlight, r)
		q.startWorker(now)
		q.mu.Unlock()
		r.serve(now)
		q.mu.Lock()
		at := slices.Index(q.inFlight, r)
		q.inFlight, q.spare = slices.Delete(q.inFlight, at, at+1), append(q.spare, r)
		r.reset()
		q.finished = time.Now()
	}
}

// nextRound makes a round of the jobs whose turn it is.
func (q *Queue) nextRound(now time.Time) *round {
	if q.Shortcuts == nil {
		q.Shortcuts = new(Shortcuts)
	}
	if len(q.spare) == 0 {
		q.spare = append(q.spare, newRound(q))
	}
	r := q.spare[len(q.spare)-1]
	q.spare, r.sent, r.acrossSlots = q.spare[:len(q.spare)-1], now, q.Shortcuts.AcrossSlots.Load()
	for q.fresh.head != nil && q.fresh.head.stale(now) {
		q.stale.push(q.fresh.pop())
	}
	list := &q.fresh
	if list.head == nil {
		list = &q.stale
	}
	for list.head != nil && r.weight < roundWeight && r.calls < roundCalls {
		j := list.pop()
		q.queued -= len(j.Calls)
		if j.state == abandoned || j.expired(now) {
			j.fail(cmp.Or(q.timeoutError(j, now), engine.ErrOverloaded))
			continue
		}
		j.state = sent
		r.add(j)
	}
	return r
}

// waitingForRedis returns since when Redis has had the oldest round in flight, and whether that
// accounts for nearly all of the job's wait.
func (q *Queue) waitingForRedis(j *Job, now time.Time) (sent time.Time, nearlyAll bool) {
	if len(q.inFlight) == 0 {
		return sent, false
	}
	sent = q.inFlight[0].sent
	if q.load() > maxLoad && q.finished.After(sent) {
		sent = q.finished // until then, Redis was working through the rounds before it
	}
	return sent, 8*now.Sub(sent) >= 7*now.Sub(j.submitted)
}

// timeoutError is the error for a job whose time has run out. It is nil if the job
// should wait a little longer, for TimeoutError to find out.
func (q *Queue) timeoutError(j *Job, now time.Time) error {
	since, nearlyAll := q.waitingForRedis(j, now)
	if !nearlyAll || q.TimeoutError == nil {
		return engine.ErrOverloaded
	}
	return q.TimeoutError(since)
}
