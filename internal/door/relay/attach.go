package relay

import (
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// redialPause keeps a server that stays read-only from being dialled for every call.
const redialPause = 250 * time.Millisecond

// invalidateAll tells a client with a cache to drop it.
const invalidateAll = ">2\r\n$10\r\ninvalidate\r\n_\r\n"

var (
	errDetached = &upstream.Outage{Cause: errLinkClosed}
	errLapsed   = &client.Dismissal{Reason: "state_lost", Reply: "NOAUTH this connection could not sign in while Redis was unavailable: connect again"}
)

// attach gives the client a connection of its own, in the state that it had.
// If Redis is away it leaves link nil, and returns no error.
//
// A limiter call needs only proof of the client's rights, so where the client's
// node is down, forCall lets another of its cluster give that.
func (s *sender) attach(forCall bool) error {
	if s.client.Interrupted() {
		return errLinkClosed // the last link ended for good, and a new one's replies would go to its requests
	}
	up, state := s.door.Upstream, s.session()
	node, standIn := up.Default(), false
	if s.client.Node != "" {
		own := up.Find(s.client.Node)
		standIn = forCall && (own == nil || !own.Reachable())
		if !standIn {
			node = own
		}
	}
	var settings []upstream.Setting
	state.Restoration(func(args []string, optional bool) {
		settings = append(settings, upstream.Setting{Args: args, Optional: optional})
	})
	conn, err := upstream.Open(node, state.Identity, settings)
	s.away = err
	if err != nil {
		return s.dismissalFor(err)
	}
	if err := s.admit(conn); err != nil {
		_ = conn.Close()
		return err
	}
	s.start(conn, standIn)
	s.door.awaySince.Store(nil)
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

// admit takes on what a new connection has shown of the client's rights.
func (s *sender) admit(conn *upstream.Conn) error {
	state := s.session()
	switch {
	case state.Trust == session.Lapsed:
		return errLapsed
	case !conn.Accepted && state.Trust == session.Accepted:
		return &client.Dismissal{Reason: "upstream_refused", Reply: session.NoAuth}
	case conn.Accepted && !state.Identity.Given && s.client.Exposed():
		return client.ErrProtected
	case conn.Accepted:
		state.Trust = session.Accepted
	}
	return nil
}

func (s *sender) start(conn *upstream.Conn, standIn bool) {
	s.report = report{session: *s.session()}
	s.link = &link{conn: conn, ledger: newLedger(s.report), stop: make(chan struct{}), done: make(chan struct{})}
	s.own = linkState{standIn: standIn, wroteAt: time.Now()}
	go newReceiver(s.door, s.client, s.link, s.report).run()
	if primer := s.session().Primer; primer != nil {
		s.probe(nil, primer...)
		s.own.forecast.primed = true
	}
}

func (s *sender) detach() {
	s.link.close()
	s.link, s.away, s.own = nil, errDetached, linkState{}
}
