package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
)

// This file closes a client whose command cannot be relayed, as a dead Redis would.
//
// A dead Redis also refuses new connections, which tells clients to back off and keep
// their commands. The proxy cannot, since limiter calls still get answers. A client
// that checks INFO on connecting learns the same when that fails. Any other could
// reconnect with no pause, and lose each command that it sent, so it is made to wait.

const (
	// closePause is the wait of a client that sends a command and stops for the reply.
	closePause = 100 * time.Millisecond
	// restartTime is how far into an outage a client that goes on sending is kept waiting.
	// Such a client queues its commands while it has no connection, so it is in no hurry.
	restartTime = 5 * time.Second
	// subscriberPollPeriod takes the place of pollPeriod for a wait that has no end.
	subscriberPollPeriod = 200 * time.Millisecond
	// maxReadAheadAway is what is read of a client while it waits. The rest stays in its socket.
	maxReadAheadAway = 64 << 10
)

var errRedisAway = &client.Dismissal{Reason: "redis_unavailable"}

// awaitRedis is for a command that needs Redis. It returns nil if Redis came back
// in time, and the client is connected.
func (s *sender) awaitRedis(name string) error {
	keepsLimiting := s.door.AnswersInOutage()
	backsOff := s.checksInfo && !keepsLimiting // when its next connection's INFO fails
	if s.session().InTransaction() || backsOff && name != "info" {
		return errRedisAway
	}
	if err := s.client.WriteReplies(); err != nil {
		return err
	}
	start := time.Now()
	s.door.awaySince.CompareAndSwap(nil, &start)
	// A subscriber means to wait, and an old node-redis that is closed while it subscribes
	// again may never come back. But a cluster's client should turn to another node.
	subscribes := name == "subscribe" || name == "psubscribe" || name == "ssubscribe"
	waitsForGood := subscribes && !s.checksInfo && !s.door.Upstream.Clustered()

	// What comes in the first period may be the rest of one pipeline.
	time.Sleep(pollPeriod)
	firstBurst, err := s.client.ReadAhead(maxReadAheadAway)
	for held := firstBurst; err == nil; held, err = s.client.ReadAhead(maxReadAheadAway) {
		if err := s.connect(ownNode); err != nil || s.redis != nil {
			return err
		}
		// Limiter calls that a policy would answer must not wait behind the command.
		queues := held > firstBurst && !keepsLimiting && !backsOff
		waited := time.Since(start)
		switch {
		case waited < closePause, queues && s.door.mayBeRestarting(start):
			time.Sleep(pollPeriod)
		case waitsForGood && held < maxReadAheadAway: // past that, it could leave unseen
			time.Sleep(subscriberPollPeriod)
		default:
			return errRedisAway
		}
	}
	return err
}

// mayBeRestarting reports whether both the outage, and a wait that began at start, are young.
func (d *Door) mayBeRestarting(start time.Time) bool {
	if since := d.awaySince.Load(); since != nil && since.Before(start) {
		start = *since
	}
	return time.Since(start) < restartTime
}
