package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

// limit serves a limiter command.
func (s *sender) limit(limiter *command.Command, req *resp.Request) error {
	if !limiter.Overrides && s.laneCalls.endsInOverride() {
		if err := s.Flush(); err != nil {
			return err
		}
		s.refresh()
	}
	if err := s.connectForCall(); err != nil {
		return err
	}
	refusal, err := s.refusalIfUnauthenticated()
	if err != nil {
		return err
	}
	c := s.laneCalls.next()
	limiter.Read(req, s.door.Rules.Set(), c)
	if refusal != nil {
		c.Charges, c.Err = c.Charges[:0], refusal
		err = s.addLaneCall(limiter)
	} else {
		err = s.dispatch(limiter, c, firstKey(limiter, req))
	}
	if err == nil && req.Left > 0 {
		err = s.client.In.Rest(nil)
	}
	return err
}

// firstKey is the key of a call, whatever its other arguments are, or nil.
func firstKey(limiter *command.Command, req *resp.Request) *string {
	if !limiter.Keyed || len(req.Args) < 2 {
		return nil
	}
	return &req.Args[1]
}

// dispatch sends a call by the route that chooseRoute picks. c is laneCalls.next.
func (s *sender) dispatch(limiter *command.Command, c *engine.Call, key *string) error {
	way, elsewhere := s.routeOf(c, key, !s.due(s.unconfirmed.blocker))
	if way == byLane {
		return s.addLaneCall(limiter)
	}
	// The lane calls before it come first. Deciding them clears c too, so it is copied.
	call := &callInPlace{Call: c.Clone(), command: limiter}
	if err := s.decideLaneCalls(); err != nil {
		return err
	}
	if way == afterReplies {
		if _, err := s.awaitReplies(); err != nil {
			return err
		}
		s.refresh()
		if err := s.connectForCall(); err != nil {
			return err
		}
		way, elsewhere = s.routeOf(call.Call, key, false)
	}

	call.since = time.Now()
	switch way {
	case byLane:
		*s.laneCalls.next() = *call.Call
		return s.addLaneCall(limiter)
	case refused:
		s.client.ReplyError("ERR cellproxy: " + s.outage.Error())
		return s.client.WriteReplies()
	case inTurn:
		return s.answerInTurn(pendingReply{call: call, size: command.ReportSize(call.Admin)})
	}
	s.sendInPlace(call, key)
	if elsewhere {
		// The lanes will decide it if Redis refuses it. Later commands must not run first.
		return s.awaitRepliesEvenIfBlocked()
	}
	return s.flushIfLarge()
}

// routeOf gathers the facts for chooseRoute. mayWait and elsewhere are two of them.
func (s *sender) routeOf(c *engine.Call, key *string, mayWait bool) (way route, elsewhere bool) {
	f := &facts{
		hasCharges:    c.NeedsStore(),
		overrides:     c.Admin != nil && c.Admin.Changes != nil,
		badArguments:  c.Err != nil && key != nil,
		connected:     s.redis != nil,
		plain:         s.session().Plain(),
		inTransaction: s.session().InTransaction(),
		behind:        s.unconfirmed.affects(c, s.progress.answered.flushes),
		mayWait:       mayWait,
		callsInPlace:  s.unconfirmed.callsInPlace,
	}
	if f.overrides { // it passes no command, whatever the keys
		f.behind = f.behind || !s.outgoing.empty() || s.due(s.flushed.flushes)
	}
	if !f.connected {
		return chooseRoute(f), false
	}
	up, node := s.door.Upstream, s.redis.Node
	f.reachable = node.Reachable()
	mayGoInPlace := f.hasCharges && (f.behind || !f.plain)
	if mayGoInPlace && !s.unconfirmed.inMulti {
		// A migrating slot refuses a call with several keys, and may still run the commands behind it.
		mayBeRedirected := up.Clustered() && (up.Owner(c.Key()) != node || len(c.Charges) > 1)
		f.elsewhere = mayBeRedirected || up.CrossSlot(c)
	}
	return chooseRoute(f), f.elsewhere
}

// addLaneCall makes laneCalls.next one of the calls that wait for a lane.
func (s *sender) addLaneCall(limiter *command.Command) error {
	waiting, out := &s.laneCalls, &s.outgoing
	if waiting.empty() {
		waiting.request.Since = time.Now()
	}
	waiting.positions = append(waiting.positions, position{len(out.request), len(out.replies), limiter})
	out.mergeFrom, s.unconfirmed.callsInPlace = len(out.replies), 0
	// A report can be large, so such calls do not pile up.
	calls := waiting.list()
	isReport := calls[len(calls)-1].Admin != nil && !limiter.Overrides
	if len(calls) < batch.MaxJobWeight && !isReport {
		return nil
	}
	return s.Flush()
}

// endsInOverride reports whether the last call is one that sets or lifts an override or a ban.
func (l *laneCalls) endsInOverride() bool {
	return !l.empty() && l.positions[len(l.positions)-1].command.Overrides
}
