// Package upstream is the proxy's view of Redis: which servers there are, how
// they are doing, and the lanes that carry limiter calls to them.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/secret"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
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
	// MaxLanes is the most lanes to all nodes together.
	MaxLanes int
	// BatchByNode lets one script call serve a node's keys across slots.
	BatchByNode bool
	// Changed is told the addresses of a cluster's nodes, sorted, when they change.
	Changed func(addrs []string)
}

// An Upstream is one server, a Sentinel's master, or a cluster.
type Upstream struct {
	Record *Record

	address  address
	seeds    []string
	timeout  time.Duration
	log      *slog.Logger
	metrics  *metrics.Metrics
	changed  func([]string)
	maxLanes int64

	passwordFile string
	lastPassword atomic.Pointer[string]
	passwordRead atomic.Int64 // in which second, for Identity
	ownRefused   atomic.Bool
	knowledge    *knowledge
	shortcuts    batch.Shortcuts
	batchByNode  bool

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	wake   chan struct{} // asks for a new look at the topology
	lanes  atomic.Int64

	// main is the server, the master, or the cluster's node that --upstream names.
	main         atomic.Pointer[Node]
	clustered    atomic.Bool
	slotted      atomic.Bool // a script call must keep to one slot, as in any cluster
	prefersNames atomic.Bool // the cluster wants its nodes dialled by host name
	owners       [slot.Count]atomic.Pointer[Node]

	mu      sync.RWMutex
	nodes   map[string]*Node // by address, and by host name and port
	members []*Node          // of a cluster, masters first

	warnedClock, warnedPassword, warnedRefused, warnedTopology atomic.Bool
}

// New checks the configuration, and connects to nothing.
func New(config Config) (*Upstream, error) {
	a, err := parseAddress(config.URL, config.TLS)
	if err != nil {
		return nil, err
	}
	u := &Upstream{
		Record: newRecord(!a.own.Given && config.PasswordFile == ""), passwordFile: config.PasswordFile, knowledge: newKnowledge(),
		address: a, timeout: config.Timeout, log: config.Log, metrics: config.Metrics,
		changed: config.Changed, maxLanes: int64(config.MaxLanes), wake: make(chan struct{}, 1), nodes: map[string]*Node{},
	}
	u.batchByNode, u.seeds = config.BatchByNode, config.Seeds
	u.shortcuts.Refused = func(reply error) {
		u.log.Warn("Redis refuses scripts that cross slots, so calls are batched by slot: remove --cluster-batch node", "code", rediserr.Code(reply))
	}
	if config.PasswordFile != "" {
		if a.own.Password != "" {
			return nil, errors.New("both --upstream and --upstream-password-file have a password: keep one")
		}
		password, err := secret.ReadFile(config.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("--upstream-password-file: %w", err)
		}
		u.lastPassword.Store(&password)
	}
	if a.tls != nil && a.tls.InsecureSkipVerify {
		u.log.Warn("Redis's certificate is not checked, so anyone on the way to it can read and change the traffic: give --upstream-ca instead")
	}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	return u, nil
}

// Start takes a first look at Redis, and keeps looking until Close. It does
// not need Redis to be there.
func (u *Upstream) Start() {
	var look func() time.Duration
	if u.address.sentinel != nil {
		s := newSentinels(u)
		u.spawn(func() { <-u.ctx.Done(); s.close() })
		look = s.look
	} else {
		u.main.Store(u.Node(u.address.addr))
		look = (&survey{up: u}).look
	}
	looked := make(chan struct{})
	u.spawn(func() {
		pause := look()
		close(looked)
		for {
			select {
			case <-u.ctx.Done():
				return
			case <-u.wake:
				time.Sleep(redialPause) // many redirects make one look
			case <-time.After(pause):
			}
			pause = look()
		}
	})
	select {
	case <-looked:
	case <-time.After(time.Second):
	}
}

func (u *Upstream) spawn(task func()) {
	if u.ctx.Err() == nil {
		u.tasks.Go(task)
	}
}

