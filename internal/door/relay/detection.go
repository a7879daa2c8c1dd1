package relay

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// lookUp asks Redis for COMMAND INFO just before a client's request, whose
// edit then finds the answer in the returned Value. That stays empty where a
// transaction may be open, which a refusal of the question would spoil.
func (s *sender) lookUp(names ...string) *resp.Value {
	answer := new(resp.Value)
	if !s.unconfirmed.inMulti {
		s.ask(func(_ *receiver, reply *resp.Value) { *answer = *reply }, append([]string{"COMMAND", "INFO"}, names...)...)
	}
	return answer
}

func (s *sender) handleModule(req *resp.Request) error {
	if subcommand(req) != "list" {
		return s.forward(req, pendingReply{})
	}
	sample := s.lookUp(module.Sample)
	return s.forward(req, pendingReply{edit: editReply(func(reply *resp.Value) {
		before7 := strings.HasPrefix(s.door.version(), "6.")
		if len(sample.Items) == 1 {
			before7 = len(sample.Items[0].Items) < module.Fields7
		}
		if before7 {
			module.ListBefore7(reply)
		} else {
			module.List(reply)
		}
	})})
}

func (s *sender) handleCommand(req *resp.Request) error {
	p := pendingReply{size: len(req.Raw)}
	if req.Left > 0 {
		return s.forward(req, p)
	}
	rest := resp.Keep(req.Args[min(len(req.Args), 2):])
	switch sub := subcommand(req); {
	case len(req.Args) == 1 || sub == "info" && len(rest) == 0:
		p.edit = editReply(command.Described.All)
	case sub == "info" && command.Described.Mentioned(rest):
		s.outgoing.request = resp.AppendCommand(s.outgoing.request, append(resp.Keep(req.Args), module.Sample)...)
		return s.forwardRest(req, pendingReply{size: p.size, edit: editReply(func(reply *resp.Value) { command.Described.Named(reply, rest) })})
	case sub == "count":
		known := s.lookUp(command.Described.Names()...)
		p.edit = editReply(func(reply *resp.Value) { command.Described.Count(reply, *known) })
	case sub == "docs":
		p.edit = editReply(func(reply *resp.Value) { command.Described.Docs(reply, rest) })
	case sub == "list":
		p.edit = editReply(func(reply *resp.Value) { command.Described.Filtered(reply, rest) })
	case sub == "getkeys" || sub == "getkeysandflags":
		withFlags := sub != "getkeys"
		p.kind, p.edit = editedIfError, func(_ *receiver, reply *resp.Value) { command.Described.GetKeys(reply, rest, withFlags) }
	}
	return s.forward(req, p)
}
