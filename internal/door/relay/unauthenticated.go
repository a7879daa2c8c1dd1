package relay

import (
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A client that has not signed in must cost no more than it would cost Redis. So
// no script is sent for it, and no large request of its is read.

func (s *sender) SignedIn() (bool, error) {
	if s.session().Auth == session.Authenticated {
		return true, nil
	}
	if s.redis == nil {
		if err := s.send(); err != nil {
			return false, err
		}
		if err := s.connectForCall(); err != nil {
			return false, err
		}
	}
	refusal, err := s.refusalIfUnauthenticated()
	if s.redis == nil {
		return s.door.Upstream.AuthCache.Allows(s.session().Identity.Credentials), err
	}
	return refusal == nil, err
}

func (s *sender) unauthenticated() bool {
	return s.redis != nil && s.session().Auth == session.Unauthenticated
}

// refusalIfUnauthenticated returns the error for a call of a client that Redis does
// not let in. Where the client may have signed in, it waits to find out.
func (s *sender) refusalIfUnauthenticated() (refusal, err error) {
	if !s.unauthenticated() {
		return nil, nil
	}
	if s.unconfirmed.needsPassword && s.outgoing.empty() && s.progress.phase == idle {
		return rediserr.NoAuth, nil
	}
	// Such a client's commands cannot block, so this wait is short.
	known := func() bool { return s.noneDue() || !s.unauthenticated() }
	if err := s.send(); err != nil {
		return nil, err
	}
	s.redis.mailbox.await(&s.progress, known, nil)
	if !s.unconfirmed.needsPassword && s.progress.phase == idle && s.unauthenticated() {
		if refusal, err = s.askWhetherOpen(known); refusal != nil || err != nil {
			return refusal, err
		}
	}
	s.refresh()
	if s.redis == nil && s.client.Interrupted() {
		return nil, errConnClosed
	}
	if !s.unauthenticated() {
		return nil, nil
	}
	s.unconfirmed.needsPassword = true
	return rediserr.NoAuth, nil
}

// askWhetherOpen finds out whether Redis has stopped needing a password.
func (s *sender) askWhetherOpen(known func() bool) (outage, err error) {
	if outage := s.redis.Node.Unavailable(); outage != nil {
		return outage, nil
	}
	s.ask(learnWhetherOpen, "PING")
	if err := s.send(); err != nil {
		return nil, err
	}
	timeout := time.NewTimer(s.door.Timeout)
	defer timeout.Stop()
	if !s.redis.mailbox.await(&s.progress, known, timeout.C) {
		s.disconnect() // or the client's replies would wait for the PING's
		return &upstream.Outage{Cause: os.ErrDeadlineExceeded}, nil
	}
	return nil, nil
}

// learnWhetherOpen takes in the reply to a PING on a connection that has not signed in.
func learnWhetherOpen(r *receiver, reply *resp.Value) {
	var refusal error
	if reply.IsError() {
		refusal = rediserr.New(reply.Text)
	}
	// Redis looks for the command before it asks who wants it, and so may a provider for its quota.
	undecided := rediserr.UnknownCommand(refusal) || rediserr.OutageKind(refusal) == rediserr.Quota
	switch s := r.session(); {
	case undecided:
	case rediserr.BadCredentials(refusal) && !s.Identity.Given:
		r.door.Upstream.AuthCache.Refuse(engine.Credentials{})
	case rediserr.BadCredentials(refusal):
	case r.userInDoubt:
		s.Auth = session.UserUnknown
	default:
		s.Auth = session.Authenticated
	}
}
