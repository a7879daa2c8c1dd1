package relay

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

var (
	errDisconnected = &upstream.Outage{Cause: errConnClosed}
	errSignInFailed = &client.Dismissal{Reason: "state_lost", Reply: "NOAUTH this connection could not sign in while Redis was unavailable: connect again"}
)

// A nodeChoice says where a client of a cluster's node may be connected.
type nodeChoice uint8

const (
	ownNode nodeChoice = iota
	// anyNode is for a limiter call. That needs only proof of the client's rights,
	// which another node can give while the client's own is down.
	anyNode
)

// connect gives the client a connection of its own, in the state that it had.
// If Redis is away, the client still has none, and there is no error.
func (s *sender) connect(choice nodeChoice) error {
	if s.client.Interrupted() {
		return errConnClosed // the last one ended for good, and a new one's replies would go to its requests
	}
	up, state := s.door.Upstream, s.session()
	node, onOtherNode := up.Default(), false
	if s.client.Node != "" {
		own := up.Find(s.client.Node)
		onOtherNode = choice == anyNode && (own == nil || !own.Reachable())
		if !onOtherNode {
			node = own
		}
	}
	var settings []upstream.Setting
	state.Restoration(func(args []string, optional bool) {
		settings = append(settings, upstream.Setting{Args: args, Optional: optional})
	})
	conn, err := upstream.Open(node, state.Identity, settings)
	s.outage = err
	if err != nil {
		return s.dismissalFor(err)
	}
	if err := s.checkRights(conn); err != nil {
		_ = conn.Close()
		return err
	}
	s.door.awaySince.Store(nil)
	s.start(conn, onOtherNode)
	return s.client.WriteReplies()
}

// dismissalFor returns nil if the client can stay without a connection.
func (s *sender) dismissalFor(err error) error {
	_, refused := errors.AsType[*upstream.Refusal](err)
	switch {
	case refused:
		return &client.Dismissal{Reason: "upstream_refused", Reply: err.Error()}
	case upstream.IsMaxClients(err) && !s.door.AnswersInOutage():
		return &client.Dismissal{Reason: "upstream_refused", Reply: errors.Unwrap(err).Error()}
	case errors.Is(err, upstream.ErrNoConnection):
		return &client.Dismissal{Reason: "max_clients", Reply: "ERR " + err.Error()}
	}
	return nil
}

// checkRights takes on what a new connection has shown of the client's rights.
func (s *sender) checkRights(conn *upstream.Conn) error {
	state := s.session()
	switch {
	case state.Auth == session.SignInFailed:
		return errSignInFailed
	case !conn.Accepted && state.Auth == session.Authenticated:
		return &client.Dismissal{Reason: "upstream_refused", Reply: session.NoAuth}
	case conn.Accepted && !state.Identity.Given && s.client.Exposed():
		return client.ErrProtected
	case conn.Accepted:
		state.Auth = session.Authenticated
	}
	return nil
}

func (s *sender) start(conn *upstream.Conn, onOtherNode bool) {
	s.progress = progress{session: *s.session()}
	s.redis = newRedisConn(conn, s.progress)
	s.connState = connState{onOtherNode: onOtherNode, wroteAt: time.Now()}
	go newReceiver(s.door, s.client, s.redis, s.progress).run()
	if modifier := s.session().Modifier; modifier != nil {
		s.outgoing.request = resp.AppendCommand(s.outgoing.request, modifier...)
		s.outgoing.expect(pendingReply{hidden: true})
		s.unconfirmed.modifiesNext = true
	}
}

func (s *sender) disconnect() {
	s.redis.stopReceiver()
	s.redis, s.outage, s.connState = nil, errDisconnected, connState{}
}

// connectForCall connects if it can, once for a run of limiter calls.
func (s *sender) connectForCall() error {
	if s.redis != nil || !s.laneCalls.empty() || s.session().InTransaction() {
		return nil
	}
	return s.connect(anyNode)
}

// vouchedFor reports whether Redis would let the client in with c, as far as is known while it is away.
func (s *sender) vouchedFor(c engine.Credentials) bool {
	return (c.Given || !s.client.Exposed()) && s.door.Upstream.AuthCache.Allows(c)
}

// trustedWhileAway reports whether the client may be served without Redis to judge it.
func (s *sender) trustedWhileAway() bool {
	return s.session().Auth != session.SignInFailed && s.vouchedFor(s.session().Identity.Credentials)
}
