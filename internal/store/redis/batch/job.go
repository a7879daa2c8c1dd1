package batch

import (
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// MaxJobWeight is the most weight in one Job, so that a deep pipeline takes
// turns with other clients.
const MaxJobWeight = 128

// A Job is calls that share a round. Those of one key need the same script, and
// are decided in order.
type Job struct {
	Calls []*engine.Call
	// Deadline is when the calls fail, if they have not been decided. Zero is never.
	Deadline time.Time
	// Done receives once, when every call has its verdicts or its error. It must
	// have room for that. The queue does not touch the calls afterwards.
	Done chan struct{}

	// These are guarded by the queue's lock.
	submitted time.Time
	state     jobState
	next      *Job
}

// A jobState is how far a job has come in its queue.
type jobState uint8

const (
	waiting   jobState = iota
	abandoned          // and still in a list
	sent
)

// JobSize returns how many of the calls, from the first, make one Job.
func JobSize(calls []*engine.Call) int {
	if len(calls) == 1 {
		return 1
	}
	first, total, mixed := formOf(calls[0]), 0, false
	for i, c := range calls {
		f := formOf(c)
		mixed = mixed || f != first
		if total >= MaxJobWeight || mixed && usedByOtherForm(calls[:i], c, f) {
			return i
		}
		total += weight(c, f)
	}
	return len(calls)
}

// usedByOtherForm reports whether an earlier call has one of c's keys and another
// form. Each form has a script call of its own, so the key would lose its order.
func usedByOtherForm(earlier []*engine.Call, c *engine.Call, f *form) bool {
	return slices.ContainsFunc(earlier, func(other *engine.Call) bool { return shareKey(other, c) && formOf(other) != f })
}

func shareKey(a, b *engine.Call) bool {
	for i := range a.Charges {
		for j := range b.Charges {
			if a.Charges[i].Key == b.Charges[j].Key {
				return true
			}
		}
	}
	return false
}

// weight is roughly what c costs Redis if its keys are new to the round. A charge in
// keyedForm, the cheapest, counts as one.
func weight(c *engine.Call, f *form) (total int) {
	each := 8
	if f == keyedForm {
		each = 1
	}
	for i := range c.Charges {
		total += each + len(c.Charges[i].Key)/256
	}
	return total
}

func (j *Job) fail(err error) {
	for _, c := range j.Calls {
		c.Err = err
	}
	j.Done <- struct{}{}
}

func (j *Job) expired(now time.Time) bool { return !j.Deadline.IsZero() && !now.Before(j.Deadline) }

// stale reports whether the job has spent half of its time in the queue.
func (j *Job) stale(now time.Time) bool {
	return !j.Deadline.IsZero() && now.Sub(j.submitted) > j.Deadline.Sub(now)
}

// A jobList is first in, first out.
type jobList struct{ head, tail *Job }

func (l *jobList) push(j *Job) {
	if l.head == nil {
		l.head = j
	} else {
		l.tail.next = j
	}
	l.tail = j
}

func (l *jobList) pop() *Job {
	j := l.head
	l.head, j.next = j.next, nil
	return j
}
