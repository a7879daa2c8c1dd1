package relay

import (
	"cmp"
	"strings"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// A handler sends a command in place of sender.forward.
type handler func(s *sender, req *resp.Request) error

// handlers are for the commands that change a connection's state, or whose
// requests or replies are edited. All others pass unread.
var handlers = map[string]handler{
	"auth":   (*sender).handleAuth,
	"hello":  (*sender).handleHello,
	"select": (*sender).handleSelect,
	"reset":  (*sender).handleReset,
	"client": (*sender).handleClient,
	"quit":   (*sender).handleQuit,

	"multi":     changing(func(s *session.State) { s.Transaction = session.Queueing }),
	"discard":   expecting(pendingReply{edit: ifAccepted(func(r *receiver, _ *resp.Value) { r.endTransaction() })}),
	"exec":      expecting(pendingReply{kind: execReply}),
	"watch":     changing(func(s *session.State) { s.Watching = true }),
	"unwatch":   changing(func(s *session.State) { s.Watching = false }),
	"readonly":  changing(func(s *session.State) { s.Remember("readonly", []string{"READONLY"}) }),
	"readwrite": changing(func(s *session.State) { s.Remember("readonly", nil) }),
	"asking":    (*sender).handleModifier,
	"monitor":   expecting(pendingReply{kind: monitorReply, edit: editSession(func(s *session.State) { s.Monitoring = true })}),

	"subscribe": subscribing("subscribe"), "unsubscribe": subscribing("unsubscribe"),
	"psubscribe": subscribing("psubscribe"), "punsubscribe": subscribing("punsubscribe"),
	"ssubscribe": subscribing("ssubscribe"), "sunsubscribe": subscribing("sunsubscribe"),

	"sync": (*sender).forwardOrGoRaw, "psync": (*sender).forwardOrGoRaw, "replconf": (*sender).handleReplconf,

	"eval": (*sender).handleEval, "eval_ro": (*sender).handleEval,
	"evalsha": (*sender).handleEvalSHA, "evalsha_ro": (*sender).handleEvalSHA,
	"script": (*sender).handleScript,

	"info":    expecting(pendingReply{edit: editReply(module.Info)}),
	"module":  (*sender).handleModule,
	"command": (*sender).handleCommand,

	"cluster":  (*sender).handleCluster,
	"sentinel": (*sender).handleSentinel,

	command.TopName: (*sender).handleTop,
}

func expecting(reply pendingReply) handler {
	return func(s *sender, req *resp.Request) error { return s.forward(req, reply) }
}

func changing(change func(*session.State)) handler {
	return expecting(pendingReply{edit: editSession(change)})
}

func subscribing(kind string) handler {
	return func(s *sender, req *resp.Request) error {
		return s.forward(req, pendingReply{kind: confirmations, text: kind, more: len(req.Args) + req.Left - 2})
	}
}

func (s *sender) handleTop(req *resp.Request) error {
	refusal, err := s.refusalIfUnauthenticated()
	if err != nil {
		return err
	}
	top := command.ReadTop(req)
	top.Err = cmp.Or(refusal, top.Err)
	if s.redis == nil { // it was lost just now
		top.Err = cmp.Or(top.Err, s.outage)
		s.client.Replies = top.Reply(s.door.Engine.Meter, s.session().Identity).Append(s.client.Replies, s.session().Protocol)
	} else if err := s.answerInTurn(pendingReply{top: top, size: top.ReplySize()}); err != nil {
		return err
	}
	return s.client.In.Rest(nil)
}

func (s *sender) handleSelect(req *resp.Request) error {
	db, _ := resp.ParseInt(req.Args[len(req.Args)-1])
	return s.forward(req, pendingReply{edit: editSession(func(s *session.State) { s.Identity.DB = int(db) })})
}

// handleModifier is for a command that applies to the next one.
func (s *sender) handleModifier(req *resp.Request) error {
	args := resp.Keep(req.Args)
	s.unconfirmed.modifiesNext = true
	return s.forward(req, pendingReply{modifier: true, size: len(req.Raw), edit: editSession(func(s *session.State) { s.Modifier = args })})
}

// handleQuit drops the rest of the pipeline, as Redis does. It reads on until
// QUIT is answered, for a command before it may block, and the client may leave.
func (s *sender) handleQuit(req *resp.Request) error {
	if err := s.forward(req, pendingReply{edit: func(r *receiver, _ *resp.Value) { r.client.Interrupt() }}); err != nil {
		return err
	}
	return s.client.In.PassAll(nil)
}

func (s *sender) handleClient(req *resp.Request) error {
	sub := subcommand(req)
	if topic := session.SettingTopic(req.Args); topic != "" && req.Left == 0 {
		args := resp.Keep(req.Args)
		return s.forward(req, pendingReply{size: len(req.Raw), edit: editSession(func(s *session.State) { s.Remember(topic, args) })})
	}
	if sub == "caching" {
		return s.handleModifier(req)
	}
	if sub == "reply" && len(req.Args) == 3 && req.Left == 0 {
		if mode, ok := replyModes[strings.ToLower(req.Args[2])]; ok {
			return s.mute(mode)
		}
	}
	return s.forward(req, pendingReply{})
}

var replyModes = map[string]session.Muting{"on": 0, "off": session.MuteAll, "skip": session.MuteNext}

// mute serves CLIENT REPLY by dropping replies here. Redis is sent ON, which
// needs the same rights, and goes on answering, so that the state stays known.
// It follows Redis 7.0, and never drops pushes, MONITOR's lines or protocol errors.
func (s *sender) mute(mode session.Muting) error {
	s.outgoing.request = resp.AppendCommand(s.outgoing.request, "CLIENT", "REPLY", "ON")
	s.outgoing.expect(pendingReply{edit: ifAccepted(func(r *receiver, reply *resp.Value) {
		switch s := r.session(); {
		case mode == 0:
			s.Muting &= session.MuteNext
		case mode == session.MuteNext && s.Muting&session.MuteAll != 0:
		default:
			s.Muting |= mode
			*reply = resp.Value{}
		}
	})})
	return s.flushIfLarge()
}

func (s *sender) handleReplconf(req *resp.Request) error {
	if !session.HasWord(req.Args, "ack") && !session.HasWord(req.Args, "getack") {
		return s.forward(req, pendingReply{})
	}
	if err := s.forward(req, pendingReply{kind: startRaw}); err != nil {
		return err
	}
	return s.forwardRaw()
}
