package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
)

const (
	// Past these, requests wait for the replies that are due. A stretch of
	// ordinary commands counts once.
	softExpects = 4096
	softBytes   = 4 << 20
	// Past these the client is closed: in a transaction, or behind a command that
	// blocks, where there is no reply to wait for.
	maxHeld      = 1 << 18
	maxHeldBytes = 32 << 20
	// A command is taken to block when Redis has sent nothing for this long.
	blockingSilence = time.Second
)

var errHeld = &client.Dismissal{Reason: "queued_calls"}

// holdBack keeps the requests that are due within bounds.
func (s *sender) holdBack() error {
	if s.link == nil || s.framing != betweenRequests {
		return nil
	}
	if s.session().Trust == session.Stranger && s.report.phase == idle {
		return s.client.KeepUp()
	}
	if s.within(softExpects, softBytes) {
		return nil
	}
	s.link.ledger.read(&s.report)
	if s.within(softExpects, softBytes) {
		return nil
	}
	fits := func() bool { return s.within(maxHeld, maxHeldBytes) }
	if _, err := s.awaitReplies(); err != nil || fits() {
		return err
	}
	if !s.awaitWhileMoving(fits) {
		return errHeld
	}
	return s.client.Out.Err()
}

func (s *sender) within(expects, bytes int64) bool {
	posted, answered := &s.own.posted, &s.report.answered
	return posted.expects-answered.expects <= expects && posted.bytes-answered.bytes <= bytes
}

// awaitReplies sends what is outgoing, and reports whether all replies have then
// come. It does not wait behind a command that blocks. Nobody would be reading
// the client, and if it left, Redis would go on to pop an element for it.
func (s *sender) awaitReplies() (all bool, err error) {
	if err := s.send(); err != nil || s.link == nil {
		return err == nil, err
	}
	s.link.ledger.read(&s.report)
	if s.due(s.own.forecast.blocker) {
		return false, nil
	}
	all = s.awaitWhileMoving(func() bool { return s.report.phase != busy })
	if !all {
		s.own.forecast.blocker = s.own.posted.posts
	}
	return all, s.client.Out.Err()
}

// awaitRepliesPatiently is awaitReplies, but waits behind a command that blocks too.
// It watches the client meanwhile, so that Redis can be shown if that leaves.
func (s *sender) awaitRepliesPatiently() error {
	if all, err := s.awaitReplies(); all || err != nil {
		return err
	}
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for !s.link.ledger.await(&s.report, func() bool { return s.report.phase != busy }, ticker.C) {
		held, err := s.client.ReadAhead(maxHeldBytes)
		if err != nil {
			return err
		}
		if held >= maxHeldBytes {
			return errHeld
		}
	}
	return nil
}

// awaitWhileMoving reports whether done came to hold, or the link ended, before
// Redis fell silent. It must not wait for the client to read, since that may be
// writing a long pipeline first.
func (s *sender) awaitWhileMoving(done func() bool) bool {
	if s.session().Trust != session.Stranger {
		s.client.Out.Lift(true)
		defer s.client.Out.Lift(false)
	}
	ticker := time.NewTicker(blockingSilence)
	defer ticker.Stop()
	for reads := s.report.reads; !s.link.ledger.await(&s.report, done, ticker.C); reads = s.report.reads {
		if s.report.reads == reads && !s.client.Out.Behind() {
			return false
		}
	}
	return true
}
