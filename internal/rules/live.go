package rules

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/cellproxy/cellproxy/internal/override"
)

// A Source supplies the input of live rules. It makes one call of load at a time, and
// never gives an older input after a newer. load's error says why an input was refused.
type Source interface {
	// String names the source in logs.
	String() string
	// Load gives the input as it stands, changed or not, and returns load's error.
	Load(load func(Input) error) error
	// Watch gives the input after each change, until ctx ends.
	Watch(ctx context.Context, load func(Input) error)
}

// An Input is the text of all the rules at one time.
type Input struct {
	Files []File
	// Generated says that a program wrote the files, so there is nobody to warn of slips.
	Generated bool
	// Awaited says that the source has yet to get its rules, which is not the same as having none.
	Awaited bool
	// errors and skipped are what the source could not read, and what it left out.
	errors, skipped problemList
}

// Refuse notes something that the source could not read, which fails the load.
func (in *Input) Refuse(path, cause, remedy string) {
	in.errors.add(Problem{File: path, Cause: cause, Remedy: remedy})
}

// Awaited reports whether the rules have yet to come.
func (s *Set) Awaited() bool { return s != nil && s.awaited }

// A File is a rule file, or a manifest. Path names it in messages.
type File struct {
	Path string
	Data []byte
}

// Live holds the last good rules from a Source. It is safe for concurrent use.
type Live struct {
	source   Source
	options  Options
	log      *slog.Logger
	reloaded func(ok bool)
	labels   *labelBook
	table    *override.Table
	set      atomic.Pointer[Set]
}

// Open is Follow for a file or a folder.
func (o Options) Open(path string, log *slog.Logger, reloaded func(ok bool)) (*Live, error) {
	return o.Follow(&fileSource{path: path, options: o}, log, reloaded)
}

// Follow loads a source's rules and logs their warnings. After each later reload it calls
// reloaded, which may be nil and must not call Reload. A nil log discards.
func (o Options) Follow(source Source, log *slog.Logger, reloaded func(ok bool)) (*Live, error) {
	l := &Live{source: source, options: o, log: cmp.Or(log, slog.New(slog.DiscardHandler)), reloaded: reloaded, labels: newLabelBook()}
	if err := source.Load(l.load); err != nil {
		return nil, err
	}
	return l, nil
}

// Use puts the rules under the overrides and bans in a table, from now on. It must come before Reload and Watch.
func (l *Live) Use(table *override.Table) {
	l.table = table
	l.set.Store(l.Set().With(table))
}

// Set returns the rules in force, without locking. A nil Live has none.
func (l *Live) Set() *Set {
	if l == nil {
		return nil
	}
	return l.set.Load()
}

// Reload loads the rules now, changed or not. If they are bad, the old rules stay,
// and the error is both logged and returned.
func (l *Live) Reload() error { return l.source.Load(l.reload) }

// Watch reloads once for each change. It returns when ctx ends.
func (l *Live) Watch(ctx context.Context) { l.source.Watch(ctx, l.reload) }

func (l *Live) reload(input Input) error {
	old := l.Set()
	err := l.load(input)
	if err != nil {
		l.log.Error("rules not reloaded; the old rules stay in force", "path", l.source.String(), "error", err.Error())
	} else {
		set := l.Set()
		l.log.Info("rules reloaded", "path", l.source.String(), "rules", set.Len(), "domains", set.Domains(), "digest", set.Digest())
		// A file cut off between two rules is valid, so all that can be done is to say so.
		if gone := removed(old, set); len(gone) > 0 {
			l.log.Warn("the reload removed rules", "removed", len(gone), "domain", gone[0].Domain, "first", gone[0].Label)
		}
	}
	if l.reloaded != nil {
		l.reloaded(err == nil)
	}
	return err
}

func (l *Live) load(input Input) error {
	set, warnings, err := input.compile(l.options, l.labels)
	if err != nil {
		return err
	}
	if input.Generated {
		warnings = nil
	}
	for _, w := range warnings {
		l.log.Warn("rules loaded with a warning", "problem", w.String())
	}
	l.set.Store(set.With(l.table))
	return nil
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
