package keyspace

import (
	"hash/maphash"
	"math"
)

// minSweepWeight keeps a small Stepped space from being swept at every step.
const minSweepWeight = 16 << 10

// A Stepped is a Space whose clock stands still until its owner moves it, for
// replaying the past. It has no cap and no timer, and is for one goroutine.
type Stepped struct {
	*Space
	sweepAt int64 // the weight that calls for the next sweep
}

// NewStepped returns an empty space whose time is the Unix epoch.
func NewStepped() *Stepped {
	space := &Space{shards: make([]shard, 1<<minShardBits), seed: maphash.MakeSeed(), budget: NewBudget(math.MaxInt, 0), stepped: true}
	return &Stepped{Space: space, sweepAt: minSweepWeight}
}

// AdvanceTo moves the clock on to a time in Unix nanoseconds, and never back.
// Expired keys are dropped whenever the space has doubled, so each new key pays
// for a fixed share of a sweep.
func (s *Stepped) AdvanceTo(now int64) {
	s.epoch = max(s.epoch, now)
	if s.weight.Load() < s.sweepAt {
		return
	}
	for i := range s.shards {
		s.sweep(i, math.MaxInt)
	}
	s.sweepAt = max(minSweepWeight, 2*s.weight.Load())
}
