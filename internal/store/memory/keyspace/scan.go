package keyspace

import (
	"unsafe"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// Scan reads the live keys while calls go on, each as it stood at some moment of
// the scan. A key that lives throughout comes exactly once, and no key comes twice.
//
// It copies the records of one shard at a time. Objects change in place and are not copied,
// so read is given the value while its key is locked. Work that is slow belongs in done,
// which follows with no lock, and ends the scan by an error. Its key is a view.
func (s *Space) Scan(read func(Value), done func(key string) error) error {
	var records []byte
	for i := range s.shards {
		records = s.shards[i].copyRecords(records)
		now := s.Now()
		for rest := records; len(rest) > 0; rest = rest[record(rest).size():] {
			r := record(rest)
			key := unsafe.String(unsafe.SliceData(r.key()), len(r.key()))
			switch {
			case r.expires() <= now:
				continue
			case !r.isObject():
				read(Value{State: algorithm.State{Arrival: r.number()}, Expires: r.expires()})
			case !s.readLocked(key, read):
				continue
			}
			if err := done(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// readLocked looks the key up again, and reads what it holds now, if anything.
func (s *Space) readLocked(key string, read func(Value)) (found bool) {
	var e Entry
	e.Open(s, key)
	defer e.Close()
	value, found := e.Get()
	if found {
		read(value)
	}
	return found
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
