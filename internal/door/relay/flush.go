package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
)

const (
	// Past these, the sender waits for the replies that are due before it reads more requests.
	softMaxReplies = 4096
	softMaxBytes   = 4 << 20
	// A command is taken to block when Redis has sent nothing for this long.
	blockedAfter = time.Second
	// pollPeriod is how often a sender that waits looks at its client.
	pollPeriod = 20 * time.Millisecond
)

var errTooManyPending = &client.Dismissal{Reason: "queued_calls"}

func (s *sender) flushIfLarge() error {
	if len(s.outgoing.request) < 2*client.FlushSize && len(s.outgoing.replies) < softMaxReplies {
		return nil
	}
	return s.Flush()
}

func (s *sender) Flush() error {
	s.unconfirmed.needsPassword = false
	if err := s.send(); err != nil {
		return err
	}
	return s.limitBacklog()
}

// send decides the lane calls, and writes the other requests.
func (s *sender) send() error {
	if err := s.decideLaneCalls(); err != nil {
		return err
	}
	if err := s.client.WriteReplies(); err != nil || s.outgoing.empty() {
		return err
	}
	if err := s.tellReceiver(); err != nil {
		s.outgoing = outgoing{}
		return err
	}
	return s.write()
}

// limitBacklog keeps the replies that are due within bounds.
func (s *sender) limitBacklog() error {
	if s.redis == nil || s.framing != betweenRequests {
		return nil
	}
	if s.session().Auth == session.Unauthenticated && s.progress.phase == idle {
		return s.client.KeepUp()
	}
	if s.backlogWithin(softMaxReplies, softMaxBytes) {
		return nil
	}
	s.redis.mailbox.read(&s.progress)
	if s.backlogWithin(softMaxReplies, softMaxBytes) {
		return nil
	}
	fits := func() bool { return s.backlogWithin(maxReplies, maxBytes) }
	if _, err := s.awaitReplies(); err != nil || fits() {
		return err
	}
	if !s.awaitWhileRedisSends(fits) {
		return errTooManyPending
	}
	return s.client.Out.Err()
}

func (s *sender) backlogWithin(replies, bytes int64) bool {
	answered := &s.progress.answered
	return s.flushed.replies-answered.replies <= replies && s.flushed.bytes-answered.bytes <= bytes
}

func (s *sender) noneDue() bool { return s.progress.phase != busy }

// awaitReplies sends what is outgoing, and reports whether all replies have then
// come. It does not wait behind a command that blocks. Nobody would be reading
// the client, and if it left, Redis would go on to pop an element for it.
func (s *sender) awaitReplies() (all bool, err error) {
	if err := s.send(); err != nil || s.redis == nil {
		return err == nil, err
	}
	s.redis.mailbox.read(&s.progress)
	if s.due(s.unconfirmed.blocker) {
		return false, nil
	}
	all = s.awaitWhileRedisSends(s.noneDue)
	if !all {
		s.unconfirmed.blocker = s.flushed.flushes
	}
	return all, s.client.Out.Err()
}

// awaitRepliesEvenIfBlocked watches the client while it waits, so that Redis can be shown if that leaves.
func (s *sender) awaitRepliesEvenIfBlocked() error {
	if all, err := s.awaitReplies(); all || err != nil {
		return err
	}
	var err error
	s.awaitOrGiveUp(s.noneDue, pollPeriod, func(time.Duration) (giveUp bool) {
		var held int
		if held, err = s.client.ReadAhead(maxBytes); err == nil && held >= maxBytes {
			err = errTooManyPending
		}
		return err != nil
	})
	return err
}

// awaitWhileRedisSends reports whether done came to hold, or the connection ended,
// before Redis fell silent. It must not wait for the client to read, since that may
// be writing a long pipeline first.
func (s *sender) awaitWhileRedisSends(done func() bool) bool {
	if s.session().Auth != session.Unauthenticated {
		s.client.Out.Lift(true)
		defer s.client.Out.Lift(false)
	}
	return s.awaitOrGiveUp(done, blockedAfter/4, func(silentFor time.Duration) (giveUp bool) { return silentFor > blockedAfter })
}

// awaitOrGiveUp reports whether done came to hold, or the connection ended. Until then it calls
// check, at once and after each period, with the time for which Redis has been silent.
func (s *sender) awaitOrGiveUp(done func() bool, period time.Duration, check func(silentFor time.Duration) (giveUp bool)) bool {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	s.redis.mailbox.read(&s.progress)
	reads, since := s.progress.reads, time.Now()
	for !done() && s.progress.phase != ended {
		if s.progress.reads != reads || s.client.Out.Behind() {
			reads, since = s.progress.reads, time.Now()
		}
		if check(time.Since(since)) {
			return false
		}
		s.redis.mailbox.await(&s.progress, done, ticker.C)
	}
	return true
}
