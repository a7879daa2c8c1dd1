package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

// A receiver reads one connection to Redis. All of it belongs to its own goroutine.
type receiver struct {
	door     *Door
	client   *client.Conn
	redis    *redisConn
	in       *resp.Replies
	progress progress

	pending pendingQueue
	// queued are the replies of a transaction's commands, which wait for EXEC. They hold queuedBytes.
	queued      []pendingReply
	queuedBytes int
	// userInDoubt says that Redis may have another user for the connection than the session has.
	userInDoubt bool
	// subscriberError is the end of the last error with which Redis refused a subscriber's command.
	subscriberError string
	// betweenReplies says that no part of the next reply has come.
	betweenReplies bool
	// waitingSince is when a call in place came to be next, if one is.
	waitingSince time.Time
	deadline     time.Time // the connection's, as last set

	out   []byte     // not yet written to the client
	frame []byte     // the last reply that was read whole
	eval  batch.Eval // working memory for calls in place
}

func (r *receiver) session() *session.State { return &r.progress.session }

// answered takes p, which is the head, off the queue.
func (r *receiver) answered(p *pendingReply) {
	if s := r.session(); !p.inExec && !p.hidden {
		s.Muting = s.Muting.Next()
		if !p.modifier {
			s.Modifier = nil
		}
	}
	r.waitingSince = time.Time{}
	r.pending.pop()
}

// outputFor is where p's reply goes: nowhere, if the client is not to see it.
func (r *receiver) outputFor(p *pendingReply) *[]byte {
	if p.hidden || r.session().Muting.Silent() {
		return nil
	}
	return &r.out
}

func (r *receiver) emit(p *pendingReply, reply []byte) {
	if r.outputFor(p) != nil {
		r.out = append(r.out, reply...)
	}
}

// deliver writes to the client what has been emitted.
func (r *receiver) deliver() error {
	if len(r.out) == 0 {
		return nil
	}
	err := r.client.Write(r.out)
	r.out = resp.Recycle(r.out)
	return err
}

// readFrame reads one whole reply, which is valid until the next.
func (r *receiver) readFrame() ([]byte, error) {
	r.frame = resp.Recycle(r.frame)
	err := r.in.Pass(&r.frame)
	return r.frame, err
}
