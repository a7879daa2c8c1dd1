package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/secret"
	"github.com/cellproxy/cellproxy/internal/store/redis/authcache"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/endpoint"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// Config is what an Upstream needs.
type Config struct {
	URL string
	// Seeds are more nodes of a cluster, as host:port, to try until one has given its map.
	Seeds []string
	TLS   *tls.Config
	// PasswordFile, if set, holds the password that URL lacks.
	PasswordFile string
	Timeout      time.Duration
	Log          *slog.Logger
	Metrics      *metrics.Metrics
	// MaxLanes is the most lanes to all nodes together. Those for Identity are opened even past it.
	MaxLanes int
	// BatchByNode lets one script call serve a node's keys across slots.
	BatchByNode bool
	// Changed is told the addresses of a cluster's nodes, sorted, when they change.
	Changed func(addrs []string)
}

// shared is what all the nodes of one Upstream have in common.
type shared struct {
	Config
	endpoint.Endpoint
	// AuthCache has the credentials that Redis has accepted.
	AuthCache *authcache.Cache

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasksMu sync.Mutex
	tasks   sync.WaitGroup
	pollNow chan struct{} // asks for the topology to be polled

	clustered    atomic.Bool
	slotted      atomic.Bool // a script call must keep to one slot, as in any cluster
	prefersNames atomic.Bool // the cluster wants its nodes dialled by host name
	shortcuts    batch.Shortcuts
	openLanes    atomic.Int64

	password     atomic.Pointer[string] // the proxy's own, from the URL or as last read from PasswordFile
	nextPassword atomicTime             // when Identity may read it again
	ownRefused   atomic.Bool

	warnClock, warnPassword, warnRefused, warnTopology sync.Once
}

func newShared(config Config) (*shared, error) {
	e, err := endpoint.Parse(config.URL, config.TLS)
	if err != nil {
		return nil, err
	}
	s := &shared{Config: config, Endpoint: e, pollNow: make(chan struct{}, 1)}
	password := e.Password
	if config.PasswordFile != "" {
		if password != "" {
			return nil, errors.New("both --upstream and --upstream-password-file have a password: keep one")
		}
		if password, err = secret.ReadFile(config.PasswordFile); err != nil {
			return nil, fmt.Errorf("--upstream-password-file: %w", err)
		}
	}
	s.password.Store(&password)
	s.AuthCache = authcache.New(!s.credentials().Given)
	s.shortcuts.Refused = func(reply error) {
		s.Log.Warn("Redis refuses scripts that cross slots, so calls are batched by slot: remove --cluster-batch node", "code", rediserr.Code(reply))
	}
	if e.Unverified() {
		s.Log.Warn("Redis's certificate is not checked, so anyone on the way to it can read and change the traffic: give --upstream-ca instead")
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// spawn runs a task that Close waits for, or after Close does nothing.
func (s *shared) spawn(task func()) {
	s.tasksMu.Lock()
	defer s.tasksMu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(task)
	}
}

// Close ends every connection and goroutine.
func (s *shared) Close() {
	s.tasksMu.Lock()
	s.cancel()
	s.tasksMu.Unlock()
	s.tasks.Wait()
}

// adminTimeout is how long the proxy's own commands wait. A tight --timeout is for decisions.
func (s *shared) adminTimeout() time.Duration { return max(s.Timeout, 250*time.Millisecond) }

// lateAfter is how long Redis may take over a reply to a call. It is a little under the
// timeout, since a call is written a little after its time starts.
func (s *shared) lateAfter() time.Duration { return s.Timeout * 9 / 10 }

// credentials are the proxy's own. They are never lent to a Redis client.
func (s *shared) credentials() engine.Credentials {
	password := *s.password.Load()
	if s.User == "" && password == "" {
		return engine.Credentials{}
	}
	return engine.Credentials{Given: true, User: cmp.Or(s.User, engine.DefaultUser), Password: password}
}

// ownIdentity reads any password file again, since a token there may have been renewed.
func (s *shared) ownIdentity() engine.Identity {
	if s.PasswordFile != "" {
		if password, err := secret.ReadFile(s.PasswordFile); err == nil {
			s.password.Store(&password)
		} else {
			s.warnPassword.Do(func() {
				s.Log.Warn("cannot read --upstream-password-file, so its last password stays in use", "cause", err)
			})
		}
	}
	return engine.Identity{Credentials: s.credentials()}
}

// Identity is for the doors whose callers have none of their own. It reads a
// password file at most once a second.
func (s *shared) Identity() engine.Identity {
	if s.PasswordFile != "" && s.nextPassword.claim(time.Now(), time.Second) {
		s.ownIdentity()
	}
	id := engine.Identity{Credentials: s.credentials()}
	id.Own = true
	return id
}

// RefusesIdentity reports whether Redis turned Identity away when it was last asked.
func (s *shared) RefusesIdentity() bool { return s.ownRefused.Load() }

// Clustered reports whether Redis has shown itself to be a cluster.
func (s *shared) Clustered() bool { return s.clustered.Load() }

// group is the same for keys that can be in one script call.
func (s *shared) group(key string) uint64 {
	if s.slotted.Load() {
		return uint64(slot.Of(key))
	}
	return 0
}

// NoteSlots learns from an error that scripts must keep to one slot. Some
// providers' clusters show that, and nothing else, behind a single address.
func (s *shared) NoteSlots(err error) {
	if rediserr.HasCode(err, "CROSSSLOT") && !s.slotted.Swap(true) {
		s.Log.Info("Redis keeps each script to one slot, so calls are batched by slot")
	}
}

// Observe takes in what a script's reply showed.
func (s *shared) Observe(out batch.Outcome) {
	if out.CallerClock {
		s.warnClock.Do(func() {
			s.Log.Warn("Redis forbids TIME in scripts, so this proxy's clock stands in: allow +time, or keep the proxies' clocks in step")
		})
	}
}

// signal wakes the goroutine that waits on c, which has room for one, and does not block.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
