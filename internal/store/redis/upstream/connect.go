package upstream

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// connectLimit is how long a connection is tried for, while Redis answers others.
const connectLimit = 10 * time.Second

// open returns a connection that has signed in, or says whose fault it is that there is none: the
// error is an *Outage, a *Refusal or ErrNoConnection. It tries again after a timeout, if Redis
// has answered others meanwhile.
func (s *server) open(id engine.Identity, settings []Setting, timeout time.Duration) (*conn, error) {
	for first := time.Now(); ; {
		start := time.Now()
		c, err := s.connect(id, settings, timeout)
		if err == nil {
			return c, nil
		}
		s.connectFailed.Store(true)
		refusal, refused := errors.AsType[*Refusal](err)
		// A busy proxy is slow to look up a name, and the kernel cannot tell whose fault that is.
		noticedLate := isDial(err) && time.Since(start) > timeout+max(timeout/4, 10*time.Millisecond)
		switch {
		case s.ctx.Err() != nil:
			return nil, errRetired
		case refused && errors.Is(refusal.Reply, engine.ErrOutage):
			s.NoteError(refusal.Reply)
			return nil, &Outage{refusal.Reply}
		case refused:
			if id.Own {
				s.ownConnStale.Store(true)
			}
			return nil, err
		case outOfResources(err):
			s.count("dial")
			return nil, fmt.Errorf("%w: %w", ErrNoConnection, err)
		case !isTimeout(err) && (!isDial(err) || s.breaker.lastConnectErr() != nil):
			// Open connections may still work, so the health check decides.
			return nil, s.ConnectionLost(fmt.Errorf("%w: %w", errHungUp, err))
		case !isTimeout(err) || !s.answeredSince(start) && !noticedLate:
			return nil, s.trip(err)
		case time.Since(first) > connectLimit:
			return nil, fmt.Errorf("%w: %w", ErrNoConnection, err)
		}
	}
}

// outOfResources reports whether this machine has no file, port or buffer to spare.
func outOfResources(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM}, errno)
}

// connect is one try of open's, and returns any failure as it came. The connection keeps the timeout.
func (s *server) connect(id engine.Identity, settings []Setting, timeout time.Duration) (*conn, error) {
	auth := []string{"AUTH", id.User, id.Password}
	if id.User == engine.DefaultUser {
		auth = []string{"AUTH", id.Password} // which is all that some servers take
	}
	c, err := s.connectWith(auth, id, settings, timeout)
	refusal, refused := errors.AsType[*Refusal](err)
	if refused && id.Given && isRenamed(refusal.Reply) {
		return s.connectWith([]string{"HELLO", "2", "AUTH", id.User, id.Password}, id, settings, timeout)
	}
	return c, err
}

// isRenamed takes the reply to AUTH. Valkey 9 does not tell a client that has yet to sign in which commands it lacks.
func isRenamed(reply rediserr.Reply) bool {
	return rediserr.UnknownCommand(reply) || rediserr.HasCode(reply, "NOAUTH")
}

func (s *server) connectWith(auth []string, id engine.Identity, settings []Setting, timeout time.Duration) (*conn, error) {
	c, err := s.dial(timeout)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	last, err := c.signIn(auth, id, settings)
	if !c.Accepted {
		s.up.AuthCache.Refuse(id.Credentials)
	} else if err == nil {
		s.up.AuthCache.Accept(id.Credentials)
	}
	if err == nil {
		s.NoteError(last)
	}
	if _, refused := errors.AsType[*Refusal](err); err == nil || refused {
		s.answered(start)
		s.breaker.answered()
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// dial goes to the server's address or to its host name, whichever its cluster prefers.
func (s *server) dial(timeout time.Duration) (*conn, error) {
	addr, other := s.Addr, ""
	if alias := s.alias.Load(); alias != nil {
		other = *alias
	}
	if other != "" && s.up.prefersNames.Load() {
		addr, other = other, addr
	}
	return dial(s.ctx, s.up.Network, addr, s.up.TLSFor(addr, other), timeout)
}
