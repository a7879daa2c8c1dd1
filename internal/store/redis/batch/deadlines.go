package batch

import "time"

// One timer serves all of a queue's deadlines. It is set only for a time that
// is earlier than the one it has, so on a healthy queue it costs a job nothing.

// minTimerGap keeps the timer from firing for each job of a backlog, since it looks at them all each time.
const minTimerGap = 2 * time.Millisecond

func (q *Queue) setTimer(when, now time.Time) {
	if when.IsZero() || !q.timerAt.IsZero() && !when.Before(q.timerAt) {
		return
	}
	q.timerAt = when
	if q.timer == nil {
		q.timer = time.AfterFunc(when.Sub(now), q.onTimer)
	} else {
		q.timer.Reset(when.Sub(now))
	}
}

// onTimer fails the jobs whose time has run out, and starts a round if one is due.
func (q *Queue) onTimer() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.timerAt = time.Time{}
	var next time.Time
	// timeoutError returns the error for a job that has run out of time, and else notes its deadline.
	timeoutError := func(j *Job) error {
		if j.expired(now) {
			if err := q.timeoutError(j, now); err != nil {
				return err
			}
		}
		if next.IsZero() || !j.Deadline.IsZero() && j.Deadline.Before(next) {
			next = j.Deadline
		}
		return nil
	}
	for _, r := range q.inFlight {
		r.release(timeoutError)
	}
	for _, list := range []*jobList{&q.stale, &q.fresh} {
		var kept jobList
		for list.head != nil {
			j := list.pop()
			if err := timeoutError(j); err != nil {
				q.queued -= len(j.Calls)
				j.fail(err)
			} else {
				kept.push(j)
			}
		}
		*list = kept
	}
	if !next.IsZero() && next.Sub(now) < minTimerGap {
		next = now.Add(minTimerGap)
	}
	q.setTimer(next, now)
	q.startWorker(now)
}
