package lease

import (
	"maps"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
)

// A place is a key in the store.
type place struct {
	db  int
	key string
}

func (p place) clone() place { return place{p.db, strings.Clone(p.key)} }

// A variant tells apart the entries of one key: each user and limit has its own.
type variant struct {
	user  string
	limit cell.Limit
}

// variants are a key's entries. Nearly every key has just one, which needs no map.
type variants struct {
	first  *entry
	others map[variant]*entry
}

// A generation holds entries by their key, so that all of a key's can be dropped at once.
type generation struct {
	byPlace map[place]variants
	// added counts the entries, with those that have since been dropped.
	added int
}

func newGeneration() generation { return generation{byPlace: map[place]variants{}} }

func (g *generation) find(at place, v variant) *entry {
	found := g.byPlace[at]
	if found.first != nil && found.first.variant == v {
		return found.first
	}
	return found.others[v]
}

func (g *generation) add(at place, e *entry) {
	found := g.byPlace[at]
	switch {
	case found.first == nil:
		found.first = e
	case found.others == nil:
		found.others = map[variant]*entry{e.variant: e}
	default:
		found.others[e.variant] = e
	}
	g.byPlace[at.clone()] = found
	g.added++
}

func (g *generation) dropUser(at place, user string) {
	found := g.byPlace[at]
	maps.DeleteFunc(found.others, func(v variant, _ *entry) bool { return v.user == user })
	if found.first != nil && found.first.variant.user == user {
		found.first = nil
		// Assigning to a map replaces its key too, and at's may be a view.
		g.byPlace[at.clone()] = found
	}
}
