// Package permit caps how many holders there are at once. Each permit ends by
// itself, so a holder that dies leaks nothing.
package permit

import (
	_ "embed"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// Lua defines the functions acquire and release.
//
//go:embed permit.lua
var Lua string

var (
	// Acquire gives the request's Holder one of a limit's Capacity permits for its
	// Period, or renews the one that it has.
	Acquire = &algorithm.Algorithm{Name: "acquire", Decide: acquire, Lua: Lua, Decode: decode}
	// Release ends the Holder's permit. It is never denied.
	Release = &algorithm.Algorithm{Name: "release", Decide: release, Lua: Lua, Assume: releaseNothing}
)

// A state is a table of permits, and one change that outranks it. The change is
// put in the table only when the state is next used. So a state and the next can
// share the table, and a next state that is dropped has changed nothing.
type state struct {
	table  *table
	holder string
	ends   int64 // 0 for a release
	size   int
}

func (state) Algorithm() *algorithm.Algorithm { return Acquire }

func (state) Text() (string, bool) { return "", false }

func (s state) Size() int { return s.size }

// permitsAt returns the permits that have not ended. Time must not run backwards.
func permitsAt(held algorithm.State, now int64) (*table, error) {
	s, err := algorithm.ObjectIn[state](held, "permit")
	if s.table == nil {
		return &table{byHolder: map[string]*permit{}}, err
	}
	s.table.set(s.holder, s.ends)
	s.table.dropEnded(now)
	return s.table, nil
}

func keep(t *table, holder string, ends, life int64) algorithm.Change {
	change := algorithm.Keep(state{t, strings.Clone(holder), ends, t.sizeWith(holder)}, life)
	change.Prolongs = true
	return change
}

func acquire(held algorithm.State, l algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	t, err := permitsAt(held, r.Now)
	if err != nil {
		return v, change, err
	}
	v.Remaining = l.Capacity - int64(len(t.byHolder))
	if t.byHolder[r.Holder] == nil {
		if v.Remaining <= 0 {
			return algorithm.Verdict{Denied: true, Wait: algorithm.Millis(t.byEnd[0].ends - r.Now)}, change, nil
		}
		v.Remaining--
	}
	return v, keep(t, r.Holder, r.Now+l.Period, l.Period), nil
}

func release(held algorithm.State, _ algorithm.Limit, r algorithm.Request) (v algorithm.Verdict, change algorithm.Change, err error) {
	t, err := permitsAt(held, r.Now)
	if err != nil || t.byHolder[r.Holder] == nil {
		return v, change, err
	}
	v.Released = true
	if len(t.byHolder) == 1 {
		return v, algorithm.Change{Made: true}, nil
	}
	return v, keep(t, r.Holder, 0, 0), nil
}

func releaseNothing(algorithm.Limit, algorithm.Request, bool) algorithm.Verdict {
	return algorithm.Verdict{}
}
