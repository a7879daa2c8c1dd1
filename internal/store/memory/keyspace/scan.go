package keyspace

import (
	"hash/maphash"
	"iter"
	"unsafe"
)

// An Item is a key that Scan has reached.
type Item struct {
	// Key is a view, which lasts until the next item.
	Key string
	Value

	locked *shard // nil unless the value is an object
}

// Unlocked runs work that is slow, with the key open to calls.
func (it *Item) Unlocked(work func()) {
	if it.locked != nil {
		it.locked.mu.Unlock()
		defer it.locked.mu.Lock()
	}
	work()
}

// Scan yields the live keys while calls go on, each as it stood at some moment of
// the scan. A key that lives throughout comes exactly once, and no key comes twice.
//
// It copies the records of one shard at a time. Objects change in place and are
// not copied, so such a key is locked while the loop's body has it.
func (s *Space) Scan() iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		var records []byte
		var item Item
		for i := range s.shards {
			sh := &s.shards[i]
			records = sh.copyRecords(records)
			now := s.Now()
			for rest := records; len(rest) > 0; rest = rest[record(rest).size():] {
				r := record(rest)
				if r.expires() <= now {
					continue
				}
				item = Item{Key: unsafe.String(unsafe.SliceData(r.key()), len(r.key()))}
				if r.isObject() {
					if !s.yieldLocked(sh, now, &item, yield) {
						return
					}
					continue
				}
				item.Arrival, item.Expires = r.number(), r.expires()
				if !yield(&item) {
					return
				}
			}
		}
	}
}

// yieldLocked looks the item's key up again, and yields what it holds now, if anything.
func (s *Space) yieldLocked(sh *shard, now int64, item *Item, yield func(*Item) bool) bool {
	hash := maphash.String(s.seed, item.Key)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	entry := Entry{Now: now, shard: sh, record: sh.find(hash, item.Key)}
	value, found := entry.Get()
	item.Value, item.locked = value, sh
	return !found || yield(item)
}

// copyRecords copies them into a buffer, or into a larger one. It allocates only
// while the shard is unlocked, since the garbage collector may make that slow.
func (s *shard) copyRecords(buffer []byte) []byte {
	for {
		s.mu.Lock()
		size := 0
		for _, page := range s.pages {
			size += len(page)
		}
		if size <= cap(buffer) {
			break
		}
		s.mu.Unlock()
		buffer = make([]byte, size+size/4)
	}
	defer s.mu.Unlock()
	buffer = buffer[:0]
	for _, page := range s.pages {
		buffer = append(buffer, page...)
	}
	return buffer
}

// Restore stores a key that an earlier process held, even past the cap: no live key is ever evicted.
func (s *Space) Restore(key string, v Value) error {
	var e Entry
	e.Open(s, key)
	defer e.Close()
	growth, err := e.growth(&v)
	if err != nil {
		return err
	}
	s.shrink(-growth)
	e.set(&v)
	return nil
}
