package relay

import (
	"cmp"
	"errors"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// This file answers the limiter calls that took no lane. Redis has already run such a
// call's script, so the engine has only to finish it: to apply the outage policy, and count it.

// answerCall answers a call in place from the reply to its script call.
func (r *receiver) answerCall(p *pendingReply) error {
	frame, err := r.readFrame()
	if err != nil {
		return err
	}
	r.redis.Node.Decided()
	c := p.call.Call
	body, refusal := upstream.ScriptReply(frame)
	switch {
	case len(c.Charges) == 0:
		if refusal != nil && r.comesBeforeArguments(p, refusal) {
			c.Err = r.refusalForClient(refusal)
		}
	case refusal == nil:
		c.Source, c.Err = engine.Redis, nil
		r.eval.Hold(c)
		r.door.Upstream.Observe(r.eval.Settle(body))
		r.eval.Release()
	default:
		c.Source, c.Err = engine.Redis, refusal
	}
	if len(c.Charges) > 0 && c.Err != nil {
		r.afterRefusal(p)
	}
	r.finishCall(p)
	if signedOut(c) {
		return r.client.Dismiss(errSignedOut)
	}
	return nil
}

// standsAlone reports whether p is for a limiter call outside a transaction. Only such a
// call has a timeout, an outage policy, and a second try elsewhere.
func (r *receiver) standsAlone(p *pendingReply) bool {
	return p.kind == callReply && !p.inExec && !r.session().InTransaction()
}

// comesBeforeArguments reports whether Redis would have said this before it ran a
// module's command, and so before any word on that command's arguments.
func (r *receiver) comesBeforeArguments(p *pendingReply, refusal error) bool {
	if !r.standsAlone(p) || rediserr.HasCode(refusal, "READONLY") {
		return true
	}
	return !rediserr.Misrouted(refusal) && !errors.Is(refusal, engine.ErrOutage)
}

// afterRefusal gives a call to the lanes if it has surely not run, and they may reach its key.
func (r *receiver) afterRefusal(p *pendingReply) {
	c, up, node := p.call.Call, r.door.Upstream, r.redis.Node
	refusal := c.Err
	up.NoteSlots(refusal)
	node.NoteError(refusal)
	demoted := node.Demoted(refusal)
	r.progress.demoted = r.progress.demoted || demoted

	worthRetrying := demoted || rediserr.Misrouted(refusal) || rediserr.HasCode(refusal, "NOSCRIPT")
	if worthRetrying && r.standsAlone(p) && r.session().Auth == session.Authenticated {
		up.Decide(&engine.Request{Identity: r.session().Identity, Calls: []*engine.Call{c}})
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

// unknownUser is no user of Redis's, whose names have no spaces.
var unknownUser = engine.Credentials{Given: true, User: "not known"}

// finishCall has the engine finish a call that has its verdicts or its error, and writes its reply.
func (r *receiver) finishCall(p *pendingReply) {
	s, call := r.session(), p.call
	request := engine.Request{Identity: s.Identity, Calls: []*engine.Call{call.Call}, Since: call.since}
	request.Exact = !r.standsAlone(p) || s.Auth != session.Authenticated
	if s.Auth == session.UserUnknown {
		// Its denials must not be shown to the user that it may not be.
		request.Identity.Credentials = unknownUser
	}
	r.door.Engine.Finish(&request)
	if r.outputFor(p) != nil && !signedOut(call.Call) {
		r.out = call.command.AppendReply(r.out, call.Call, s.Protocol)
	}
}

// errSignedOut closes a client with a call that no lane would take, and that cannot go in place.
var errSignedOut = &client.Dismissal{Reason: "upstream_refused"}

// signedOut reports whether a call cannot be served until the client signs in
// again: it needs a lane, and Redis no longer takes the client's credentials.
func signedOut(c *engine.Call) bool {
	if c.Err == nil {
		return false
	}
	refusal, ok := errors.AsType[*upstream.Refusal](c.Err)
	return ok && rediserr.BadCredentials(refusal.Reply)
}

// subscriberError is Redis 7's wording, for where the server's own has not been seen.
const subscriberError = "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"

var errUnknownUser = errors.New("cellproxy cannot tell which user this connection has: send AUTH")

// answerLocally is for CL.TOP, and for a limiter call with no keys. It treats either as
// Redis would treat any command in the connection's state.
func (r *receiver) answerLocally(p pendingReply) error {
	var refusal error
	s := r.session()
	switch {
	case p.inExec:
	case s.Auth == session.Unauthenticated:
		refusal = rediserr.NoAuth
	case s.InTransaction():
		return r.enqueue(p)
	case s.Subscribed() && s.Protocol == 2:
		// This names EVAL, as Redis does for a call in place. The reply has the command's own name.
		refusal = rediserr.Reply("ERR Can't execute 'eval" + cmp.Or(r.subscriberError, subscriberError))
	}
	if p.top == nil {
		p.call.Err = cmp.Or(refusal, p.call.Err)
		r.finishCall(&p)
	} else {
		p.top.Err = cmp.Or(refusal, p.top.Err)
		if p.top.Err == nil && s.Auth == session.UserUnknown {
			p.top.Err = errUnknownUser // it must not see the denials of a user that it may not be
		}
		r.emit(&p, p.top.Reply(r.door.Engine.Meter, s.Identity).Append(nil, s.Protocol))
	}
	r.answered(&p)
	return nil
}
