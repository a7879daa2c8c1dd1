package relay

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// beforeBlocking asks Redis for the connection's ID, with which the command can
// be ended at shutdown. It does not ask where a refusal, or any other command,
// would change what the client's commands mean.
func (s *sender) beforeBlocking() {
	sent := &s.unconfirmed
	sent.blocker = s.nextFlush()
	mayBeSignedIn := s.session().Auth != session.Unauthenticated || s.due(sent.signIn)
	askedAlready := s.progress.known.ID != "" || sent.askedID
	wouldInterfere := sent.inMulti || sent.modifiesNext
	if askedAlready || wouldInterfere || !mayBeSignedIn {
		return
	}
	sent.askedID = true
	s.ask(ifAccepted(func(r *receiver, reply *resp.Value) { r.progress.known.ID = reply.Text }), "CLIENT", "ID")
	s.ask(ifAccepted(func(r *receiver, reply *resp.Value) { r.progress.known.SetInfo(reply.Text) }), "CLIENT", "INFO")
}

// Finish gives the client the replies that it is due.
func (s *sender) Finish(cause error) {
	if s.redis == nil {
		return
	}
	defer s.disconnect()
	_, dismissed := errors.AsType[*client.Dismissal](cause)
	stillThere := dismissed || errors.Is(cause, client.ErrShutdown)
	if stillThere && s.framing == betweenRequests && s.finishWithClient(dismissed) {
		return
	}
	s.finishWithoutClient()
}

// finishWithClient is for a client that is still there. Redis drops the replies
// that it has queued when it sees the end of a stream, a popped element among
// them, so it is not shown that. Blocked commands are ended with CLIENT UNBLOCK,
// or else waited for. It reports false if the client leaves meanwhile.
func (s *sender) finishWithClient(dismissed bool) bool {
	tryAgain, triedID := true, ""
	return s.awaitOrGiveUp(s.allDelivered, pollPeriod, func(silentFor time.Duration) (giveUp bool) {
		blocked := s.due(s.unconfirmed.blocker)
		// The reply to CLIENT ID can come at any time, since it waits behind earlier commands.
		learnedID := s.progress.known.ID != triedID
		if blocked && (tryAgain || learnedID) {
			s.redis.unblocking.Store(true)
			triedID = s.progress.known.ID
			tryAgain = s.redis.Unblock(s.progress.known, s.session().Identity)
		}
		return s.client.HasLeft() || dismissed && silentFor > blockedAfter
	})
}

// finishWithoutClient is for a client that has stopped sending. It may still be
// reading, so Redis is shown the end of the stream only where it may be blocked:
// it must then not hand an element to nobody.
func (s *sender) finishWithoutClient() {
	s.awaitOrGiveUp(s.allDelivered, pollPeriod, func(silentFor time.Duration) (giveUp bool) {
		if s.due(s.unconfirmed.blocker) || s.framing != betweenRequests || silentFor > blockedAfter {
			s.redis.CloseWrite()
		}
		return silentFor > outbox.Stall
	})
}

func (s *sender) allDelivered() bool { return s.progress.phase == idle }
