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

// A Source holds the last good rules from a file or folder. It is safe for concurrent use.
type Source struct {
	path     string
	options  Options
	log      *slog.Logger
	reloaded func(ok bool)
	set      atomic.Pointer[Set]

	mu    sync.Mutex // held from reading to storing, so that older files never replace newer
	tried snapshot   // what was last loaded or refused
}

// Open loads the rules at path and logs their warnings. After each later reload it calls
// reloaded, which may be nil and must not call Reload. A nil log discards.
func (o Options) Open(path string, log *slog.Logger, reloaded func(ok bool)) (*Source, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	if reloaded == nil {
		reloaded = func(bool) {}
	}
	s := &Source{path: path, options: o, log: log, reloaded: reloaded}
	if _, err := s.load(o.readFiles(path), newLabelBook()); err != nil {
		return nil, err
	}
	return s, nil
}

// Set returns the rules in force, without locking. A nil Source has none.
func (s *Source) Set() *Set {
	if s == nil {
		return nil
	}
	return s.set.Load()
}

// Reload reads the files now, changed or not. If they are bad, the old rules stay,
// and the error is both logged and returned.
func (s *Source) Reload() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reload(s.options.readFiles(s.path))
}

// Watch reloads once for each change to the files, when they have stopped changing.
// It returns when ctx ends.
func (s *Source) Watch(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var pending change
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			pending = s.poll(pending)
		}
	}
}

// A change is a state of the files that has been seen and not yet loaded.
type change struct {
	files snapshot
	wait  int // polls still to pass; 0 if there is no change
}

func (s *Source) poll(pending change) change {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.options.readFiles(s.path)
	switch {
	case now.equal(s.tried):
		return change{}
	case pending.wait > 0 && now.equal(pending.files):
		if pending.wait--; pending.wait > 0 {
			return pending
		}
		_ = s.reload(now) // it logs its error
		return change{}
	case seemsCutOff(s.tried, now):
		return change{now, cutOffPolls}
	default:
		return change{now, quietPolls}
	}
}

// seemsCutOff reports whether a file has lost its final newline, as when its writer stalls.
func seemsCutOff(before, now snapshot) bool {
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

func (s *Source) reload(files snapshot) error {
	old := s.Set()
	set, err := s.load(files, old.labels)
	if err != nil {
		s.log.Error("rules not reloaded; the old rules stay in force", "path", s.path, "error", err.Error())
	} else {
		s.log.Info("rules reloaded", "path", s.path, "rules", set.Len(), "domains", set.Domains())
		// A file cut off between two rules is valid, so all that can be done is to say so.
		if gone := removed(old, set); len(gone) > 0 {
			s.log.Warn("the reload removed rules", "removed", len(gone), "domain", gone[0].Domain, "first", gone[0].Label)
		}
	}
	s.reloaded(err == nil)
	return err
}

func (s *Source) load(files snapshot, labels *labelBook) (*Set, error) {
	s.tried = files
	set, warnings, err := files.compile(s.options, labels)
	if err != nil {
		return nil, err
	}
	for _, w := range warnings {
		s.log.Warn("rules loaded with a warning", "problem", w.String())
	}
	s.set.Store(set)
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
