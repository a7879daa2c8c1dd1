package memory

import (
	"strconv"
	"sync"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// userShare is the fraction of the cap that a user has, whatever others hold.
const userShare = 16

// PerUser keeps each user's keys apart, in any number of databases. It is the
// state of the local outage policy.
type PerUser struct {
	budget *keyspace.Budget

	mu     sync.Mutex
	spaces map[string]*keyspace.Space // by user
}

// NewPerUser returns a store for up to maxKeys keys. Past that, a user who has
// less than a sixteenth of them is still served.
func NewPerUser(maxKeys int) *PerUser {
	return &PerUser{budget: keyspace.NewBudget(maxKeys, maxKeys/userShare), spaces: map[string]*keyspace.Space{}}
}

// Decide gives a call its verdicts or its error.
func (p *PerUser) Decide(id engine.Identity, c *engine.Call) {
	prefix := prefixOf(id.DB)
	for i := range c.Charges {
		c.Charges[i].Key = prefix + c.Charges[i].Key
	}
	Decide(p.space(id.Name()), c)
	for i := range c.Charges {
		c.Charges[i].Key = c.Charges[i].Key[len(prefix):]
	}
}

func prefixOf(db int) string { return strconv.Itoa(db) + ":" }

// Empty reports that there is surely nothing to drop.
func (p *PerUser) Empty() bool { return p.budget.Held() == 0 }

// Drop implements engine.LocalAnswers.
func (p *PerUser) Drop(db int, key string) {
	if p.Empty() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, space := range p.spaces {
		remove(space, prefixOf(db)+key)
	}
}

// DropOwn implements engine.LocalAnswers.
func (p *PerUser) DropOwn(id engine.Identity, key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if space := p.spaces[id.Name()]; space != nil {
		remove(space, prefixOf(id.DB)+key)
	}
}

func remove(space *keyspace.Space, key string) {
	var entry keyspace.Entry
	entry.Open(space, key)
	defer entry.Close()
	entry.Delete()
}

func (p *PerUser) space(user string) *keyspace.Space {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.spaces[user] == nil {
		p.spaces[user] = p.budget.NewSpace()
	}
	return p.spaces[user]
}
