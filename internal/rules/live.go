package rules

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// Watch compares contents on a timer. Unlike change notices and modification times,
// that works alike for edits, renames, swapped links and network file systems.
const (
	pollInterval = 250 * time.Millisecond
	quietPolls   = 2  // how long changed files must hold still
	cutOffPolls  = 20 // and how long if one seems to stop in mid-line
)

// Live holds the last good rules from a file or folder. It is safe for concurrent use.
type Live struct {
	path     string
	options  Options
	log      *slog.Logger
	reloaded func(ok bool)
	set      atomic.Pointer[Set]

	mu    sync.Mutex // held from reading to storing, so that older files never replace newer
	tried reading    // what was last loaded or refused
}

// Open loads the rules at path and logs their warnings. After each later reload it calls
// reloaded, which may be nil and must not call Reload. A nil log discards.
func (o Options) Open(path string, log *slog.Logger, reloaded func(ok bool)) (*Live, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	if reloaded == nil {
		reloaded = func(bool) {}
	}
	l := &Live{path: path, options: o, log: log, reloaded: reloaded}
	if _, err := l.load(o.readFiles(path), newLabelBook()); err != nil {
		return nil, err
	}
	return l, nil
}

// Set returns the rules in force, without locking. A nil Live has none.
func (l *Live) Set() *Set {
	if l == nil {
		return nil
	}
	return l.set.Load()
}

// Reload reads the files now, changed or not. If they are bad, the old rules stay,
// and the error is both logged and returned.
func (l *Live) Reload() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reload(l.options.readFiles(l.path))
}

// Watch reloads once for each change to the files, when they have stopped changing.
// It returns when ctx ends.
func (l *Live) Watch(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var pending change
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			pending = l.poll(pending)
		}
	}
}

// A change is a state of the files that has been seen and not yet loaded.
type change struct {
	files reading
	wait  int // polls still to pass; 0 if there is no change
}

func (l *Live) poll(pending change) change {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.options.readFiles(l.path)
	switch {
	case now.equal(l.tried):
		return change{}
	case pending.wait > 0 && now.equal(pending.files):
		if pending.wait--; pending.wait > 0 {
			return pending
		}
		_ = l.reload(now) // it logs its error
		return change{}
	case seemsCutOff(l.tried, now):
		return change{now, cutOffPolls}
	default:
		return change{now, quietPolls}
	}
}

// seemsCutOff reports whether a file has lost its final newline, as when its writer stalls.
func seemsCutOff(before, now reading) bool {
	ended := map[string]bool{}
	for _, f := range before.files {
		ended[f.path] = bytes.HasSuffix(f.data, []byte("\n"))
	}
	for _, f := range now.files {
		if ended[f.path] && len(f.data) > 0 && !bytes.HasSuffix(f.data, []byte("\n")) {
			return true
		}
	}
	return false
}

func (l *Live) reload(files reading) error {
	old := l.Set()
	set, err := l.load(files, old.labels)
	if err != nil {
		l.log.Error("rules not reloaded; the old rules stay in force", "path", l.path, "error", err.Error())
	} else {
		l.log.Info("rules reloaded", "path", l.path, "rules", set.Len(), "domains", set.Domains())
		// A file cut off between two rules is valid, so all that can be done is to say so.
		if gone := removed(old, set); len(gone) > 0 {
			l.log.Warn("the reload removed rules", "removed", len(gone), "domain", gone[0].Domain, "first", gone[0].Label)
		}
	}
	l.reloaded(err == nil)
	return err
}

func (l *Live) load(files reading, labels *labelBook) (*Set, error) {
	l.tried = files
	set, warnings, err := files.compile(l.options, labels)
	if err != nil {
		return nil, err
	}
	for _, w := range warnings {
		l.log.Warn("rules loaded with a warning", "problem", w.String())
	}
	l.set.Store(set)
	return set, nil
}

// removed returns the rules of old that next lacks.
func removed(old, next *Set) []*Rule {
	left := make(map[ruleID]int, len(next.rules))
	for _, r := range next.rules {
		left[r.id()]++
	}
	var gone []*Rule
	for _, r := range old.rules {
		if left[r.id()]--; left[r.id()] < 0 {
			gone = append(gone, r)
		}
	}
	return gone
}
