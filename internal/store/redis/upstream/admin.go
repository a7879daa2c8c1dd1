package upstream

import (
	"errors"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// An admin sends a server the proxy's own commands, such as PING and CLUSTER NODES, on a
// connection that it keeps for them. They must be safe to repeat. If Redis refuses
// the connection, that is returned as the command's reply.
type admin struct {
	server *server

	mu   sync.Mutex
	conn *conn // nil until it is needed
}

// ask opens the breaker if the server gives no answer, to this or to anyone.
func (a *admin) ask(args ...string) (resp.Value, error) {
	s, start := a.server, time.Now()
	reply, err := a.try(args...)
	_, judgedByOpen := errors.AsType[*Outage](err)
	switch {
	case err == nil:
		s.up.ownRefused.Store(rediserr.BadCredentials(errorOf(reply)))
	case errors.Is(err, ErrNoConnection), judgedByOpen && !errors.Is(err, errHungUp):
	case !s.answeredSince(start):
		err = s.trip(err)
	}
	return reply, err
}

// try is ask, but leaves the breaker alone once it is connected.
func (a *admin) try(args ...string) (resp.Value, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.server
	if a.conn != nil && (s.ownConnStale.Swap(false) || s.outdated(a.conn)) {
		a.disconnect()
	}
	if a.conn != nil {
		// Redis may have closed an old connection, and still take a new one.
		if reply, err := a.send(args); err == nil || isTimeout(err) {
			return reply, err
		}
	}
	var err error
	if a.conn, err = s.open(s.up.ownIdentity(), named("cellproxy"), s.up.adminTimeout()); err == nil {
		return a.send(args)
	}
	reply, err := asReply(err)
	if err == nil {
		s.up.warnRefused.Do(func() {
			s.up.Log.Warn("Redis refused the proxy's own connection: check the user and password in --upstream", "node", s.Addr, "reply", reply.Text)
		})
	}
	return reply, err
}

func (a *admin) send(args []string) (resp.Value, error) {
	start := time.Now()
	reply, err := a.conn.Ask(args...)
	if err == nil {
		a.server.answered(start)
	} else {
		a.disconnect()
	}
	return reply, err
}

func (a *admin) disconnect() {
	_ = a.conn.Close()
	a.conn = nil
}

// askAs sends one command with a client's rights, on a connection of its own.
func (a *admin) askAs(id engine.Identity, args ...string) (resp.Value, error) {
	c, err := a.server.open(id, named("cellproxy"), a.server.up.adminTimeout())
	if err != nil {
		return asReply(err)
	}
	defer func() { _ = c.Close() }()
	return c.Ask(args...)
}

// askFor is ask, and then askAs if the proxy's own user may not.
func (a *admin) askFor(id engine.Identity, args ...string) (resp.Value, error) {
	reply, err := a.ask(args...)
	if err == nil && forbidden(reply) {
		return a.askAs(id, args...)
	}
	return reply, err
}

// asReply turns Redis's refusal of a connection into the reply to its command.
func asReply(err error) (resp.Value, error) {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return resp.Error(refusal.Error()), nil
	}
	return resp.Value{}, err
}

// named gives a connection a name in CLIENT LIST.
func named(name string) []Setting {
	return []Setting{{Args: []string{"CLIENT", "SETNAME", name}, Optional: true}}
}
