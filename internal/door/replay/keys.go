package replay

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	// maxKeys is how many keys a statistic remembers. A log can have any number.
	maxKeys = 100_000
	// maxNameBytes is how much of a key is remembered.
	maxNameBytes = 300
	// topKeys is how many keys a report names in each list.
	topKeys = 10
)

// hashOf has no seed, so that two runs take the same sample.
func hashOf(key string) uint64 { return xxhash.Sum64String(key) }

// A keySample counts distinct keys, and has the peak use of each. It holds all of them
// up to maxKeys. Whenever it is full it keeps half, chosen by hash, so a key that it
// holds has been in it since the key's first request.
type keySample struct {
	peaks    map[uint64]int64 // by hash
	halvings int
}

func (s *keySample) covers(hash uint64) bool { return bits.LeadingZeros64(hash) >= s.halvings }

func (s *keySample) add(hash uint64, use int64) {
	if !s.covers(hash) {
		return
	}
	if s.peaks == nil {
		s.peaks = map[uint64]int64{}
	}
	if peak, known := s.peaks[hash]; known && peak >= use {
		return
	}
	s.peaks[hash] = use
	for len(s.peaks) > maxKeys {
		s.halvings++
		maps.DeleteFunc(s.peaks, func(hash uint64, _ int64) bool { return !s.covers(hash) })
	}
}

// weight is how many keys each one in the sample stands for.
func (s *keySample) weight() int64 { return 1 << s.halvings }

func (s *keySample) count() int64 { return int64(len(s.peaks)) * s.weight() }

func (s *keySample) estimated() bool { return s.halvings > 0 }

// A keyTally counts requests by key, to find the keys with the most. It is exact up to
// maxKeys. Whenever it is full it forgets the half with the lowest counts.
type keyTally struct {
	requests int64
	distinct keySample
	counts   map[uint64]*KeyCount // by hash
	// shortfall is the most that any one key can have lost by being forgotten.
	shortfall int64
}

func (t *keyTally) add(key string) {
	hash := hashOf(key)
	t.requests++
	if known := t.counts[hash]; known != nil {
		known.Requests++
		return
	}
	t.distinct.add(hash, 0)
	if t.counts == nil {
		t.counts = map[uint64]*KeyCount{}
	}
	if len(t.counts) == maxKeys {
		t.forgetLowest()
	}
	if len(key) > maxNameBytes {
		key = key[:maxNameBytes] + "..."
	}
	t.counts[hash] = &KeyCount{Key: key, Requests: 1}
}

func (t *keyTally) forgetLowest() {
	counts := make([]int64, 0, len(t.counts))
	for _, known := range t.counts {
		counts = append(counts, known.Requests)
	}
	slices.Sort(counts)
	median := counts[len(counts)/2]
	maps.DeleteFunc(t.counts, func(_ uint64, known *KeyCount) bool { return known.Requests <= median })
	t.shortfall += median
}

func (t *keyTally) top() []KeyCount {
	all := slices.SortedFunc(maps.Values(t.counts), func(a, b *KeyCount) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), strings.Compare(a.Key, b.Key))
	})
	top := []KeyCount{}
	for _, known := range all[:min(len(all), topKeys)] {
		top = append(top, KeyCount{Key: known.Key, Descriptor: describe(known.Key), Requests: known.Requests})
	}
	return top
}
