package lease

import (
	"maps"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
)

// A dbKey is a key in one database of the store.
type dbKey struct {
	db  int
	key string
}

func (p dbKey) clone() dbKey { return dbKey{p.db, strings.Clone(p.key)} }

// A userLimit tells apart the entries of one key: each user and limit has its own.
type userLimit struct {
	user  string
	limit cell.Limit
}

// keyEntries are a key's entries. Nearly every key has just one, which needs no map.
type keyEntries struct {
	first  *entry
	others map[userLimit]*entry
}

// A generation holds entries by their key, so that all of a key's can be dropped at once.
type generation struct {
	byKey map[dbKey]keyEntries
	// added counts the entries, with those that have since been dropped.
	added int
}

func newGeneration() generation { return generation{byKey: map[dbKey]keyEntries{}} }

func (g *generation) find(at dbKey, v userLimit) *entry {
	found := g.byKey[at]
	if found.first != nil && found.first.userLimit == v {
		return found.first
	}
	return found.others[v]
}

func (g *generation) add(at dbKey, e *entry) {
	found := g.byKey[at]
	switch {
	case found.first == nil:
		found.first = e
	case found.others == nil:
		found.others = map[userLimit]*entry{e.userLimit: e}
	default:
		found.others[e.userLimit] = e
	}
	g.byKey[at.clone()] = found
	g.added++
}

func (g *generation) dropUser(at dbKey, user string) {
	found := g.byKey[at]
	maps.DeleteFunc(found.others, func(v userLimit, _ *entry) bool { return v.user == user })
	if found.first != nil && found.first.userLimit.user == user {
		found.first = nil
		// Assigning to a map replaces its key too, and at's may be a view.
		g.byKey[at.clone()] = found
	}
}
