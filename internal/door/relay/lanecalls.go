package relay

import (
	"errors"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// laneCalls are limiter calls that will go to the engine together. Commands that
// they cannot affect, nor be affected by, may stand between them.
type laneCalls struct {
	calls   engine.Calls
	places  []place // of each call
	request engine.Request
	// keys has the hashes of the keys of the first `hashed` calls.
	keys   map[uint64]struct{}
	hashed int
	// servedAt is when a lane last decided for the client, and servedAs as whom.
	servedAt time.Time
	servedAs engine.Identity
	// shedAt is when the last run ended, if it was shed.
	shedAt time.Time
}

// A place is how much was outgoing when a call came.
type place struct{ request, expects int }

// laneTrust is for how long a lane that has served a client is expected to do so again.
const laneTrust = time.Second

// shedPause is the least time from a run that was shed to the client's next.
// Refusing a crowd that retries at once would take the CPU that deciding needs.
const shedPause = 500 * time.Millisecond

func (l *laneCalls) empty() bool { return len(l.places) == 0 }

// spare returns the call that add will take.
func (l *laneCalls) spare() *engine.Call {
	l.calls.List = l.calls.List[:len(l.places)]
	return l.calls.Next()
}

func (l *laneCalls) list() []*engine.Call { return l.calls.List[:len(l.places)] }

func (l *laneCalls) hasKey(hash uint64) bool {
	if l.empty() {
		return false
	}
	if l.keys == nil {
		l.keys = map[uint64]struct{}{}
	}
	for _, c := range l.list()[l.hashed:] {
		for i := range c.Charges {
			l.keys[hashKey(c.Charges[i].Key)] = struct{}{}
		}
	}
	l.hashed = len(l.places)
	_, found := l.keys[hash]
	return found
}

func (l *laneCalls) clear() {
	l.calls.Clear()
	if l.hashed > 0 {
		clear(l.keys)
	}
	l.places, l.hashed, l.request.Calls = l.places[:0], 0, nil
}

// addLaneCall takes the spare call.
func (s *sender) addLaneCall() error {
	l, o := &s.laneCalls, &s.outgoing
	if l.empty() {
		l.request.Since = time.Now()
	}
	l.places = append(l.places, place{len(o.request), len(o.expects)})
	o.fence, s.own.forecast.inPlace = len(o.expects), 0
	// An Admin's reply can be large, so such calls do not pile up.
	if len(l.places) < batch.MaxJobWeight && l.list()[len(l.places)-1].Admin == nil {
		return nil
	}
	return s.Flush()
}

// errLaneLost closes a client with a call that no lane would take, and that cannot go in place.
var errLaneLost = &client.Dismissal{Reason: "upstream_refused"}

// decideLaneCalls waits for the calls' verdicts, and puts their replies in order.
func (s *sender) decideLaneCalls() error {
	l := &s.laneCalls
	if l.empty() {
		return nil
	}
	defer l.clear()
	if len(s.outgoing.request) > 0 && s.expectsLane() {
		return s.decideWhileRelaying()
	}
	failed := s.askEngine()
	if failed && slices.ContainsFunc(l.list(), signedOut) {
		return s.hangUp()
	}
	// The replies can go straight to the client only if no other reply must come before or among them.
	someGoInPlace := failed && slices.ContainsFunc(l.list(), wasDeclined)
	receiverIsBusy := s.link != nil && s.report.phase != idle
	amongOtherCommands := len(s.outgoing.expects) > 0
	if someGoInPlace || receiverIsBusy || amongOtherCommands {
		s.interleave()
		return nil
	}
	for _, c := range l.list() {
		s.client.Replies = command.AppendReply(s.client.Replies, c, s.session().Protocol)
	}
	return s.client.WriteReplies()
}

// expectsLane reports whether a lane is all but sure to take the client's calls.
func (s *sender) expectsLane() bool {
	l, id := &s.laneCalls, s.session().Identity
	return l.request.Since.Sub(l.servedAt) < laneTrust && l.servedAs == id && s.link.conn.Node.MayEvalSHA(id)
}

// decideWhileRelaying lets the commands around the calls make their round trip
// meanwhile. Once they are written, no call can go in place among them, so one
// that no lane takes fails with the reason.
func (s *sender) decideWhileRelaying() error {
	if !s.link.ledger.promise() {
		return errLinkClosed
	}
	defer func() { _ = s.post() }() // the receiver waits for this, whatever happens
	_ = s.write()                   // the receiver meets any failure too
	if s.askEngine() && slices.ContainsFunc(s.laneCalls.list(), signedOut) {
		return s.hangUp()
	}
	for _, c := range s.laneCalls.list() {
		if wasDeclined(c) {
			s.failDeclined(c)
		}
	}
	s.interleave()
	return nil
}

// failDeclined takes a call through the engine again, since its reason may be an outage.
func (s *sender) failDeclined(c *engine.Call) {
	noLane, _ := errors.AsType[*upstream.NoLane](c.Err)
	fail := engine.StoreFunc(func(r *engine.Request) { r.Fail(engine.Redis, noLane.Cause) })
	s.door.Engine.Decide(&engine.Request{Identity: s.session().Identity, Calls: []*engine.Call{c}, Since: s.laneCalls.request.Since, Via: fail})
}

// hangUp is for a call that cannot be answered. Later replies would be taken for its own.
func (s *sender) hangUp() error {
	s.outgoing = outgoing{expects: []expect{{kind: hangUp}}}
	return errLaneLost
}

// askEngine reports whether any call has an error.
func (s *sender) askEngine() (failed bool) {
	l, r := &s.laneCalls, &s.laneCalls.request
	r.Identity, r.Calls, r.Exact, r.Via = s.session().Identity, l.list(), false, nil
	if !l.shedAt.IsZero() {
		time.Sleep(shedPause - time.Since(l.shedAt))
		l.shedAt = time.Time{}
	}
	if s.link == nil {
		s.askEngineAway(r)
	} else {
		s.door.Engine.Decide(r)
		s.keepAlive(r.Since)
	}
	failed = slices.ContainsFunc(l.list(), func(c *engine.Call) bool { return c.Err != nil })
	if failed && slices.ContainsFunc(l.list(), wasShed) {
		l.shedAt = time.Now()
	}
	if failed && slices.ContainsFunc(l.list(), wasDeclined) {
		l.servedAt = time.Time{}
	} else if slices.ContainsFunc(l.list(), decidedByRedis) {
		l.servedAt, l.servedAs = r.Since, r.Identity
	}
	return failed
}

func wasShed(c *engine.Call) bool { return errors.Is(c.Err, engine.ErrOverloaded) }

func decidedByRedis(c *engine.Call) bool { return c.Source == engine.Redis && c.Err == nil }

func wasDeclined(c *engine.Call) bool { return c.Err != nil && errors.Is(c.Err, engine.ErrDeclined) }

// signedOut reports whether a call cannot be served until the client signs in
// again: it needs a lane, and Redis no longer takes the client's credentials.
func signedOut(c *engine.Call) bool {
	if c.Err == nil {
		return false
	}
	refusal, ok := errors.AsType[*upstream.Refusal](c.Err)
	return ok && rediserr.BadCredentials(refusal.Reply)
}

// interleave puts each lane call's reply where the call stood among the outgoing
// commands. One that the lanes declined goes there in place.
func (s *sender) interleave() {
	others := s.outgoing
	s.outgoing = outgoing{expects: make([]expect, 0, len(others.expects)+len(s.laneCalls.places)+1), bytes: others.bytes}
	o := &s.outgoing
	replies := make([]byte, 0, 32*len(s.laneCalls.places))
	var done place
	for i, c := range s.laneCalls.list() {
		at := s.laneCalls.places[i]
		o.expects = append(o.expects, others.expects[done.expects:at.expects]...)
		done.expects = at.expects
		if wasDeclined(c) {
			o.request = append(o.request, others.request[done.request:at.request]...)
			done.request = at.request
			s.sendInPlace(c.Clone(), nil)
			continue
		}
		start := len(replies)
		replies = command.AppendReply(replies, c, s.session().Protocol)
		o.expect(expect{kind: ready, text: resp.View(replies[start:]), size: len(replies) - start})
	}
	o.expects = append(o.expects, others.expects[done.expects:]...)
	if len(o.request) == 0 {
		o.request = others.request
	} else {
		o.request = append(o.request, others.request[done.request:]...)
	}
}

// keepAlive keeps Redis from closing the client's own connection as idle while the
// client is busy on the lanes. An empty line costs it one read, and gets no reply.
func (s *sender) keepAlive(now time.Time) {
	node := s.link.conn.Node
	if now.Sub(s.own.wroteAt) > node.SafeIdle(now) {
		s.own.wroteAt = now
		node.LearnIdle()
		_, _ = s.link.conn.Write([]byte("\r\n")) // the receiver sees a failure too
	}
}
