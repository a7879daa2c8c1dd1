package top

import "strings"

const (
	// capacity is how many keys a summary tracks at once.
	capacity = 4096
	// MaxKeyBytes is how much of a key is kept. A longer one is shown with "..." after that.
	MaxKeyBytes = 256

	indexSize = 4 * capacity // a power of two, and sparse so that most probes end at once
)

// A summary finds the frequent keys of a stream in fixed memory, by the method of
// Misra and Gries. Each denial adds one to its key's weight. When a new key finds
// no room, it and all the others lose one, and those left with none are dropped.
//
// Each such round takes away capacity + 1 of the n denials added, and costs a key at
// most one. So a count is never too high, and at most n / (capacity + 1) too low.
type summary struct {
	counters []counter
	// text has the counters' keys, in the same order.
	text []byte
	// index is a hash table with linear probing. It holds a position in counters
	// plus one, or 0. A Go map would cost several times as much to fill and empty.
	index [indexSize]uint16
}

// A counter knows its key by a 64-bit hash, whose seed is random.
type counter struct {
	hash  uint64 // of the scope and the key
	scope scope
	// count is the denials since the key last came in. Unlike weight, it never falls.
	count, weight uint32
	start         uint32 // in text
	length        uint16
	cut           bool
}

func newSummary() *summary {
	return &summary{counters: make([]counter, 0, capacity), text: make([]byte, 0, capacity*MaxKeyBytes)}
}

func (s *summary) add(owner scope, hash uint64, key string) {
	slot := s.slotFor(hash)
	if *slot != 0 {
		c := &s.counters[*slot-1]
		c.count++
		c.weight++
		return
	}
	if len(s.counters) == capacity {
		s.makeRoom()
		return
	}
	length := min(len(key), MaxKeyBytes)
	s.counters = s.counters[:len(s.counters)+1]
	c := &s.counters[len(s.counters)-1]
	c.hash, c.scope, c.count, c.weight = hash, owner, 1, 1
	c.start, c.length, c.cut = uint32(len(s.text)), uint16(length), length < len(key)
	s.text = append(s.text, key[:length]...)
	*slot = uint16(len(s.counters))
}

// slotFor returns the place in the index that has the hash, or else the empty one that it would take.
func (s *summary) slotFor(hash uint64) *uint16 {
	for at := hash; ; at++ {
		slot := &s.index[at%indexSize]
		if *slot == 0 || s.counters[*slot-1].hash == hash {
			return slot
		}
	}
}

// makeRoom takes one from every weight, and moves up the keys that still have some.
func (s *summary) makeRoom() {
	counters, text := s.counters, s.text
	s.clear()
	for i := range counters {
		if counters[i].weight == 1 {
			continue
		}
		c := counters[i]
		key := text[c.start:][:c.length]
		c.weight, c.start = c.weight-1, uint32(len(s.text))
		s.counters, s.text = append(s.counters, c), append(s.text, key...)
		*s.slotFor(c.hash) = uint16(len(s.counters))
	}
}

func (s *summary) clear() {
	s.counters, s.text = s.counters[:0], s.text[:0]
	clear(s.index[:])
}

func (s *summary) key(c *counter) string {
	var key strings.Builder
	key.Write(s.text[c.start:][:c.length])
	if c.cut {
		key.WriteString("...")
	}
	return key.String()
}
