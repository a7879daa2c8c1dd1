package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// This file saves and loads overrides and bans, as the hash in which Redis keeps them.

func holdsAny(table *override.Table) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(table.Counts())), func(c override.Counts) bool { return c != override.Counts{} })
}

// writeOverrides gives the hash a version last, so that the proxies on a Redis that is sent the file load it once it is whole.
func (w *writer) writeOverrides(table *override.Table) {
	w.pending = resp.AppendCommand(w.pending, "SELECT", "0")
	w.pending = resp.AppendCommand(w.pending, "DEL", override.HashKey)
	w.words.Clear()
	set := func(field, value string) {
		w.words.AddText(field, "")
		w.words.AddText(value, "")
		if w.words.Len() == partWords || field == override.VersionField {
			w.writeCommand("HSET", override.HashKey, 0, w.words.Len())
			w.words.Clear()
			w.flush()
		}
	}
	counts := map[string]int{}
	for name, value := range table.All() {
		if w.err != nil {
			return
		}
		set(name.Field(), value)
		countField, _ := name.Cap()
		counts[countField]++
	}
	for field, count := range counts {
		set(field, strconv.Itoa(count))
	}
	set(override.VersionField, "0:"+override.NewToken())
}

// readOverrides reads what writeOverrides wrote.
func (r *reader) readOverrides() error {
	for _, want := range [][]string{{"SELECT", "0"}, {"DEL", override.HashKey}} {
		if args, err := r.next(); err != nil || !slices.Equal(args, want) {
			return cmp.Or(unlessCut(err), errUnexpected)
		}
	}
	for {
		r.forget()
		args, err := r.next()
		if err != nil || args[0] != "HSET" || args[1] != override.HashKey || len(args)%2 != 0 {
			return cmp.Or(unlessCut(err), errUnexpected)
		}
		for pair := range slices.Chunk(args[2:], 2) {
			if pair[0] == override.VersionField {
				return nil
			}
			if !r.store.Overrides.Put(pair[0], pair[1]) {
				r.damaged++
			}
		}
	}
}
