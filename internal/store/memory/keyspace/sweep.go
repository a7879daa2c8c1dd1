package keyspace

import (
	"math"
	"time"
	"weak"
)

const (
	sweepBudget = 16 << 10 // records visited in one go, which bounds the pause
	sweepPause  = 5 * time.Millisecond
	sweepPeriod = time.Second
	// A routine sweep copies a shard only when one record in four has expired.
	routineWorth = 4
	reclaimTries = 3
)

// Reclaim drops expired keys after ErrFull, with no key locked, and reports
// whether another try is worthwhile. Its work is bounded, so that refusals
// stay quick.
func (s *Space) Reclaim(try int) bool {
	if try >= reclaimTries {
		return false
	}
	var freed int64
	for _, sharer := range s.budget.all() {
		freed += sharer.reclaim()
	}
	return freed > 0 || s.budget.Held() < s.budget.max
}

func (s *Space) reclaim() (freed int64) {
	if s.weight.Load() == 0 {
		return 0
	}
	// Each caller walks by itself. If they shared out the shards, one could give
	// up while another had yet to sweep the shard with the room.
	at := s.cursor.Load()
	for n, visited := 0, 0; n < len(s.shards) && visited < sweepBudget; n++ {
		at++
		f, v := s.sweep(s.shardOf(uint64(at)), math.MaxInt)
		freed, visited = freed+f, visited+v
	}
	s.cursor.Store(at)
	return freed
}

// sweep deletes a shard's expired keys, and compacts it if at least one record
// in every `worth` is deleted.
func (s *Space) sweep(index, worth int) (freed int64, visited int) {
	sh := &s.shards[index]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.records == 0 {
		return 0, 0
	}
	records, keys, weight := sh.records, sh.records-sh.deleted, sh.weight
	visited = records / 16 // a look is cheap, but a large Space need not look at every shard
	if now := s.Now(); sh.earliest <= now {
		sh.expire(now)
		visited = records
	}
	if sh.deleted > 0 && sh.deleted >= records/worth {
		sh.compact(s.seed)
		visited = records
	}
	s.keys.Add(int64(sh.records - sh.deleted - keys))
	s.shrink(weight - sh.weight)
	return weight - sh.weight, visited
}

func (s *Space) startSweeping() {
	if s.stepped {
		return
	}
	if !s.sweeping.Load() && s.sweeping.CompareAndSwap(false, true) {
		sweepAfter(weak.Make(s), sweepPeriod, 0)
	}
}

// sweepAfter runs on a timer for as long as the Space has keys and is reachable.
func sweepAfter(space weak.Pointer[Space], pause time.Duration, next int) {
	time.AfterFunc(pause, func() {
		s := space.Value()
		if s == nil {
			return
		}
		for visited := 0; next < len(s.shards); next++ {
			if visited >= sweepBudget {
				sweepAfter(space, sweepPause, next)
				return
			}
			_, v := s.sweep(next, routineWorth)
			visited += v
		}
		s.sweeping.Store(false)
		if s.weight.Load() > 0 {
			s.startSweeping()
		}
	})
}
