package relay

import (
	"errors"
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// Read is what Redis's replies come through. Before it waits, the client has
// all that is ready, and the sender knows how things stand.
func (r *receiver) Read(p []byte) (int, error) {
	for {
		if err := r.catchUp(); err != nil {
			return 0, err
		}
		if r.client.Out.Behind() && !r.redis.stopped() {
			// Further replies wait in Redis.
			if err := r.client.Out.Wait(r.redis.stop); err != nil {
				return 0, err
			}
			continue
		}
		n, err := r.redis.Read(p)
		if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			r.progress.reads++
			r.betweenReplies = r.betweenReplies && n == 0
			return n, err
		}
		r.afterTimeout()
	}
}

// catchUp does all that can be done with nothing more from Redis.
func (r *receiver) catchUp() error {
	for {
		if r.betweenReplies {
			if err := r.answerWithoutRedis(); err != nil {
				return err
			}
		}
		// This comes before the mailbox says that the receiver is asleep, or it
		// could undo the deadline with which the sender wakes it.
		r.setDeadline()
		if len(r.out) > 0 && r.pending.len() == 0 {
			r.redis.mailbox.beginDelivery()
		}
		if err := r.deliver(); err != nil {
			return err
		}
		if !r.redis.mailbox.publish(&r.progress, &r.pending) {
			return nil
		}
	}
}

// setDeadline applies the timeout if the next reply is to a limiter call.
func (r *receiver) setDeadline() {
	var deadline time.Time
	if p := r.pending.head(); r.betweenReplies && p != nil && r.standsAlone(p) {
		if r.waitingSince.IsZero() {
			r.waitingSince = time.Now()
		}
		deadline = r.waitingSince.Add(r.door.Timeout)
	}
	if !deadline.Equal(r.deadline) {
		r.deadline = deadline
		_ = r.redis.SetReadDeadline(deadline) // a closed connection fails the read
	}
}

// afterTimeout is for a read that ran out of time, or that the sender cut short.
func (r *receiver) afterTimeout() {
	expired := !r.deadline.IsZero() && !time.Now().Before(r.deadline)
	r.deadline = longAgo // whatever it is now, it needs setting
	if !expired {
		return
	}
	since := r.waitingSince
	r.waitingSince = time.Time{}
	// Only Redis's silence is an outage, and not the time that a starved sender took to write.
	switch written := r.pending.head().call.written.Load(); {
	case written == nil || r.redis.Readable():
	case written.After(since):
		r.waitingSince = *written
	default:
		r.progress.late += r.failCalls(r.redis.Node.Unanswered(since, r.session().Identity))
	}
}

// failCalls gives an outage to the limiter calls at the head of the queue, and
// returns how many there were.
func (r *receiver) failCalls(outage error) (n int) {
	for r.answerWithoutRedis() == nil && r.pending.len() > 0 && r.standsAlone(r.pending.head()) {
		p := r.pending.head()
		if len(p.call.Charges) > 0 {
			p.call.Source, p.call.Err = engine.Redis, outage
		}
		r.finishCall(p)
		r.answered(p)
		n++
	}
	return n
}

// answerWithoutRedis deals with the pending replies at the head for which Redis sends nothing.
func (r *receiver) answerWithoutRedis() error {
	for p := r.pending.head(); p != nil && r.progress.phase != raw; p = r.pending.head() {
		switch s := r.session(); {
		case p.kind == endOfFlush:
			r.progress.answered = p.flushed
			r.pending.pop()
		case p.kind == readyReply:
			r.out = append(r.out, p.text...)
			r.pending.pop()
		case p.kind == closeClient:
			return r.client.Dismiss(errSignedOut)
		case p.kind == localReply:
			if err := r.answerLocally(*p); err != nil {
				return err
			}
		case p.kind == startRaw && r.progress.late == 0:
			r.progress.phase = raw
		case p.kind == noReply, p.kind == monitorReply && s.Monitoring && !s.InTransaction():
			r.answered(p)
		default:
			return nil
		}
	}
	return nil
}
