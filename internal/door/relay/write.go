package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// tellReceiver hands the outgoing requests' pending replies over, as one flush.
func (s *sender) tellReceiver() error {
	out := &s.outgoing
	if s.redis == nil {
		return errConnClosed
	}
	if len(out.replies) == 0 {
		return nil
	}
	s.flushed.flushes++
	s.flushed.replies += int64(len(out.replies))
	s.flushed.bytes += int64(out.bytes)
	out.replies = append(out.replies, pendingReply{kind: endOfFlush, flushed: s.flushed})
	err := s.redis.expect(out.replies)
	out.replies, out.mergeFrom, out.bytes = recyclePending(out.replies), 0, 0
	s.progress.phase = max(s.progress.phase, busy)
	return err
}

// write sends the outgoing requests. It leaves a failure to the receiver, which
// delivers what Redis said last, and decides whether the client may stay.
func (s *sender) write() error {
	request := s.outgoing.request
	s.outgoing.request = resp.Recycle(request)
	if len(request) == 0 {
		return nil
	}
	s.wroteAt = time.Now()
	for _, call := range s.outgoing.calls {
		call.written.Store(new(s.wroteAt))
	}
	s.outgoing.calls = nil
	if _, err := s.redis.Write(request); err == nil {
		return nil
	}
	s.redis.CloseWrite()
	if s.laneCalls.empty() { // or else the receiver waits to be told their replies
		<-s.redis.done
	}
	if s.client.Interrupted() {
		return errConnClosed
	}
	return nil
}

// keepAlive keeps Redis from closing the client's own connection as idle while the
// client is busy on the lanes. An empty line costs it one read, and gets no reply.
func (s *sender) keepAlive(now time.Time) {
	node := s.redis.Node
	if now.Sub(s.wroteAt) > node.SafeIdle(now) {
		s.wroteAt = now
		node.LearnIdle()
		_, _ = s.redis.Write([]byte("\r\n")) // the receiver sees a failure too
	}
}

// redialPause keeps a server that stays read-only from being dialled for every call.
const redialPause = 250 * time.Millisecond

// refresh reads the receiver's progress, and lets go of a connection that is of no
// more use. Nothing may be outgoing.
func (s *sender) refresh() {
	if s.redis == nil {
		return
	}
	s.redis.mailbox.read(&s.progress)
	if s.session().Auth == session.Authenticated {
		s.commands = s.redis.Node.Commands(s.session().Identity, s.wroteAt)
	}
	switch {
	case s.progress.phase == ended:
		s.disconnect()
	case s.progress.phase != idle:
	case s.progress.demoted && s.session().Restorable() && s.redis.Age() > redialPause:
		if s.session().Tracking() {
			s.client.Replies = append(s.client.Replies, invalidateAll...)
		}
		s.disconnect()
	default:
		s.unconfirmed.confirm(s.session())
	}
}
