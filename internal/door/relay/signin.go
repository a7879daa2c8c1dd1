package relay

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// signedIn takes in Redis's answer to credentials.
func (r *receiver) signedIn(credentials engine.Credentials, reply *resp.Value) {
	s, record := r.session(), r.door.Upstream.AuthCache
	switch {
	case !reply.IsError():
		s.Identity.Credentials, s.Auth, r.userInDoubt = credentials, session.Authenticated, false
		record.Accept(credentials)
	case rediserr.BadCredentials(rediserr.Reply(reply.Text)):
		record.Refuse(credentials)
	}
}

// doubtUser keeps the client off the lanes. An unauthenticated one stays so until Redis shows otherwise.
func (r *receiver) doubtUser() {
	r.userInDoubt = true
	if r.session().Auth != session.Unauthenticated {
		r.session().Auth = session.UserUnknown
	}
}

// forwardSignIn sends a request that has credentials. From 7.2 on, Redis gives
// no reply to wrong ones while it has other output for the connection, and the
// next request's success would be taken for theirs. So where there may be such
// output, a request follows whose reply, NOPROTO, shows the gap.
func (s *sender) forwardSignIn(req *resp.Request, edit editor) error {
	state := s.session()
	nothingDue := s.outgoing.empty() && s.progress.phase == idle && s.progress.late == 0
	nothingUnasked := state.Protocol == 2 && !state.InTransaction() && !state.Listening()
	if nothingDue && nothingUnasked {
		return s.forward(req, pendingReply{edit: edit, size: len(req.Raw)})
	}
	err := s.forward(req, pendingReply{kind: signInReply, edit: edit, size: len(req.Raw)})
	if err == nil {
		s.ask(nil, "HELLO", "0")
	}
	return err
}

func (s *sender) handleAuth(req *resp.Request) error {
	if req.Left > 0 {
		return s.forwardSignIn(req, func(r *receiver, _ *resp.Value) { r.doubtUser() })
	}
	credentials, _ := session.AuthCredentials(req.Args[1:])
	return s.forwardSignIn(req, func(r *receiver, reply *resp.Value) { r.signedIn(credentials, reply) })
}

func (s *sender) handleHello(req *resp.Request) error {
	hello, whole := session.ParseHello(req.Args), req.Left == 0
	edit := func(r *receiver, reply *resp.Value) {
		failed := reply.IsError()
		if hello.SignIns == 1 || hello.SignIns > 1 && !failed {
			r.signedIn(hello.Credentials, reply)
		}
		if !whole || userInDoubt(&hello, failed) {
			r.doubtUser()
		}
		if failed {
			return
		}
		hello.Apply(r.session())
		module.Hello(reply)
		if version := reply.Field("version"); version != nil {
			r.door.redisVersion.Store(new(strings.Clone(version.Text)))
		}
	}
	if hello.SignIns > 0 || !whole && hello.Protocol != 0 {
		return s.forwardSignIn(req, edit)
	}
	return s.forward(req, pendingReply{edit: edit, size: len(req.Raw)})
}

// userInDoubt reports whether a HELLO may have done other than its reply says.
// Some versions act on each option as they read it, so one that failed further
// on may have changed the user.
func userInDoubt(hello *session.Hello, failed bool) bool {
	if !failed {
		return hello.Problem != "" // Redis knows an option that the proxy does not
	}
	return hello.SignIns > 1 || hello.SignIns == 1 && hello.Problem != ""
}

func (s *sender) handleReset(req *resp.Request) error {
	if len(req.Args)+req.Left > 1 {
		return s.forward(req, pendingReply{})
	}
	wasReset := false
	s.outgoing.request = append(s.outgoing.request, req.Raw...)
	s.outgoing.expect(pendingReply{edit: ifAccepted(func(r *receiver, _ *resp.Value) {
		muting := r.session().Muting & session.MuteThis
		r.endTransaction()
		*r.session(), r.userInDoubt, wasReset = session.New(), false, true
		r.session().Muting = muting
	})})
	// Whether the default user needs a password, only Redis knows.
	s.ask(func(r *receiver, reply *resp.Value) {
		if wasReset {
			learnWhetherOpen(r, reply)
		}
	}, "PING")
	return s.flushIfLarge()
}
