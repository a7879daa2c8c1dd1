package relay

import (
	"errors"
	"math"
	"slices"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// This file answers for Redis while it is away. Applications retry a lost connection,
// and Redis's own LOADING, but take any other error as final. So a command that cannot
// be relayed gets one of those two, and never an ERR.

// serveIfAway connects if need be, and serves a request itself if Redis is away.
// Nothing may be outgoing.
func (s *sender) serveIfAway(name []byte, req *resp.Request) (served bool, err error) {
	if s.redis != nil && s.onOtherNode {
		if all, err := s.awaitReplies(); !all || err != nil {
			return false, errors.Join(err, errConnClosed)
		}
		s.disconnect()
	}
	if s.redis != nil && !s.checksSilentRedis(name) {
		return false, nil
	}
	if s.client.Interrupted() {
		return false, errConnClosed // any answer would be taken for that to a lost request
	}
	if s.redis == nil && !s.session().InTransaction() {
		if err := s.connect(ownNode); err != nil || s.redis != nil {
			return false, err
		}
	}
	if s.redis == nil && !s.hasReplyAway(string(name), req) {
		return false, s.awaitRedis(string(name))
	}

	err = s.answerAway(string(name), req)
	if err == nil && (len(s.client.Replies) >= client.FlushSize || s.redis != nil) {
		err = s.client.WriteReplies()
	}
	if err == nil && req.Left > 0 {
		err = s.client.In.Rest(nil)
	}
	return true, err
}

// checksSilentRedis reports whether a command is a client's health check of a
// Redis that is connected, but does not answer. It must not fail, or hang and
// hold up the limiter calls behind it.
func (s *sender) checksSilentRedis(name []byte) bool {
	isCheck := string(name) == "ping" || string(name) == "cluster" && !s.door.Upstream.Clustered()
	isNext := s.progress.phase == idle && s.session().Plain()
	if !isCheck || !isNext || !s.door.AnswersInOutage() {
		return false
	}
	s.outage = s.redis.Node.Unavailable()
	return s.outage != nil
}

// hasReplyAway reports whether a command is answered while Redis is away. Any other
// ends the connection, unless Redis comes back first.
func (s *sender) hasReplyAway(name string, req *resp.Request) bool {
	switch name {
	case "quit", "post", "host:", command.TopName:
		return true
	}
	asksSentinel := name == "sentinel" && s.door.Upstream.MasterName() != ""
	if len(req.Args)+req.Left == 0 || asksSentinel || setsUp(name, req) {
		return true
	}
	// Under a policy that answers limiter calls, the connection is kept for them. But a client does not
	// always wait to hear that its change of state failed, and what follows would run in the wrong state.
	return s.door.AnswersInOutage() && !changesState(name, req)
}

// setsUp reports whether clients prepare a connection with a command, so that no limiter
// call could follow unless it is answered. The proxy keeps what it sets, for Redis's return.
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

// changesState reports whether a command changes what later ones do, in a way that
// the proxy cannot make up for when Redis is back.
func changesState(name string, req *resp.Request) bool {
	switch name {
	case "watch", "readonly", "readwrite", "asking", "monitor", "subscribe", "psubscribe", "ssubscribe":
		return true
	case "client":
		return subcommand(req) == "reply" || subcommand(req) == "caching"
	case "script":
		return subcommand(req) == "debug"
	}
	return false
}

func (s *sender) answerAway(name string, req *resp.Request) error {
	state := s.session()
	if state.Auth == session.Unauthenticated && s.vouchedFor(state.Identity.Credentials) {
		state.Auth = session.Authenticated
	}
	switch {
	case len(req.Args)+req.Left == 0:
		return nil
	case name == "post" || name == "host:":
		return client.ErrHTTP
	case isDeletion(name) && state.Auth == session.Authenticated && !state.InTransaction():
		// The outage policy goes on answering, and should do so as if the keys were gone.
		s.door.Engine.Forget(state.Identity, req.Args[1:], engine.ErrOutage)
	}
	reply := s.replyAway(name, req)
	s.client.Replies = reply.Append(s.client.Replies, state.Protocol)
	state.Modifier = nil
	switch {
	case name == "quit":
		return client.ErrQuit
	case !reply.IsError():
	case name == "hello" && reply.Text == resp.Error(session.ParseHello(req.Args).Problem).Text: // as Redis would refuse it
	case name == "auth" || name == "hello":
		// It may try other credentials. If not, it is told why its commands fail,
		// and is closed before any could reach Redis.
		state.Auth = session.SignInFailed
	case name == "select" || name == "reset":
		return errStateLost
	case name == "client" && slices.Contains([]string{"tracking", "no-evict", "no-touch"}, subcommand(req)):
		return errStateLost
	}
	return nil
}

func (s *sender) replyAway(name string, req *resp.Request) resp.Value {
	state, up := s.session(), s.door.Upstream
	loading := "LOADING cellproxy: " + s.outage.Error()
	inTransaction := state.InTransaction()
	switch {
	case name == "quit":
		return session.OK
	case name == "multi":
		// What follows belongs to the transaction, and must not run by itself
		// should Redis come back in the middle.
		state.Transaction = session.Aborted
		return session.OK
	case name == "exec" && inTransaction:
		state.Transaction = session.NoTransaction
		return resp.Error("EXECABORT Transaction discarded because of: " + loading)
	case name == "discard" && inTransaction:
		state.Transaction = session.NoTransaction
		return session.OK
	case inTransaction && name != "reset":
		return resp.Error(loading)
	case name == command.TopName:
		top := command.ReadTop(req)
		if top.Err == nil && !s.trustedWhileAway() {
			top.Err = s.outage
		}
		return top.Reply(s.door.Engine.Meter, state.Identity)
	case name == "sentinel" && up.MasterName() != "":
		return s.sentinelReply(req)
	case name == "cluster" && !up.Clustered():
		// Clients that try for a cluster first look for this word.
		return resp.Error(loading + ", and is not known to be a CLUSTER")
	}

	h, isHandshake := session.Handshakes[name]
	switch name {
	case "client":
		isHandshake = setsUp(name, req)
	case "info":
		h, isHandshake = session.Handshake{Arity: -1, Run: infoAway}, true
	}
	switch {
	case !isHandshake || req.Left > 0:
		return resp.Error(loading)
	case !session.FitsArity(h.Arity, len(req.Args)):
		return resp.Error(session.WrongArity(name))
	case state.Auth != session.Authenticated && !h.Open:
		return resp.Error(session.NoAuth)
	}
	return h.Run(state, s, req.Args)
}

// infoAway is for clients that are not ready until INFO has answered.
func infoAway(_ *session.State, h session.Host, _ []string) resp.Value {
	about := h.About()
	return resp.Bulk("# Server\r\nredis_version:" + about.Version + "\r\nredis_mode:" + about.Mode + "\r\ncellproxy_upstream:unavailable\r\n")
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
