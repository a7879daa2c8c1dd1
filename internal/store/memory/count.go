package memory

import (
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// Count is the short way for one plain charge to a key that holds a window of the
// limit's algorithm. It allocates nothing. For any other key or limit, it does
// nothing and returns false.
func Count(space *keyspace.Space, key string, l *algorithm.Limit, cost int64, v *algorithm.Verdict) bool {
	if l.Algorithm.Count == nil || cost < 1 || cost > l.Capacity {
		return false
	}
	var e keyspace.Entry
	e.Open(space, key)
	defer e.Close()
	held, _ := e.Get()
	holder, ok := held.Object.(algorithm.WindowHolder)
	if !ok || holder.Algorithm() != l.Algorithm {
		return false
	}
	window := holder.Window()
	verdict, next, life := l.Algorithm.Count(*window, *l, algorithm.Request{Cost: cost, Now: e.Now / algorithm.Millisecond, UnixNano: e.Now})
	*v = verdict
	v.Remaining = max(0, v.Remaining)
	if life > 0 {
		*window = next
		if expires := expiry(e.Now, life, false); expires != held.Expires {
			held.Expires = expires
			_ = e.Put(held) // only a key that grows can be refused
		}
	}
	return true
}
