package upstream

import (
	"errors"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// laneLifetime is how long a lane stays when it is not used.
const laneLifetime = time.Minute

var errLanes = &NoLane{Cause: errors.New("no more lanes can be opened: use fewer users and databases, or raise the limit on open files")}

// A laneKey says whose calls may share a lane: those with the same rights to the same keys.
type laneKey struct {
	signedIn bool
	user     string
	password string // only on a server whose passwords are not a user's
	db       int
	asking   bool // for keys in a slot that the node is importing
}

// A lanePool is the lanes to one server.
type lanePool struct {
	info *serverInfo
	idle *idleProbe

	mu    sync.Mutex
	lanes map[laneKey]*lane
}

// get returns a lane that stays open until the caller has counted its users down.
func (p *lanePool) get(id engine.Identity, asking bool) (*lane, error) {
	s := p.idle.server
	if err := s.breaker.mayCall(); err != nil {
		return nil, err
	}
	key := laneKey{signedIn: id.Given, user: id.User, db: id.DB, asking: asking}
	if !p.info.sameUser(id) {
		key.password = id.Password
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errRetired
	}
	l := p.lanes[key]
	if l == nil {
		// The gateways' calls have no other way to Redis, so clients must not be able to crowd them out.
		if p.count(1) > s.up.MaxLanes && !id.Own {
			p.count(-1)
			return nil, errLanes
		}
		l = newLane(p.idle, &p.mu, asking)
		p.lanes[key] = l
	}
	if err := l.refusals[id.Credentials]; err != nil && l.pipeline.Load() == nil {
		return nil, err
	}
	l.identity, l.lastUsed = id, time.Time{}
	l.users.Add(1)
	return l, nil
}

// sweep closes the lanes that are idle, or all once the server is no longer in use.
// It also lets lanes try credentials again that Redis had refused.
func (p *lanePool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, l := range p.lanes {
		l.refusals = nil
		if l.lastUsed.IsZero() {
			l.lastUsed = time.Now()
		}
		unused := l.users.Load() == 0 && time.Since(l.lastUsed) > laneLifetime
		if unused || l.server.ctx.Err() != nil {
			delete(p.lanes, key)
			p.count(-1)
			l.close()
		}
	}
}

// count changes the number of lanes to all servers, and returns it.
func (p *lanePool) count(change int) int {
	up := p.idle.server.up
	up.Metrics.Lanes.Add(float64(change))
	return int(up.openLanes.Add(int64(change)))
}