// spawnSafely is spawn for a goroutine that Close does not wait for.
func (u *Upstream) spawnSafely(task func()) {
	u.mu.Lock() // so that Close waits for the task, or it does not start
	defer u.mu.Unlock()
	u.spawn(task)
}

// Close ends every connection and goroutine.
func (u *Upstream) Close() {
	u.mu.Lock()
	u.cancel()
	for _, n := range u.nodes {
		n.closeAll()
	}
	u.mu.Unlock()
	u.tasks.Wait()
}

// housekeepingTimeout is how long housekeeping waits. A tight --timeout is for decisions.
func (u *Upstream) housekeepingTimeout() time.Duration { return max(u.timeout, 250*time.Millisecond) }

// String describes the upstream, without its credentials.
func (u *Upstream) String() string {
	if u.Clustered() {
		return "Redis Cluster at " + u.address.String()
	}
	return "Redis at " + u.address.String()
}

// Secure reports whether connections to Redis use TLS.
func (u *Upstream) Secure() bool { return u.address.tls != nil }

// MasterName is the Sentinel's name for the master, or empty.
func (u *Upstream) MasterName() string {
	if u.address.sentinel == nil {
		return ""
	}
	return u.address.sentinel.MasterName
}

// Clustered reports whether Redis has shown itself to be a cluster.
func (u *Upstream) Clustered() bool { return u.clustered.Load() }

// Default is the node for clients that asked for none, or nil while no sentinel
// has named a master. In a cluster it is a reachable one, if any is.
func (u *Upstream) Default() *Node {
	main := u.main.Load()
	if main == nil || main.Reachable() || !u.Clustered() {
		return main
	}
	u.mu.RLock()
	defer u.mu.RUnlock()
	for _, n := range u.members {
		if n.Reachable() {
			return n
		}
	}
	return main
}

// Owner is the node to which a call for key goes first.
func (u *Upstream) Owner(key string) *Node {
	if u.Clustered() {
		if n := u.owners[slot.Of(key)].Load(); n != nil {
			return n
		}
	}
	return u.Default()
}

// Find returns the node at an address that Redis gave, or nil.
func (u *Upstream) Find(addr string) *Node {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.nodes[addr]
}

// Node is Find, but starts using an address that is new.
func (u *Upstream) Node(addr string) *Node {
	if n := u.Find(addr); n != nil {
		return n
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.nodes[addr] == nil {
		u.nodes[addr] = u.newNode(addr)
	}
	return u.nodes[addr]
}

// Serving reports whether Redis, or any node of a cluster, can take limiter calls.
func (u *Upstream) Serving() bool {
	return u.anyNode(func(n *Node) bool { return n.breaker.health() == serving })
}

// Accepting reports whether Redis, or any node of a cluster, takes new connections as well as calls.
func (u *Upstream) Accepting() bool {
	return u.anyNode(func(n *Node) bool { return n.breaker.health() == serving && n.breaker.lastConnectErr() == nil })
}

func (u *Upstream) anyNode(is func(*Node) bool) bool {
	main := u.main.Load()
	u.mu.RLock()
	defer u.mu.RUnlock()
	return main != nil && is(main) || slices.ContainsFunc(u.members, is)
}

// Observe takes in what a script's reply showed.
func (u *Upstream) Observe(out batch.Outcome) {
	if out.CallerClock {
		u.warnOnce(&u.warnedClock, "Redis forbids TIME in scripts, so this proxy's clock stands in: allow +time, or keep the proxies' clocks in step")
	}
}

func (u *Upstream) warnOnce(warned *atomic.Bool, message string, attrs ...any) {
	if !warned.Load() && !warned.Swap(true) {
		u.log.Warn(message, attrs...)
	}
}

func (u *Upstream) countLanes(change int) int64 {
	u.metrics.Lanes.Add(float64(change))
	return u.lanes.Add(int64(change))
}
