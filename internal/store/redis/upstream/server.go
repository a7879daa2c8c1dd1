package upstream

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A server is the health of one Redis server, and decides what a failure says of it.
// One connection's trouble may be the proxy's own, or one client's. So only a refused
// dial, or a timeout during which the server answered nobody, opens its breaker.
type server struct {
	Addr string

	up       *shared
	ctx      context.Context // ends when the server is no longer in use
	breaker  breaker
	checkNow chan struct{} // asks for a health check
	// alias is the host name and port that its cluster gives it, if any.
	alias atomic.Pointer[string]

	// These are when it last answered a command of the proxy's own, a script call, and as a replica.
	lastAdminReply, lastDecision, lastDemotion atomicTime

	lastRTT atomic.Int64 // of a command of the proxy's own, in nanoseconds
	minRTT  minRTT
	// timedOutAs is whose call last opened the breaker.
	timedOutAs atomic.Pointer[engine.Identity]
	// connectFailed says that a new connection has failed since the last health check.
	connectFailed atomic.Bool
	// ownConnStale says that new connections with the proxy's own credentials are refused,
	// which the one that it has open for its own commands would not show.
	ownConnStale atomic.Bool
}

func newServer(ctx context.Context, up *shared, addr string) *server {
	s := &server{Addr: addr, up: up, ctx: ctx, checkNow: make(chan struct{}, 1)}
	s.breaker.log, s.breaker.gauge = up.Log.With("node", addr), up.Metrics.Breaker.WithLabelValues(addr)
	return s
}

// Reachable reports whether the breaker is closed.
func (s *server) Reachable() bool { return s.breaker.state() < halfOpen }

// Unavailable returns an *Outage while the server is out of reach or loading.
func (s *server) Unavailable() error { return s.breaker.mayRead() }

// answered notes a reply to a command, sent at start, that costs Redis next to nothing.
func (s *server) answered(start time.Time) {
	now := time.Now()
	s.lastAdminReply.set(now)
	s.lastRTT.Store(int64(now.Sub(start)))
	s.minRTT.observe(start, now)
}

// Decided notes that the server has answered a script call.
func (s *server) Decided() { s.lastDecision.setNow() }

func (s *server) answeredSince(t time.Time) bool {
	return s.lastAdminReply.after(t) || s.lastDecision.after(t)
}

// Unanswered returns the outage for a limiter call of id's whose reply is late. It
// opens the breaker if no other call has been answered for as long. If the call
// was written too recently to be late, it spent its time in the proxy, and the
// error is engine.ErrOverloaded.
func (s *server) Unanswered(written time.Time, id engine.Identity) error {
	due := time.Now().Add(-s.up.lateAfter())
	if written.After(due) {
		return engine.ErrOverloaded
	}
	if s.lastDecision.after(due) {
		s.count("timeout")
		return &Outage{os.ErrDeadlineExceeded}
	}
	s.timedOutAs.Store(&id)
	return s.trip(os.ErrDeadlineExceeded)
}

// trip opens the breaker, and returns the *Outage for cause.
func (s *server) trip(cause error) error {
	if s.ctx.Err() != nil {
		return &Outage{cause}
	}
	kind := "connection"
	if isDial(cause) {
		kind = "dial"
	} else if isTimeout(cause) {
		kind = "timeout"
	}
	s.count(kind)
	wasReachable := s.Reachable()
	outage := s.breaker.trip(cause)
	if wasReachable {
		signal(s.checkNow)
		signal(s.up.pollNow)
	}
	return outage
}

// ConnectionLost returns the *Outage for a connection that broke, and has the server checked.
func (s *server) ConnectionLost(cause error) error {
	s.count("connection")
	signal(s.checkNow)
	return &Outage{cause}
}

// NoteError takes in an error that the server answered a call with.
func (s *server) NoteError(err error) {
	kind := rediserr.OutageKind(err)
	if kind == "" || kind == "tryagain" {
		return
	}
	s.count(kind)
	if kind != rediserr.MaxClients { // it serves the connections that it has
		s.breaker.refused(strings.ToUpper(kind))
	}
	if s.Demoted(err) {
		s.lastDemotion.setNow()
	}
}

// Demoted reports whether err shows that the server's address may lead to a new
// master, while connections that are open stay with the old one. A cluster or a
// sentinel would name the new one instead.
func (s *server) Demoted(err error) bool {
	return rediserr.FromReplica(err) && !s.up.Clustered() && s.up.Sentinel == nil
}

// outdated reports whether a new connection might reach a master, where c may lead to a replica.
func (s *server) outdated(c *conn) bool {
	// This keeps a server that stays read-only from being dialled for every call.
	const leastAge = 100 * time.Millisecond
	return s.lastDemotion.after(c.opened) && c.Age() > leastAge
}

func (s *server) count(kind string) { s.up.Metrics.UpstreamErrors.WithLabelValues(kind).Inc() }
