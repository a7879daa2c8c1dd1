package relay

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// forward adds a request to the outgoing ones, as it came.
func (s *sender) forward(req *resp.Request, reply pendingReply) error {
	s.outgoing.request = append(s.outgoing.request, req.Raw...)
	return s.forwardRest(req, reply)
}

// forwardRest is for a request whose start is already outgoing. It adds any arguments
// that were too large to hold, as they arrive, and then any that the proxy adds.
func (s *sender) forwardRest(req *resp.Request, reply pendingReply, added ...string) error {
	s.outgoing.expect(reply)
	if req.Left > 0 {
		s.framing = inRequest
		if err := s.client.In.Rest(&s.outgoing.request); err != nil {
			return err
		}
		s.framing = betweenRequests
	}
	s.outgoing.request = resp.AppendBulks(s.outgoing.request, added...)
	return s.flushIfLarge()
}

// forwardRaw passes on the rest of the client's stream, without reading it as requests.
func (s *sender) forwardRaw() error {
	s.framing = rawBytes
	s.redis.sendsRaw.Store(true)
	return s.client.In.PassAll(&s.outgoing.request)
}

// ask adds a request of the proxy's own. The reply goes to learn, if that is set, and not to the client.
func (s *sender) ask(learn editor, args ...string) {
	s.outgoing.request = resp.AppendCommand(s.outgoing.request, args...)
	s.outgoing.expect(pendingReply{hidden: true, edit: learn})
}

// answerInTurn has the receiver answer a command when its turn comes, with nothing sent to Redis.
func (s *sender) answerInTurn(reply pendingReply) error {
	if s.unconfirmed.subscribes && !s.unconfirmed.inMulti {
		s.ask(nil, "ECHO", "") // for the words in which Redis refuses a subscriber
	}
	reply.kind = localReply
	s.outgoing.expect(reply)
	s.unconfirmed.modifiesNext = false
	return s.flushIfLarge()
}

// replyTo is for a command that has no handler. Its reply passes unread, unless the
// command deletes keys for which the proxy may have local answers, which must go too.
// Only a request's first MiB is held, so keys past that keep theirs.
func (s *sender) replyTo(name []byte, req *resp.Request) pendingReply {
	if !isDeletion(string(name)) || !s.door.Engine.HoldsAnswers() {
		return pendingReply{}
	}
	const stringSize = 16 // apart from its bytes
	keys := resp.Keep(req.Args[1:])
	// Only the reply shows that the client had the right, and in which database.
	return pendingReply{size: len(req.Raw) + len(keys)*stringSize, edit: func(r *receiver, reply *resp.Value) {
		switch state := r.session(); {
		case !reply.IsError():
			r.door.Engine.Forget(state.Identity, keys, nil)
		case state.Auth == session.Authenticated:
			r.door.Engine.Forget(state.Identity, keys, rediserr.Reply(reply.Text))
		}
	}}
}

// isDeletion does not see FLUSHDB, EXPIRE or a script's DEL, so local answers outlast those.
func isDeletion(name string) bool { return name == "del" || name == "unlink" }

// subcommand is in lower case, and a view of the request where it was so already.
func subcommand(req *resp.Request) string {
	if len(req.Args) < 2 {
		return ""
	}
	return strings.ToLower(req.Args[1])
}

// forwardOrGoRaw is for commands after which the stream is no longer requests
// and replies, unless Redis refuses them.
func (s *sender) forwardOrGoRaw(req *resp.Request) error {
	if err := s.forward(req, pendingReply{kind: errorOrRaw}); err != nil {
		return err
	}
	answered, err := s.awaitReplies()
	if err != nil || answered && s.progress.phase != raw {
		return err
	}
	return s.forwardRaw()
}
