package relay

import (
	"errors"
	"math"
	"slices"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// This file answers for Redis while it is away. Applications retry a lost connection,
// and Redis's own LOADING, but take any other error as final. So a command that cannot
// be relayed gets one of those two, and never an ERR.

// errStateLost closes a client after a change of state that could not be made.
// What it sent next would run in another state than it meant.
var errStateLost = &client.Dismissal{Reason: "state_lost"}

// serveAway attaches if need be, and serves a request itself if Redis is away.
// Nothing may be outgoing.
func (s *sender) serveAway(name []byte, req *resp.Request) (served bool, err error) {
	if s.link != nil && s.own.standIn {
		if all, err := s.awaitReplies(); !all || err != nil {
			return false, errors.Join(err, errLinkClosed)
		}
		s.detach()
	}
	if s.link != nil && !s.checksAbsentRedis(name) {
		return false, nil
	}
	if s.client.Interrupted() {
		return false, errLinkClosed // any answer would be taken for that to a lost request
	}
	if s.link == nil && !s.session().InTransaction() {
		if err := s.attach(false); err != nil || s.link != nil {
			return false, err
		}
	}
	if s.link == nil && !s.hasReplyAway(string(name), req) {
		return false, s.awaitRedis(string(name))
	}
	err = s.answerAway(string(name), req)
	if err == nil && (len(s.client.Replies) >= client.FlushSize || s.link != nil) {
		err = s.client.WriteReplies()
	}
	if err == nil && req.Left > 0 {
		err = s.client.In.Rest(nil)
	}
	return true, err
}

// hasReplyAway reports whether a command is answered while Redis is away. Any other
// ends the connection, unless Redis comes back first.
func (s *sender) hasReplyAway(name string, req *resp.Request) bool {
	switch {
	case len(req.Args)+req.Left == 0 || name == "quit" || name == "post" || name == "host:":
		return true
	case name == "sentinel" && s.door.Upstream.MasterName() != "":
		return true
	case setsUp(name, req):
		return true // or else no limiter call could follow
	}
	// Under a policy that answers limiter calls, the connection is kept for them. But a client does not
	// always wait to hear that its change of state failed, and what follows would run in the wrong state.
	return s.door.AnswersInOutage() && !changesState(name, req)
}

// setsUp reports whether a command is one that clients prepare a connection with.
// The proxy keeps what it sets, and sends that to Redis later.
func setsUp(name string, req *resp.Request) bool {
	switch name {
	case "auth", "hello", "select", "reset":
		return true
	case "client":
		subcommands := []string{"id", "getname", "setname", "setinfo", "tracking", "no-evict", "no-touch", "capa", "maint_notifications"}
		return slices.Contains(subcommands, subcommand(req))
	}
	return false
}

// checksAbsentRedis reports whether a command is a client's health check of a
// Redis that is connected, but does not answer. It must not fail, or hang and
// hold up the limiter calls behind it.
func (s *sender) checksAbsentRedis(name []byte) bool {
	isCheck := string(name) == "ping" || string(name) == "cluster" && !s.door.Upstream.Clustered()
	if !isCheck || !s.door.AnswersInOutage() || s.report.phase != idle || !s.session().Plain() {
		return false
	}
	s.away = s.link.conn.Node.Absence()
	return s.away != nil
}

func (s *sender) answerAway(name string, req *resp.Request) error {
	state := s.session()
	if state.Trust == session.Stranger && s.Check(state.Identity.Credentials) == nil {
		state.Trust = session.Accepted
	}
	switch {
	case len(req.Args)+req.Left == 0:
		return nil
	case name == "post" || name == "host:":
		return client.ErrHTTP
	}
	s.forgetAway(name, req)
	reply := s.replyAway(name, req)
	s.client.Replies = reply.Append(s.client.Replies, state.Protocol)
	state.Primer = nil
	switch {
	case name == "quit":
		return client.ErrQuit
	case !reply.IsError():
	case name == "hello" && reply.Text == resp.Error(session.ParseHello(req.Args).Problem).Text: // as Redis would refuse it
	case name == "auth" || name == "hello":
		// It may try other credentials. If not, it is told why its commands fail,
		// and is closed before any could reach Redis.
		state.Trust = session.Lapsed
	case name == "select" || name == "reset" || name == "client" && session.HasWord([]string{"tracking", "no-evict", "no-touch"}, subcommand(req)):
		return errStateLost
	}
	return nil
}

// changesState reports whether a command changes what later ones do, in a way that
// the proxy cannot make up for when Redis is back.
func changesState(name string, req *resp.Request) bool {
	switch name {
	case "watch", "readonly", "readwrite", "asking", "monitor", "subscribe", "psubscribe", "ssubscribe":
		return true
	case "client":
		return session.HasWord([]string{"reply", "caching"}, subcommand(req))
	case "script":
		return subcommand(req) == "debug"
	}
	return false
}

func (s *sender) replyAway(name string, req *resp.Request) resp.Value {
	state, up := s.session(), s.door.Upstream
	inTransaction := state.InTransaction()
	switch {
	case name == "quit":
		return session.OK
	case name == "multi":
		// What follows belongs to the transaction, and must not run by itself
		// should Redis come back in the middle.
		state.Transaction = session.Doomed
		return session.OK
	case name == "exec" && inTransaction:
		state.Transaction = session.NoTransaction
		return resp.Error("EXECABORT Transaction discarded because of: " + s.awayText())
	case name == "discard" && inTransaction:
		state.Transaction = session.NoTransaction
		return session.OK
	case name == "sentinel" && !inTransaction && up.MasterName() != "":
		return s.sentinelReply(req)
	case name == "cluster" && !up.Clustered():
		// Clients that try for a cluster first look for this word.
		return resp.Error(s.awayText() + ", and is not known to be a CLUSTER")
	}
	h, isHandshake := session.Handshakes[name]
	if name == "client" {
		isHandshake = setsUp(name, req)
	}
	if name == "info" {
		h, isHandshake = session.Handshake{Arity: -1, Run: infoAway}, true
	}
	mayAnswer := name == "reset" || !inTransaction
	switch {
	case !isHandshake || req.Left > 0 || !mayAnswer:
		return resp.Error(s.awayText())
	case !session.FitsArity(h.Arity, len(req.Args)):
		return resp.Error(session.WrongArity(name))
	case state.Trust != session.Accepted && !h.Open:
		return resp.Error(session.NoAuth)
	}
	return h.Run(state, s, req.Args)
}

// infoAway is for clients that are not ready until INFO has answered.
func infoAway(_ *session.State, h session.Host, _ []string) resp.Value {
	about := h.About()
	return resp.Bulk("# Server\r\nredis_version:" + about.Version + "\r\nredis_mode:" + about.Mode + "\r\ncellproxy_upstream:unavailable\r\n")
}

func (s *sender) awayText() string { return "LOADING cellproxy: " + s.away.Error() }

// askEngineAway fails lane calls with the outage, so that the policy answers them.
func (s *sender) askEngineAway(r *engine.Request) {
	state := s.session()
	state.Primer = nil
	r.Exact = state.Trust == session.Lapsed || !s.vouchedFor(state.Identity.Credentials)
	r.Via = engine.StoreFunc(func(r *engine.Request) { r.Fail(engine.Redis, s.away) })
	for _, c := range r.Calls {
		if r.Exact && len(c.Charges) == 0 && c.Err == nil {
			c.Err = s.away // a stranger is not told which rules there are
		}
	}
	s.door.Engine.Decide(r)
}

// vouchedFor reports whether Redis would let the client in, as far as is known.
func (s *sender) vouchedFor(c engine.Credentials) bool {
	return (c.Given || !s.client.Exposed()) && s.door.Upstream.Record.Vouches(c)
}

var errNotVouched = errors.New("LOADING cellproxy: Redis is unavailable, and these credentials are not among those that it has accepted")

// Check implements session.Host.
func (s *sender) Check(c engine.Credentials) error {
	if !s.vouchedFor(c) {
		return errNotVouched
	}
	return nil
}

// About implements session.Host. It leaves the check of a database to Redis, when that is back.
func (s *sender) About() session.About {
	about := session.About{Version: s.door.version(), Mode: "standalone", ClientID: s.client.ID, Databases: math.MaxInt32, Invalidates: true}
	if s.door.Upstream.Clustered() {
		about.Mode = "cluster"
	}
	return about
}
