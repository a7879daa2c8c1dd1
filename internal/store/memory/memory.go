// Package memory keeps limiter state in this process.
package memory

import (
	"strconv"
	"sync"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// Databases is how many a Store has, as in Redis.
const Databases = 16

// A Store is the embedded store: an engine.Store whose keys can also be read and deleted.
type Store struct {
	*databases
	// exclusive marks the view that Atomically gives, which has the turn already.
	exclusive bool
}

type databases struct {
	// Overrides are apart from the keys, and do not count against the cap on those.
	Overrides override.Table

	budget *keyspace.Budget
	spaces [Databases]func() *keyspace.Space
	// turn is shared by single operations, and a transaction's alone.
	turn sync.RWMutex
}

// New returns a Store whose databases together hold up to maxKeys keys.
func New(maxKeys int) *Store {
	all := &databases{budget: keyspace.NewBudget(maxKeys, 0)}
	for db := range all.spaces {
		all.spaces[db] = sync.OnceValue(all.budget.NewSpace)
	}
	return &Store{databases: all}
}

// Atomically runs a transaction on a view of the store, while nothing else uses it.
func (s *Store) Atomically(transaction func(view *Store)) {
	s.turn.Lock()
	defer s.turn.Unlock()
	transaction(&Store{databases: s.databases, exclusive: true})
}

// Use gives a database's keys to one operation, between transactions.
func (s *Store) Use(db int, operation func(*keyspace.Space)) {
	if !s.exclusive {
		s.turn.RLock()
		defer s.turn.RUnlock()
	}
	operation(s.spaces[db]())
}

// Space returns a database's keys with no regard for transactions. It is for work
// that takes too long to keep one waiting, since every call would wait behind that.
func (s *Store) Space(db int) *keyspace.Space { return s.spaces[db]() }

// ScanKeys is for engine.Keeper. It returns keys whatever the pattern, and a cursor is the number of a shard.
func (s *Store) ScanKeys(caller engine.Identity, _, cursor string) (next string, keys []string, err error) {
	const pageSize = 1000
	shard, err := strconv.Atoi(cursor)
	if err != nil || shard < 0 {
		return "", nil, override.ErrCursor
	}
	shard, keys = s.Space(caller.DB).Keys(shard, pageSize)
	return strconv.Itoa(shard), keys, nil
}

// Decide implements engine.Store.
func (s *Store) Decide(r *engine.Request) {
	s.Use(r.Identity.DB, func(space *keyspace.Space) {
		if len(r.Calls) > 1 {
			prefetch(space, r.Calls)
		}
		for _, c := range r.Calls {
			c.Source = engine.Memory
			Decide(space, c)
		}
	})
}

func prefetch(space *keyspace.Space, calls []*engine.Call) {
	keys := make([]string, 0, keyspace.PrefetchKeys)
	for _, c := range calls[:min(len(calls), keyspace.PrefetchKeys)] {
		keys = append(keys, c.Key())
	}
	space.Prefetch(keys)
}

// Held is the weight that counts against the cap.
func (s *Store) Held() int64 { return s.budget.Held() }
