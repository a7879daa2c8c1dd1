package relay

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// finishTick is how often the sender looks around while it waits for the last replies.
const finishTick = 20 * time.Millisecond

// blocks reports whether Redis may wait for ever on a command.
func (s *sender) blocks(name []byte) bool {
	return knownBlockers[string(name)] || s.own.commands[string(name)].Blocks
}

// beforeBlocking asks Redis for the connection's ID, with which the command can
// be ended at shutdown. It does not ask where a refusal, or any other command,
// would change what the client's commands mean.
func (s *sender) beforeBlocking() {
	f := &s.own.forecast
	f.blocker = s.nextPost()
	mayBeSignedIn := s.session().Trust != session.Stranger || s.due(f.signIn)
	if s.report.known.ID != "" || f.askedID || f.inMulti || f.primed || !mayBeSignedIn {
		return
	}
	f.askedID = true
	s.probe(editing(func(r *receiver, reply *resp.Value) { r.report.known.ID = reply.Text }), "CLIENT", "ID")
	s.probe(editing(func(r *receiver, reply *resp.Value) { r.report.known.SetInfo(reply.Text) }), "CLIENT", "INFO")
}

// Finish gives the client the replies that it is due.
func (s *sender) Finish(cause error) {
	if s.link == nil {
		return
	}
	defer s.detach()
	_, dismissed := errors.AsType[*client.Dismissal](cause)
	stillThere := dismissed || errors.Is(cause, client.ErrShutdown)
	if stillThere && s.framing == betweenRequests && s.finishInPresence(dismissed) {
		return
	}
	s.finishInAbsence()
}

// finishInPresence is for a client that is still there. Redis drops the replies
// that it has queued when it sees the end of a stream, a popped element among
// them, so it is not shown that. Blocked commands are ended with CLIENT UNBLOCK,
// or else waited for. It reports false if the client leaves meanwhile.
func (s *sender) finishInPresence(dismissed bool) bool {
	tryAgain, triedID := true, ""
	return s.awaitLastReplies(func(silence time.Duration) (giveUp bool) {
		blocked := s.due(s.own.forecast.blocker)
		// The reply to CLIENT ID can come at any time, since it waits behind earlier commands.
		learnedID := s.report.known.ID != triedID
		if blocked && (tryAgain || learnedID) {
			s.link.unblocking.Store(true)
			triedID = s.report.known.ID
			tryAgain = s.link.conn.Unblock(s.report.known, s.session().Identity)
		}
		return s.client.HasLeft() || dismissed && silence > blockingSilence
	})
}

// finishInAbsence is for a client that has stopped sending. It may still be
// reading, so Redis is shown the end of the stream only where it may be blocked:
// it must then not hand an element to nobody.
func (s *sender) finishInAbsence() {
	s.awaitLastReplies(func(silence time.Duration) (giveUp bool) {
		if s.due(s.own.forecast.blocker) || s.framing != betweenRequests || silence > blockingSilence {
			s.link.conn.CloseWrite()
		}
		return silence > outbox.Stall
	})
}

// awaitLastReplies reports whether they all came. Until they have, it calls check
// with the time for which Redis has been silent.
func (s *sender) awaitLastReplies(check func(silence time.Duration) (giveUp bool)) bool {
	done := func() bool { return s.report.phase == idle || s.report.phase == ended }
	ticker := time.NewTicker(finishTick)
	defer ticker.Stop()
	s.link.ledger.read(&s.report)
	for reads, since := s.report.reads, time.Now(); !done(); s.link.ledger.await(&s.report, done, ticker.C) {
		if s.report.reads != reads || s.client.Out.Behind() {
			reads, since = s.report.reads, time.Now()
		}
		if check(time.Since(since)) {
			return false
		}
	}
	return true
}
