// Package keyspace is a concurrent map from a key to a limiter's state, which expires.
package keyspace

import (
	"errors"
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// Shards are small so that sweeping or growing one is a short pause.
	keysPerShard = 16 << 10
	minShardBits = 6
	maxShardBits = 14

	// Count looks for expired keys in a Space up to this weight, once in recountPause.
	recountWeight = 4096
	recountPause  = time.Millisecond
)

// A Space is safe for concurrent use. It drops expired keys by itself, and
// needs no closing.
type Space struct {
	shards  []shard
	seed    maphash.Seed
	started time.Time
	epoch   int64
	budget  *Budget
	stepped bool // the time is epoch: see Stepped

	weight    atomic.Int64 // its part of the budget
	keys      atomic.Int64 // records that are not marked as deleted
	recounted atomic.Int64 // when
	cursor    atomic.Uint32
	sweeping  atomic.Bool
}

// New returns a Space with a Budget of its own.
func New(maxKeys int) *Space { return NewBudget(maxKeys, 0).NewSpace() }

// NewSpace returns an empty Space that counts against b.
func (b *Budget) NewSpace() *Space {
	shardBits := min(max(bits.Len(uint(b.max/keysPerShard)), minShardBits), maxShardBits)
	now := time.Now()
	s := &Space{shards: make([]shard, 1<<shardBits), seed: maphash.MakeSeed(), started: now, epoch: now.UnixNano(), budget: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spaces = append(b.spaces, s)
	return s
}

// Now is Unix nanoseconds on a clock that setting the system's time does not move.
func (s *Space) Now() int64 {
	if s.stepped {
		return s.epoch
	}
	return s.epoch + int64(time.Since(s.started))
}

func (s *Space) shardOf(hash uint64) int { return int(hash & uint64(len(s.shards)-1)) }

// Update calls change with distinct keys locked together, an Entry for each.
// When change returns ErrFull it may be called again.
func (s *Space) Update(keys []string, change func([]Entry) error) error {
	for try := 0; ; try++ {
		err := s.update(keys, change)
		if !errors.Is(err, ErrFull) || !s.Reclaim(try) {
			return err
		}
	}
}

func (s *Space) update(keys []string, change func([]Entry) error) error {
	entries := make([]Entry, len(keys))
	order := make([]int, 0, 16)
	for i, key := range keys {
		entries[i].locate(s, key)
		order = append(order, s.shardOf(entries[i].hash))
	}
	slices.Sort(order)
	order = slices.Compact(order)
	for _, i := range order {
		s.shards[i].mu.Lock()
	}
	defer func() {
		for _, i := range order {
			s.shards[i].mu.Unlock()
		}
	}()
	now := s.Now()
	for i := range entries {
		e := &entries[i]
		e.Now, e.record = now, e.shard.find(e.hash, e.key)
	}
	return change(entries)
}

// Count returns the number of keys, at a cost that does not grow with it. As in
// Redis, a large Space counts an expired key until a sweep has reached it.
func (s *Space) Count() int64 {
	now := s.Now()
	if s.keys.Load() > 0 && s.weight.Load() <= recountWeight && now-s.recounted.Load() >= int64(recountPause) {
		s.recounted.Store(now)
		for i := range s.shards {
			s.sweep(i, math.MaxInt)
		}
	}
	return s.keys.Load()
}

// Flush removes every key, without visiting any.
func (s *Space) Flush() {
	for i := 0; i < len(s.shards) && s.weight.Load() > 0; i++ {
		sh := &s.shards[i]
		sh.mu.Lock()
		if sh.records > 0 {
			s.keys.Add(int64(sh.deleted - sh.records))
			s.shrink(sh.weight)
			sh.table = table{}
		}
		sh.mu.Unlock()
	}
}
