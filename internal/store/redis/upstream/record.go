package upstream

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

// A Record remembers, as salted hashes, the credentials that Redis has accepted
// and not refused since. When it is full, the user who has the most loses one,
// so that no user can push out another's.
type Record struct {
	salt [32]byte

	mu     sync.Mutex
	byUser map[string]*simplelru.LRU[digest, struct{}]
	total  int
	// open says that clients with no password are let in: Redis has said so, or
	// that is presumed until it has said anything.
	open, presumed bool
}

func newRecord(presumeOpen bool) *Record {
	r := &Record{byUser: map[string]*simplelru.LRU[digest, struct{}]{}, presumed: presumeOpen}
	_, _ = rand.Read(r.salt[:]) // never fails
	return r
}

func (r *Record) hash(password string) digest {
	return sha256.Sum256(append(append(make([]byte, 0, 128), r.salt[:]...), password...))
}

// Accept notes that Redis let c in.
func (r *Record) Accept(c engine.Credentials) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.presumed = false
	if !c.Given {
		r.open = true
		return
	}
	passwords := r.byUser[c.User]
	if passwords == nil {
		passwords, _ = simplelru.NewLRU(maxCredentials, func(digest, struct{}) { r.total-- }) // fails only for a size below 1
		r.byUser[c.User] = passwords
	}
	sum := r.hash(c.Password)
	if !passwords.Contains(sum) {
		r.total++
	}
	passwords.Add(sum, struct{}{})
	if r.total > maxCredentials {
		r.forgetOne()
	}
}

func (r *Record) forgetOne() {
	var richest string
	most := 0
	for user, passwords := range r.byUser {
		if passwords.Len() > most {
			richest, most = user, passwords.Len()
		}
	}
	r.byUser[richest].RemoveOldest()
	r.dropIfEmpty(richest)
}

func (r *Record) dropIfEmpty(user string) {
	if r.byUser[user].Len() == 0 {
		delete(r.byUser, user)
	}
}

// Refuse notes that Redis turned c away.
func (r *Record) Refuse(c engine.Credentials) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.Given {
		r.open, r.presumed = false, false
	} else if passwords := r.byUser[c.User]; passwords != nil {
		passwords.Remove(r.hash(c.Password))
		r.dropIfEmpty(c.User)
	}
}

// Vouches reports whether a client with c may be served while Redis is away.
func (r *Record) Vouches(c engine.Credentials) bool {
	if c.Own {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.Given {
		return r.open || r.presumed
	}
	passwords := r.byUser[c.User]
	if passwords == nil {
		return false
	}
	_, accepted := passwords.Get(r.hash(c.Password))
	return accepted
}
