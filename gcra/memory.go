package gcra

import (
	"context"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// ErrFull is how a memory store at its cap refuses a new key.
var ErrFull = keyspace.ErrFull

// NewMemory returns a store in this process's memory, for up to 16 million keys.
func NewMemory() Store { return NewMemorySize(keyspace.DefaultMaxKeys) }

// NewMemorySize returns a memory store for up to maxKeys keys, where a long key
// counts as one more for every 256 bytes. At the cap it refuses new keys with
// ErrFull: it never forgets a debt to make room.
//
// The store drops expired keys by itself and needs no closing. It never
// blocks, and so ignores contexts.
func NewMemorySize(maxKeys int) Store { return &memoryStore{keyspace.New(max(maxKeys, 0))} }

type memoryStore struct{ space *keyspace.Space }

func (m *memoryStore) DecideCall(_ context.Context, c *engine.Call) { memory.Decide(m.space, c) }

func (*memoryStore) Traits() gocall.Traits { return gocall.Traits{} }

func (m *memoryStore) Take(_ context.Context, req Request) (res Result, err error) {
	if err := req.Validate(); err != nil {
		return Result{}, err
	}
	if len(req.And) == 0 {
		charge := cell.Charge{Limit: req.Limit.cell, Cost: req.Cost, MaxWait: int64(req.MaxWait), Extra: req.Extra}
		err = memory.Throttle(m.space, req.Key, &charge, (*cell.Result)(&res))
		return res, err
	}
	c := engine.Call{Charges: make([]engine.Charge, 0, 1+len(req.And))}
	c.Add(req.Key, req.Limit.cell.General(), req.Cost)
	for _, b := range req.And {
		c.Add(b.Key, b.Limit.cell.General(), req.Cost)
	}
	memory.Decide(m.space, &c)
	if c.Err != nil {
		return Result{}, c.Err
	}
	return Result(c.Result()), nil
}
