// Package authcache remembers the credentials that Redis has accepted, so that
// their clients can be let in while it is away.
package authcache

import (
	"crypto/rand"
	"crypto/sha256"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// maxCredentials is how many accepted credentials are remembered for outages.
const maxCredentials = 10_000

type digest = [sha256.Size]byte

// A Cache holds, as salted hashes, the credentials that Redis has accepted
// and not refused since. When it is full, the user who has the most loses one,
// so that no user can push out another's.
type Cache struct {
	salt [32]byte

	mu     sync.Mutex
	byUser map[string]*simplelru.LRU[digest, struct{}]
	total  int
	// open says that clients with no password are let in: Redis has said so, or
	// that is presumed until it has said anything.
	open, presumed bool
}

// New returns an empty Cache. With presumeOpen, it lets in clients that have no password
// until Redis has answered anyone.
func New(presumeOpen bool) *Cache {
	cache := &Cache{byUser: map[string]*simplelru.LRU[digest, struct{}]{}, presumed: presumeOpen}
	_, _ = rand.Read(cache.salt[:]) // never fails
	return cache
}

func (cache *Cache) hash(password string) digest {
	return sha256.Sum256(append(append(make([]byte, 0, 128), cache.salt[:]...), password...))
}

// Accept notes that Redis let c in.
func (cache *Cache) Accept(c engine.Credentials) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.presumed = false
	if !c.Given {
		cache.open = true
		return
	}
	passwords := cache.byUser[c.User]
	if passwords == nil {
		passwords, _ = simplelru.NewLRU(maxCredentials, func(digest, struct{}) { cache.total-- }) // fails only for a size below 1
		cache.byUser[c.User] = passwords
	}
	sum := cache.hash(c.Password)
	if !passwords.Contains(sum) {
		cache.total++
	}
	passwords.Add(sum, struct{}{})
	if cache.total > maxCredentials {
		cache.forgetOne()
	}
}

func (cache *Cache) forgetOne() {
	var largest string
	most := 0
	for user, passwords := range cache.byUser {
		if passwords.Len() > most {
			largest, most = user, passwords.Len()
		}
	}
	cache.byUser[largest].RemoveOldest()
	cache.dropIfEmpty(largest)
}

func (cache *Cache) dropIfEmpty(user string) {
	if cache.byUser[user].Len() == 0 {
		delete(cache.byUser, user)
	}
}

// Refuse notes that Redis turned c away.
func (cache *Cache) Refuse(c engine.Credentials) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !c.Given {
		cache.open, cache.presumed = false, false
	} else if passwords := cache.byUser[c.User]; passwords != nil {
		passwords.Remove(cache.hash(c.Password))
		cache.dropIfEmpty(c.User)
	}
}

// Allows reports whether a client with c may be served while Redis is away.
func (cache *Cache) Allows(c engine.Credentials) bool {
	if c.Own {
		return true
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !c.Given {
		return cache.open || cache.presumed
	}
	passwords := cache.byUser[c.User]
	if passwords == nil {
		return false
	}
	_, accepted := passwords.Get(cache.hash(c.Password))
	return accepted
}
