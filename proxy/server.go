package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/embedded"
	"github.com/cellproxy/cellproxy/internal/door/gateway"
	"github.com/cellproxy/cellproxy/internal/door/httpproxy"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/door/ports"
	"github.com/cellproxy/cellproxy/internal/door/relay"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/engine/lease"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/snapshot"
	"github.com/cellproxy/cellproxy/internal/store/redis/follow"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A Server serves clients from Start until Shutdown.
type Server struct {
	config   Config
	policy   policy.Mode
	metrics  *metrics.Metrics
	rules    *rules.Live  // nil without rules
	listener net.Listener // nil only under StartEnvoy
	clients  *client.Server
	engine   chain.Chain // what every door calls
	ports    *ports.Ports
	upstream *upstream.Upstream // nil for the embedded store
	follower *follow.Follower   // nil without both rules and an upstream
	saver    *snapshot.Saver    // nil without a snapshot

	grpcListener, httpListener net.Listener
	trustedProxies             []netip.Prefix
	gateways                   *gateway.Server // nil without either
	envoy                      *envoyMode      // nil unless StartEnvoy made the server
	httpProxy                  httpProxy

	ctx   context.Context // ends when Shutdown begins
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Start loads any snapshot, listens, and serves in the background. Redis need not be up.
func Start(config Config) (*Server, error) {
	config.Listen = cmp.Or(config.Listen, "127.0.0.1:6380")
	return start(&Server{config: config})
}

func start(s *Server) (*Server, error) {
	files := shareFiles(&s.config)
	err := s.prepare(files)
	if err == nil {
		err = s.listenAll()
	}
	if err != nil {
		if s.saver != nil {
			s.saver.Abandon()
		}
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.ports.Main = s.Addr()
	store := "embedded, in memory"
	if s.upstream != nil {
		s.upstream.Start()
		s.loadOverrides()
		store = s.upstream.String()
	}
	if s.saver != nil {
		s.saver.Start()
		store = "embedded, saved to " + s.config.Snapshot
	}
	if s.rules != nil {
		s.tasks.Go(func() { s.rules.Watch(s.ctx) })
	}
	if s.envoy != nil {
		s.envoy.serve(s)
	}
	if s.config.answersGateways() {
		s.startGateways(min(s.config.MaxClients, files.gateways))
	}
	if s.config.HTTPProxy != "" {
		s.startHTTPProxy(min(s.config.MaxClients, files.proxied))
	}
	if s.rules != nil {
		s.warnOfUnseenResponses()
	}
	if s.listener != nil {
		s.config.Log.Info("cellproxy is listening", "addr", s.Addr().String(), "store", store, "max_clients", s.clients.MaxClients)
		s.clients.Serve(s.listener, "")
	}
	return s, nil
}

func (s *Server) prepare(files shares) (err error) {
	c := &s.config
	if s.policy, err = c.complete(); err != nil {
		return err
	}
	if s.trustedProxies, err = clientip.ParseTrusted(cmp.Or(c.TrustedProxies, "127.0.0.0/8, ::1")); err != nil {
		return err
	}
	budget := &outbox.Budget{Each: maxBufferedEach, All: c.MaxBuffered}
	s.metrics = metrics.New(func() float64 { return float64(budget.Used()) })
	s.engine.Meter = meter.New(s.metrics, slices.Concat(command.Labels(), gateway.Doors, []string{httpproxy.Door}))
	if c.Rules != "" {
		if err := s.openRules(); err != nil {
			return err
		}
	}
	if err := s.prepareHTTPProxy(); err != nil {
		return err
	}
	s.clients = client.NewServer(client.Config{
		TLS: c.TLS, Unprotected: c.Unprotected, MaxClients: min(c.MaxClients, files.clients), MaxRefusals: files.refusals,
		Budget: budget, Log: c.Log, Metrics: s.metrics,
	})
	s.ports = &ports.Ports{Clients: s.clients}
	if c.Upstream == "" {
		return s.wireEmbedded()
	}
	return s.wireRelay(files.lanes)
}

func (s *Server) openRules() (err error) {
	c := &s.config
	if s.envoy != nil {
		s.rules, err = s.envoy.openRules(s)
	} else {
		s.rules, err = rules.Options{MergeDomains: c.MergeDomains, ForGateway: c.hasGateways()}.Open(c.Rules, c.Log, s.metrics.CountReload)
	}
	return err
}

func (s *Server) wireEmbedded() error {
	c := &s.config
	store := memory.New(c.MaxKeys)
	s.engine.Store = store
	if s.rules != nil {
		s.keepOverrides(store)
	}
	if c.hasGateways() {
		// Memory has no outages, but it can refuse one of a gateway's keys.
		s.engine.Policy, s.engine.Trusted = policy.New(policy.Error, 0), func(engine.Credentials) bool { return true }
	}
	door := &embedded.Door{
		Engine: &s.engine, Store: store, Rules: s.rules, Clients: s.clients,
		Password: c.Password, MaxKeys: c.MaxKeys, Started: time.Now(),
	}
	s.clients.NewBackend = door.NewBackend
	if c.Snapshot == "" {
		return nil
	}
	return s.openSnapshot(store)
}

func (s *Server) wireRelay(maxLanes int) (err error) {
	c := &s.config
	config := upstream.Config{
		URL: c.Upstream, TLS: c.UpstreamTLS, PasswordFile: c.UpstreamPasswordFile, Timeout: c.Timeout,
		Log: c.Log, Metrics: s.metrics, MaxLanes: maxLanes, BatchByNode: c.ClusterBatch == "node", Changed: s.updatePorts,
	}
	if s.envoy != nil {
		config.Seeds = s.envoy.Redis.Seeds
	}
	if s.upstream, err = upstream.New(config); err != nil {
		return err
	}
	s.engine.Store = engine.Separate(s.upstream)
	if s.rules != nil {
		s.followOverrides()
	}
	if c.SyncInterval > 0 {
		s.engine.Leases = lease.New(c.SyncInterval)
		s.engine.Store = s.engine.Leases.Wrap(s.engine.Store)
	}
	s.engine.Policy, s.engine.Trusted = policy.New(s.policy, c.MaxKeys), s.upstream.AuthCache.Allows
	door := &relay.Door{
		Engine: &s.engine, Upstream: s.upstream, Rules: s.rules, Scripts: appscript.NewMap(), Ports: s.ports,
		Timeout: c.Timeout, AnswersInOutage: s.answersInOutage, AnnounceHost: c.AnnounceHost,
	}
	s.clients.NewBackend = door.NewBackend
	return nil
}

// updatePorts gives each node of a cluster a port, for Redis's clients.
func (s *Server) updatePorts(nodes []string) {
	if s.listener != nil {
		s.ports.Update(nodes)
	}
}

// decides reports whether limiter calls get decisions.
func (s *Server) decides() bool {
	return s.upstream == nil || s.upstream.Serving() || s.answersInOutage()
}

// answersInOutage reports whether some calls are answered while Redis is away.
func (s *Server) answersInOutage() bool {
	return s.policy != policy.Error || s.rules.Set().AnswersInOutage()
}

// Addr is where the server listens for Redis's clients.
func (s *Server) Addr() net.Addr { return addrOf(s.listener) }

// ReloadRules reads the rules again now. If they have an error, that is logged
// and the old ones stay.
func (s *Server) ReloadRules() {
	if s.rules != nil {
		_ = s.rules.Reload() // it logs its error
	}
}

// Shutdown fails the health checks, stops accepting and reading, answers the calls
// in flight, and closes every connection. If ctx ends first, it closes them at once
// and returns ctx's error. Either way it then saves any snapshot, however long that
// takes, and returns an error if it cannot.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	if s.gateways != nil {
		s.gateways.Leave()
	}
	if s.config.hasGateways() {
		select {
		case <-time.After(s.config.DrainDelay):
		case <-ctx.Done():
		}
	}
	if s.listener != nil {
		_ = s.listener.Close() // fails only if it is closed already
	}
	s.ports.Close()
	var proxying sync.WaitGroup
	var proxyingErr error
	if door := s.httpProxy.server; door != nil {
		proxying.Go(func() { proxyingErr = door.Shutdown(ctx) })
	}
	closeUpstream := func() {
		proxying.Wait() // even the requests that are cut off have costs to settle
		if s.follower != nil {
			s.follower.Stop()
		}
		if s.upstream != nil {
			s.upstream.Close()
		}
	}
	var draining sync.WaitGroup
	var gatewaysErr error
	if s.gateways != nil {
		draining.Go(func() { gatewaysErr = s.gateways.Shutdown(ctx, closeUpstream) })
	}
	err := s.clients.Drain(ctx, closeUpstream)
	draining.Wait()
	closeUpstream()
	if s.envoy != nil {
		s.envoy.close()
	}
	s.tasks.Wait()
	err = cmp.Or(err, gatewaysErr, proxyingErr)
	if s.saver != nil {
		if saveErr := s.saver.Close(); saveErr != nil {
			return errors.Join(saveErr, err)
		}
	}
	return err
}
