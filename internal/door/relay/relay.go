// Package relay is the door for clients of a Redis. It gives limiter calls to the
// engine, and passes every other command to the client's own connection to Redis.
//
//	                  ┌─ limiter calls ─► engine ─► lane ──────────────────┐
//	client ─► sender ─┤                                                    ├─► client
//	                  └─ all else, and calls in place ─► Redis ─► receiver ┘
//
// A client has two goroutines, and each has state of its own. The sender reads
// requests, chooses each limiter call's route (route.go), and writes to Redis.
// The receiver reads Redis's replies, matches them to what the sender told it to
// expect, and learns the session's state from them.
//
// They share only a ledger, whose lock is never held over a read or a write. The
// sender posts expectations to it, and the receiver reports its progress. The
// ledger is in one of these phases:
//
//	        a post          the last reply is ready
//	idle ──────────► busy ◄─────────────────────────► delivering
//	 ▲                │ │           a post                 │ it is written
//	 └────────────────│─│──────────────────────────────────┘
//	                  │ └─► unframed: after SYNC or bad input, only bytes pass
//	   from any phase ▼
//	               ending ─► ended: the connection to Redis is lost or closed
//
// In a mixed pipeline the sender writes first and posts later, when the lane's
// replies are known. It promises that post, which keeps the ledger busy.
//
// Only while it is idle may the sender write to the client itself. When it has
// ended, the client is closed too, unless a new connection can be brought to the
// same state. Until one is, the sender answers alone (away.go).
package relay

import (
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/ports"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A Door is what all clients of a Redis share.
type Door struct {
	Engine   engine.Store
	Upstream *upstream.Upstream // under Engine
	Rules    *rules.Live        // nil without rules
	Scripts  *appscript.Map
	Ports    *ports.Ports
	// Local are the steps of Engine that answer for keys by themselves.
	Local []engine.LocalAnswers
	// Timeout is the longest wait for a limiter call in place.
	Timeout time.Duration
	// AnswersInOutage reports whether some call's outage policy is not "error", so
	// that clients are let in and kept while Redis is away. A reload can change it.
	AnswersInOutage func() bool
	// AnnounceHost, if set, is what cluster and Sentinel clients are told.
	AnnounceHost string

	redisVersion atomic.Pointer[string]
	// awaySince is when a client first had to wait for Redis, if none has reached it since.
	awaySince atomic.Pointer[time.Time]
}

// NewBackend is for client.Server.
func (d *Door) NewBackend(c *client.Conn) client.Backend {
	return &sender{door: d, client: c, report: report{session: session.New()}}
}

// version is Redis's, if any client has been told it.
func (d *Door) version() string {
	if seen := d.redisVersion.Load(); seen != nil {
		return *seen
	}
	return session.DefaultVersion
}
