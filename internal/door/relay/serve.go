package relay

import (
	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// NewBackend is for client.Server.
func (d *Door) NewBackend(c *client.Conn) client.Backend {
	return &sender{door: d, client: c, progress: progress{session: session.New()}}
}

func (s *sender) Begin() error {
	if err := s.connect(ownNode); err != nil {
		return err
	}
	if s.redis == nil && s.client.Exposed() && s.door.Upstream.AuthCache.Allows(engine.Credentials{}) {
		return client.ErrProtected
	}
	return nil
}

func (s *sender) Serve(name []byte, req *resp.Request) error {
	if s.outgoing.empty() && s.laneCalls.empty() {
		s.refresh()
	}
	if limiter := command.Find(name); limiter != nil {
		return s.limit(limiter, req)
	}
	if s.claimKeys(name, req) {
		return s.forward(req, s.replyTo(name, req))
	}

	// The command may depend on the limiter calls before it, so those are decided first.
	if !s.laneCalls.empty() {
		if err := s.Flush(); err != nil {
			return err
		}
		s.refresh()
	}
	s.checksInfo = s.checksInfo || string(name) == "info"
	if s.outgoing.empty() {
		if served, err := s.serveIfAway(name, req); served || err != nil {
			return err
		}
	}
	return s.relay(name, req)
}

// relay sends a command that has no lane call waiting before it.
func (s *sender) relay(name []byte, req *resp.Request) error {
	if s.claimKeys(name, req) {
		return s.forward(req, s.replyTo(name, req))
	}
	if knownBlockers[string(name)] || s.commands[string(name)].Blocks {
		s.beforeBlocking()
	}
	s.unconfirmed.noteBarrier(string(name), s.nextFlush())
	if handle := handlers[string(name)]; handle != nil {
		return handle(s, req)
	}
	if len(req.Args)+req.Left == 0 {
		return s.forward(req, pendingReply{kind: noReply})
	}
	return s.forward(req, s.replyTo(name, req))
}

// knownBlockers are for servers whose COMMAND is forbidden, or does not mark them.
var knownBlockers = map[string]bool{
	"blpop": true, "brpop": true, "brpoplpush": true, "blmove": true, "blmpop": true, "bzpopmin": true,
	"bzpopmax": true, "bzmpop": true, "xread": true, "xreadgroup": true, "wait": true, "waitaof": true,
}

// claimKeys reports whether a command does nothing but use keys that no waiting lane
// call has, so that it and those calls may pass each other. If so, it notes the keys
// as in use, and the caller must forward the command.
func (s *sender) claimKeys(name []byte, req *resp.Request) bool {
	if s.redis == nil || s.onOtherNode || req.Left > 0 || s.laneCalls.endsInOverride() {
		return false
	}
	info := s.commands[string(name)]
	if info.FirstKey == 0 || info.Blocks || handlers[string(name)] != nil || knownBlockers[string(name)] {
		return false
	}
	if s.unconfirmed.modifiesNext || s.unconfirmed.inMulti || !s.session().Plain() {
		return false
	}
	last := info.LastKey
	if last < 0 {
		last += len(req.Args)
	}
	for i := info.FirstKey; i <= min(last, len(req.Args)-1); i += info.KeyStep {
		hash := hashKey(req.Args[i])
		if s.laneCalls.hasKey(hash) {
			return false
		}
		s.noteKey(hash)
	}
	return true
}

// Malformed lets Redis itself refuse the input, after the replies that are due.
func (s *sender) Malformed(problem resp.ProtocolError) error {
	if err := s.send(); err != nil {
		return err
	}
	s.refresh()
	// Given only the end of a request, Redis would take it for commands.
	wasDroppingRequest := s.client.In.Midway() && s.framing != inRequest
	if s.redis == nil || wasDroppingRequest || problem.Unauthenticated() {
		return client.ProtocolError(problem)
	}
	s.outgoing.expect(pendingReply{kind: startRaw})
	return s.forwardRaw()
}
