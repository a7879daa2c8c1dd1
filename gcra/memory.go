package gcra

import (
	"context"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// ErrFull is how a memory store at its cap refuses a new key.
var ErrFull = keyspace.ErrFull

// NewMemory returns a store in this process's memory, for up to 16 million keys.
func NewMemory() Store { return NewMemorySize(keyspace.DefaultMaxKeys) }

// NewMemorySize returns a memory store for up to maxKeys keys, of up to 1 MiB each. A long
// key, or large state such as a log, counts as one more for every 256 bytes. At the cap
// it refuses new keys with ErrFull: it never forgets a debt to make room.
//
// The store drops expired keys by itself and needs no closing. It never
// blocks, and so ignores contexts.
func NewMemorySize(maxKeys int) Store {
	return &ownStore{memoryStore{keyspace.New(max(maxKeys, 0)), new(override.Table)}}
}

type memoryStore struct {
	space     *keyspace.Space
	overrides *override.Table
}

func (m memoryStore) DecideCall(_ context.Context, c *engine.Call) { memory.Decide(m.space, c) }

func (m memoryStore) Traits() gocall.Traits { return gocall.Traits{Overrides: m.overrides} }

// A shortcut charges one limit in a memory store without making a call, which would
// take longer than the decision. It is there only for speed: see BenchmarkShortcut.
type shortcut struct {
	space *keyspace.Space // nil where there is no shortcut
	limit algorithm.Limit
}

func shortcutTo(store gocall.Decider, limit *Limit) shortcut {
	if m, ok := store.(memoryStore); ok && limit.valid {
		return shortcut{m.space, limit.general()}
	}
	return shortcut{}
}

// charge reports false if it has done nothing, and the call must be made after all.
func (s *shortcut) charge(prefix, key string, cost int64, res *Result) bool {
	if s.space == nil || cost < 0 {
		return false
	}
	if prefix != "" {
		key = prefix + key // a short one needs no allocation, since it goes no further
	}
	if s.limit.Algorithm == cell.Algorithm {
		charge := cell.Charge{Limit: cell.LimitOf(&s.limit), Cost: cost}
		return memory.Throttle(s.space, key, &charge, (*cell.Result)(res)) == nil
	}
	var v algorithm.Verdict
	if !memory.Count(s.space, key, &s.limit, cost, &v) {
		return false
	}
	*res = Result(cell.ResultOf(&v, s.limit.Capacity))
	return true
}
