package proxy

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/redis/follow"
)

// keepOverrides puts the rules under the embedded store's overrides and bans.
func (s *Server) keepOverrides(store *memory.Store) {
	s.engine.Overrides = func(engine.Credentials) override.Store { return &store.Overrides }
	s.engine.ScanKeys = store.ScanKeys
	s.useOverrides(&store.Overrides)
}

// followOverrides puts the rules under a copy of Redis's, which loadOverrides fills.
func (s *Server) followOverrides() {
	key := override.HashKey
	if s.envoy != nil {
		key = s.envoy.Rules.KeyPrefix + key
	}
	s.follower = follow.New(s.upstream.RedisAs(s.upstream.Identity().Credentials), key, s.config.Log)
	s.engine.Overrides = func(caller engine.Credentials) override.Store { return s.follower.As(s.upstream.RedisAs(caller)) }
	s.engine.ScanKeys = s.upstream.ScanKeys
	s.useOverrides(&s.follower.Table)
}

// loadOverrides returns when the server has them, or has found Redis down.
func (s *Server) loadOverrides() {
	const longestSilence = 3 * time.Second
	if s.follower != nil {
		s.follower.Start(longestSilence)
	}
}

func (s *Server) useOverrides(table *override.Table) {
	s.rules.Use(table)
	s.engine.Decided = func(c *engine.Call) { s.rules.Set().BanDenied(c) }
	s.metrics.AddRules(func() metrics.RulesState {
		table.Sweep()
		set, counts := s.rules.Set(), table.Counts()
		state := metrics.RulesState{Digest: set.Digest(), Counts: map[string]override.Counts{}}
		for _, domain := range set.DomainNames() {
			state.Counts[domain] = counts[domain]
		}
		if s.follower != nil {
			state.Age, state.Forbidden = s.follower.Age(), s.follower.Forbidden()
		}
		return state
	})
}
