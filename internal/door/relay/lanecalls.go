package relay

import (
	"errors"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

const (
	// laneTrust is for how long a lane that has served a client is expected to do so again.
	laneTrust = time.Second
	// shedPause is the least time from calls that were refused for overload to the client's
	// next. Refusing a crowd that retries at once would take the CPU that deciding needs.
	shedPause = 500 * time.Millisecond
)

// decideLaneCalls waits for the calls' verdicts, and puts their replies in order.
func (s *sender) decideLaneCalls() error {
	waiting := &s.laneCalls
	if waiting.empty() {
		return nil
	}
	defer waiting.clear()
	if len(s.outgoing.request) > 0 && s.laneIsLikely() {
		return s.decideWhileRelaying()
	}
	failed := s.askEngine()
	if failed && slices.ContainsFunc(waiting.list(), signedOut) {
		return s.closeInTurn()
	}
	// The replies can go straight to the client only if no other reply must come before or among them.
	someGoInPlace := failed && slices.ContainsFunc(waiting.list(), wasDeclined)
	receiverIsBusy := s.redis != nil && s.progress.phase != idle
	amongOtherCommands := len(s.outgoing.replies) > 0
	if someGoInPlace || receiverIsBusy || amongOtherCommands {
		s.interleave()
		return nil
	}
	for i, c := range waiting.list() {
		s.client.Replies = waiting.positions[i].command.AppendReply(s.client.Replies, c, s.session().Protocol)
	}
	return s.client.WriteReplies()
}

// laneIsLikely reports whether a lane is all but sure to take the client's calls.
func (s *sender) laneIsLikely() bool {
	waiting, id := &s.laneCalls, s.session().Identity
	return waiting.request.Since.Sub(waiting.servedAt) < laneTrust && waiting.servedAs == id && s.redis.Node.MayEvalSHA(id)
}

// decideWhileRelaying is for a mixed pipeline. Normally the sender tells the receiver which
// replies to expect, and then writes to Redis. Here it writes first, so that the commands
// travel while the calls are decided. No call can go in place among them after that, so
// one that no lane takes fails with the reason.
func (s *sender) decideWhileRelaying() error {
	if !s.redis.mailbox.reserve() {
		return errConnClosed
	}
	defer func() { _ = s.tellReceiver() }() // the receiver waits for this, whatever happens
	_ = s.write()                           // the receiver meets any failure too
	if s.askEngine() && slices.ContainsFunc(s.laneCalls.list(), signedOut) {
		return s.closeInTurn()
	}
	for _, c := range s.laneCalls.list() {
		if wasDeclined(c) {
			noLane, _ := errors.AsType[*upstream.NoLane](c.Err)
			c.Source, c.Err = engine.Redis, noLane.Cause // which may be an outage, for the policy to answer
			s.door.Engine.Finish(&engine.Request{Identity: s.session().Identity, Calls: []*engine.Call{c}, Since: s.laneCalls.request.Since})
		}
	}
	s.interleave()
	return nil
}

// closeInTurn is for a call that cannot be answered. Later replies would be taken for its own.
func (s *sender) closeInTurn() error {
	s.outgoing = outgoing{replies: []pendingReply{{kind: closeClient}}}
	return errSignedOut
}

// askEngine reports whether any call has an error.
func (s *sender) askEngine() (failed bool) {
	waiting, request := &s.laneCalls, &s.laneCalls.request
	request.Identity, request.Calls, request.Exact = s.session().Identity, waiting.list(), false
	if !waiting.shedAt.IsZero() {
		time.Sleep(shedPause - time.Since(waiting.shedAt))
		waiting.shedAt = time.Time{}
	}
	if s.redis == nil {
		s.failWithOutage(request)
	} else {
		s.door.Engine.Decide(request)
		s.keepAlive(request.Since)
	}
	failed = slices.ContainsFunc(request.Calls, func(c *engine.Call) bool { return c.Err != nil })
	if failed && slices.ContainsFunc(request.Calls, wasShed) {
		waiting.shedAt = time.Now()
	}
	if failed && slices.ContainsFunc(request.Calls, wasDeclined) {
		waiting.servedAt = time.Time{}
	} else if slices.ContainsFunc(request.Calls, decidedByRedis) {
		waiting.servedAt, waiting.servedAs = request.Since, request.Identity
	}
	return failed
}

// failWithOutage is for a client with no connection to Redis. The outage policy may then answer.
func (s *sender) failWithOutage(request *engine.Request) {
	s.session().Modifier = nil
	request.Exact = !s.trustedWhileAway()
	for _, c := range request.Calls {
		if c.NeedsStore() {
			c.Source, c.Err = engine.Redis, s.outage
		} else if request.Exact && c.Err == nil {
			c.Err = s.outage // such a client is not told which rules there are
		}
	}
	s.door.Engine.Finish(request)
}

func wasShed(c *engine.Call) bool { return errors.Is(c.Err, engine.ErrOverloaded) }

func decidedByRedis(c *engine.Call) bool { return c.Source == engine.Redis && c.Err == nil }

func wasDeclined(c *engine.Call) bool { return c.Err != nil && errors.Is(c.Err, engine.ErrDeclined) }

// interleave puts each lane call's reply where the call stood among the outgoing
// commands. One that the lanes declined goes there in place.
func (s *sender) interleave() {
	others, waiting := s.outgoing, &s.laneCalls
	s.outgoing = outgoing{replies: s.spareReplies, calls: others.calls, bytes: others.bytes}
	out := &s.outgoing
	texts := make([]byte, 0, 32*len(waiting.positions))
	var copied position // how much of others is in out
	for i, c := range waiting.list() {
		at := waiting.positions[i]
		out.replies = append(out.replies, others.replies[copied.replies:at.replies]...)
		copied.replies = at.replies
		if wasDeclined(c) {
			out.request = append(out.request, others.request[copied.requestBytes:at.requestBytes]...)
			copied.requestBytes = at.requestBytes
			s.sendInPlace(&callInPlace{Call: c.Clone(), command: at.command, since: time.Now()}, nil)
			continue
		}
		start := len(texts)
		texts = at.command.AppendReply(texts, c, s.session().Protocol)
		out.expect(pendingReply{kind: readyReply, text: resp.View(texts[start:]), size: len(texts) - start})
	}
	out.replies = append(out.replies, others.replies[copied.replies:]...)
	s.spareReplies = recyclePending(others.replies)
	if len(out.request) == 0 {
		out.request = others.request
	} else {
		out.request = append(out.request, others.request[copied.requestBytes:]...)
	}
}
