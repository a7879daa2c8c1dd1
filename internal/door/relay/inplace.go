package relay

import (
	"cmp"
	"errors"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// This file is the receiver's part in limiter calls that took no lane. Each goes
// through the engine when its turn comes, with a store that has Redis's reply.

// timed reports whether e is a limiter call outside a transaction. Only such a
// call has a timeout, an outage policy, and a second try elsewhere.
func (r *receiver) timed(e *expect) bool {
	return e.kind == decision && !e.inner && !r.session().InTransaction()
}

// unknownUser is no user of Redis's, whose names have no spaces.
var unknownUser = engine.Credentials{Given: true, User: "not known"}

var errUnknownUser = errors.New("cellproxy cannot tell which user this connection has: send AUTH")

// answer takes e's call through the engine, and writes its reply.
func (r *receiver) answer(e *expect, store engine.StoreFunc) {
	request, c := &e.call.request, e.call.call
	request.Identity, request.Via = r.session().Identity, store
	request.Exact = !r.timed(e) || r.session().Trust != session.Accepted
	if r.session().Trust == session.Unsure {
		// Its denials must not be shown to the user that it may not be, nor the other way round.
		request.Identity.Credentials = unknownUser
		if c.AsksForTop() {
			c.Err = errUnknownUser
		}
	}
	r.door.Engine.Decide(request)
	if r.sink(e) != nil && !signedOut(c) {
		r.out = command.AppendReply(r.out, c, r.session().Protocol)
	}
}

// decide answers a limiter call from the reply to its script call.
func (r *receiver) decide(e *expect) error {
	frame, err := r.capture()
	if err != nil {
		return err
	}
	r.link.conn.Node.Decided()
	c := e.call.call
	body, refusal := upstream.ScriptReply(frame)
	if len(c.Charges) == 0 && r.comesBeforeArguments(e, refusal) {
		c.Err = r.refusalForClient(refusal)
	}
	r.answer(e, func(request *engine.Request) {
		request.Fail(engine.Redis, refusal)
		if refusal == nil {
			r.eval.Hold(c)
			r.door.Upstream.Observe(r.eval.Settle(body))
			r.eval.Release()
		}
		if c.Err != nil {
			r.afterRefusal(e, c)
		}
	})
	if signedOut(c) {
		return r.client.Dismiss(errLaneLost)
	}
	return nil
}

// comesBeforeArguments reports whether Redis would have said this before it ran a
// module's command, and so before any word on that command's arguments.
func (r *receiver) comesBeforeArguments(e *expect, refusal error) bool {
	if refusal == nil || !r.timed(e) {
		return refusal != nil
	}
	return rediserr.HasCode(refusal, "READONLY") || !rediserr.Misrouted(refusal) && !errors.Is(refusal, engine.ErrOutage)
}

// afterRefusal gives a call to the lanes if it has surely not run, and they may reach its key.
func (r *receiver) afterRefusal(e *expect, c *engine.Call) {
	up, node, refusal := r.door.Upstream, r.link.conn.Node, c.Err
	up.NoteSlots(refusal)
	node.Note(refusal)
	demoted := node.Demoted(refusal)
	r.report.demoted = r.report.demoted || demoted

	worthRetrying := demoted || rediserr.Misrouted(refusal) || rediserr.HasCode(refusal, "NOSCRIPT")
	if worthRetrying && r.timed(e) && r.session().Trust == session.Accepted {
		up.Decide(&engine.Request{Identity: r.session().Identity, Calls: e.call.request.Calls})
	}
	if noLane, ok := errors.AsType[*upstream.NoLane](c.Err); ok {
		c.Err = noLane.Cause // it has been in place already
		if demoted {
			c.Err = refusal
		}
	}
	c.Err = r.refusalForClient(c.Err)
}

func (r *receiver) refusalForClient(err error) error {
	if reply, ok := err.(rediserr.Reply); ok { //nolint:errorlint // a wrapped reply is only a cause
		return rediserr.Reply(r.errorForClient(string(reply)))
	}
	return err
}

// abandon answers the limiter calls at the head of the queue without Redis,
// and returns how many there were.
func (r *receiver) abandon(outage error) (n int) {
	for r.skipSilent() == nil && r.expected.len() > 0 && r.timed(r.expected.head()) {
		e := r.expected.head()
		r.answer(e, func(request *engine.Request) { request.Fail(engine.Redis, outage) })
		r.finished(e)
		n++
	}
	return n
}

// answerLocally treats a call that has no keys as Redis would treat any command in the session's state.
func (r *receiver) answerLocally(e expect) error {
	s, c := r.session(), e.call.call
	switch {
	case e.inner:
	case s.Trust == session.Stranger:
		c.Err = rediserr.NoAuth
	case s.InTransaction():
		return r.enqueue(e)
	case s.Subscribed() && s.Protocol == 2:
		// This names EVAL, as Redis does for a call in place. The reply has the command's own name.
		c.Err = rediserr.Reply("ERR Can't execute 'eval" + cmp.Or(r.toSubscriber, toSubscriber))
	}
	r.answer(&e, nil)
	r.finished(&e)
	return nil
}

// toSubscriber is Redis 7's wording, for where the server's own has not been seen.
const toSubscriber = "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
