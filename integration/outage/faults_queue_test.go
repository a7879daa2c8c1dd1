package outage

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// A faultQueue is a list with producers, and workers on blocking commands. Each
// job that Redis took must be delivered once, or still be queued.
type faultQueue struct {
	round *faultRound
	key   string

	cancel             context.CancelFunc
	producers, workers sync.WaitGroup
	working            atomic.Int64 // workers that have not ended
	popped             atomic.Int64
	// unanswered counts the pops whose connection ended first. Each can lose one job.
	unanswered atomic.Int64

	mu        sync.Mutex
	pushed    []string       // jobs that Redis acknowledged
	delivered map[string]int // how often
}

// wakeUp is pushed to let a blocked worker see that the queue has stopped.
const wakeUp = "wake-up"

func (r *faultRound) startQueue() *faultQueue {
	q := &faultQueue{round: r, key: fmt.Sprintf("queue:%s:%d", r.name, r.serial.Add(1)), delivered: map[string]int{}}
	var ctx context.Context
	ctx, q.cancel = context.WithCancel(r.t.Context())
	for proxy := range faultProxies {
		q.producers.Go(func() { r.stayConnected(ctx, proxy, func(w *harness.Wire) { q.produce(ctx, w) }) })
	}
	// Most work through the proxy that is restarted.
	for i := range 16 {
		q.working.Add(1)
		q.workers.Go(func() {
			defer q.working.Add(-1)
			r.stayConnected(ctx, min(i, processProxy), func(w *harness.Wire) { q.work(ctx, w) })
		})
	}
	return q
}

// ask returns the reply to a command, or false if the client should connect again.
func (q *faultQueue) ask(w *harness.Wire, command string) (reply string, ok bool) {
	replies, err := w.Try(command)
	if os.IsTimeout(err) || err == nil && harness.IsError(replies[0]) && !isFaultsError(replies[0]) {
		q.round.t.Errorf("%s got %q, %v", command, replies, err)
	}
	if err != nil {
		return "", false
	}
	return replies[0], !harness.IsError(replies[0])
}

// produce pushes few enough jobs that workers are mostly blocked.
func (q *faultQueue) produce(ctx context.Context, w *harness.Wire) {
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		n := q.round.serial.Add(1)
		jobs := []string{fmt.Sprint("job:a", n), fmt.Sprint("job:b", n)}
		if _, ok := q.ask(w, "RPUSH "+q.key+" "+strings.Join(jobs, " ")); !ok {
			return
		}
		q.mu.Lock()
		q.pushed = append(q.pushed, jobs...)
		q.mu.Unlock()
	}
}

func (q *faultQueue) work(ctx context.Context, w *harness.Wire) {
	for ctx.Err() == nil {
		reply, ok := q.ask(w, "BLPOP "+q.key+" 0")
		if reply == "" {
			q.unanswered.Add(1)
		}
		if !ok {
			return
		}
		job, found := strings.CutPrefix(strings.TrimSuffix(reply, "]"), "["+q.key+" ")
		if !found {
			q.round.t.Errorf("BLPOP got %s", reply)
		}
		q.popped.Add(1)
		q.mu.Lock()
		q.delivered[job]++
		q.mu.Unlock()
	}
}

// stop lets every worker finish its pop, since leaving in the middle of one
// could lose a job. It may be called again.
func (q *faultQueue) stop() {
	q.cancel()
	q.producers.Wait()
	for ; q.working.Load() > 0; time.Sleep(5 * time.Millisecond) {
		// If Redis is not there, the test has failed, and the workers' reads time out.
		if admin, err := harness.TryDial(q.round.site.master.Addr); err == nil {
			_, _ = admin.Try("AUTH "+faultPassword, "RPUSH "+q.key+strings.Repeat(" "+wakeUp, 16))
			_ = admin.Close()
		}
	}
	q.workers.Wait()
}

// check is for a queue that has stopped, after one fault.
func (q *faultQueue) check(f fault) {
	t := q.round.t
	admin := signIn(t, q.round.site.master.Addr)
	admin.Send("LRANGE " + q.key + " 0 -1")
	found := q.delivered
	for _, queued := range admin.Value().Items {
		found[queued.Text]++
	}
	delete(found, wakeUp)
	for job, times := range found {
		if times > 1 {
			t.Errorf("%s: %s was delivered or queued %d times", f.name, job, times)
		}
	}
	var lost, excused int64
	for _, job := range q.pushed {
		if found[job] == 0 {
			lost++
		}
	}
	if f.breaksConnections {
		excused = q.unanswered.Load()
	}
	if lost > excused {
		t.Errorf("%s: %d of %d jobs were lost, and broken connections explain %d", f.name, lost, len(q.pushed), excused)
	}
}
