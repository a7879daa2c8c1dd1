package relay

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// errStateLost closes a client after a change of state that could not be made.
// What it sent next would run in another state than it meant.
var errStateLost = &client.Dismissal{Reason: "state_lost"}

// rewrite passes on a reply that may need changing.
func (r *receiver) rewrite(p *pendingReply) error {
	frame, err := r.readFrame()
	if err != nil {
		return err
	}
	if r.redis.unblocking.Load() && bytes.HasPrefix(frame, []byte("-UNBLOCKED ")) && r.pending.headIsLast() {
		return nil // the client sees only its connection close, as it would if Redis stopped
	}
	reply, ok := resp.Parse(string(frame))
	if !ok {
		r.emit(p, frame)
		return nil
	}
	return r.editAndEmit(p, reply)
}

// rewriteSignIn supplies the refusal that Redis left out, if the next reply is
// to the HELLO 0 that forwardSignIn sent after the credentials.
func (r *receiver) rewriteSignIn(p *pendingReply) error {
	line, err := r.in.Line()
	if err != nil {
		return err
	}
	if bytes.HasPrefix(line, []byte("-NOPROTO")) {
		return r.editAndEmit(p, resp.Error(session.WrongPass))
	}
	return r.rewrite(p)
}

func (r *receiver) editAndEmit(p *pendingReply, reply resp.Value) error {
	s := r.session()
	if reply.IsError() {
		reply.Text = r.errorForClient(reply.Text)
	}
	if p.edit != nil {
		p.edit(r, &reply)
	}
	if r.outputFor(p) != nil && reply.Type != 0 {
		r.out = reply.Append(r.out, s.Protocol)
	}
	switch {
	case s.Auth == session.Authenticated && !s.Identity.Given && r.client.Exposed():
		return r.client.Dismiss(client.ErrProtected)
	case p.kind == errorOrRaw && r.redis.sendsRaw.Load():
		return r.client.Dismiss(errStateLost) // the sender could not wait to hear of the refusal
	}
	return nil
}

// errorForClient learns what it can from one of Redis's errors, and keeps the
// nodes' own addresses out of it.
func (r *receiver) errorForClient(text string) string {
	switch s := r.session(); rediserr.Code(rediserr.Reply(text)) {
	case "NOAUTH":
		s.Auth = session.Unauthenticated // a script can say this too, so it tells nothing of other clients
	case "ERR":
		if at := strings.Index(text, "': only (P"); at >= 0 && s.Subscribed() {
			r.subscriberError = strings.Clone(text[at:])
		}
	case "MOVED", "ASK":
		return r.redirectToProxy(text)
	}
	return text
}

func (r *receiver) redirectToProxy(text string) string {
	fields, from := strings.Fields(text), r.redis.Node
	if len(fields) != 3 {
		return text
	}
	if node := r.door.Upstream.RedirectTarget(upstream.Resolve(fields[2], from.Addr), from, r.session().Identity); node != nil {
		if number := r.door.Ports.Of(node.Addr); number != 0 {
			return fields[0] + " " + fields[1] + " " + r.door.hostFor(r.client) + ":" + strconv.Itoa(number)
		}
	}
	return text
}

// ifAccepted applies an edit to any reply but an error.
func ifAccepted(edit editor) editor {
	return func(r *receiver, reply *resp.Value) {
		if !reply.IsError() {
			edit(r, reply)
		}
	}
}

// editReply changes a reply that is no error.
func editReply(edit func(*resp.Value)) editor {
	return ifAccepted(func(_ *receiver, reply *resp.Value) { edit(reply) })
}

// editSession changes the session if the reply is no error.
func editSession(change func(*session.State)) editor {
	return ifAccepted(func(r *receiver, _ *resp.Value) { change(r.session()) })
}
