package rules

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"
)

// Files are watched on a timer. Unlike change notices, that works alike for edits,
// renames, swapped links and network file systems.
const (
	pollInterval = 250 * time.Millisecond
	quietPolls   = 2  // how long changed files must hold still
	cutOffPolls  = 20 // and how long if one seems to stop in mid-line
	recheckPolls = 8  // longer than the coarsest tick of a file system's clock

	// An idle poll takes the next few paths in turn, so its cost does not grow with their number.
	stampsPerPoll = 500
	// It also compares contents, since a network file system may give stale stamps.
	filesPerPoll = 8
)

// A fileSource is the Source for a file or a folder.
type fileSource struct {
	path    string
	options Options

	mu      sync.Mutex // held from reading to loading, so that older files never replace newer
	tried   reading    // what was last loaded or refused
	seen    reading    // what was last read
	wait    int        // polls for which seen must still hold, if it is yet to be tried
	polls   int
	recheck int // a poll at which to read everything, whatever the stamps say
}

func (s *fileSource) String() string { return s.path }

func (s *fileSource) Load(load func(Input) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read()
	s.tried, s.wait = s.seen, 0
	return load(s.seen.Input)
}

// Watch loads a change when the files have stopped changing.
func (s *fileSource) Watch(ctx context.Context, load func(Input) error) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.poll(load)
		}
	}
}

func (s *fileSource) poll(load func(Input) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polls++
	if s.wait == 0 && s.polls != s.recheck && s.seemsUnchanged() {
		return
	}
	before := s.seen
	s.read()
	switch {
	case s.seen.equal(s.tried):
		s.tried, s.wait = s.seen, 0
	case s.wait > 0 && s.seen.equal(before):
		if s.wait--; s.wait == 0 {
			s.tried = s.seen
			_ = load(s.seen.Input) // it logs its error
		}
	case seemsCutOff(s.tried, s.seen):
		s.wait = cutOffPolls
	default:
		s.wait = quietPolls
	}
}

// read reads everything. It plans to do so again where that could show more than stamps do: a file
// that has just changed can change again within one stamp, and a failure to read may pass.
func (s *fileSource) read() {
	now := s.options.readFiles(s.path)
	if !slices.Equal(now.stamps, s.seen.stamps) || len(now.errors.found) > 0 {
		s.recheck = s.polls + recheckPolls
	}
	s.seen = now
}

func (s *fileSource) seemsUnchanged() bool {
	for _, old := range turn(s.seen.stamps, stampsPerPoll, s.polls) {
		if stampOf(old.path) != old {
			return false
		}
	}
	for _, old := range turn(s.seen.Files, filesPerPoll, s.polls) {
		if data, err := readAtMost(old.Path, int64(len(old.Data))); err != nil || !bytes.Equal(data, old.Data) {
			return false
		}
	}
	return true
}

// turn divides a list into parts of a size, and returns the one whose turn it is.
func turn[T any](all []T, size, number int) []T {
	parts := max(1, (len(all)+size-1)/size)
	from := number % parts * size
	return all[from:min(from+size, len(all))]
}

// seemsCutOff reports whether a file has lost its final newline, as when its writer stalls.
func seemsCutOff(before, now reading) bool {
	ended := map[string]bool{}
	for _, f := range before.Files {
		ended[f.Path] = bytes.HasSuffix(f.Data, []byte("\n"))
	}
	for _, f := range now.Files {
		if ended[f.Path] && len(f.Data) > 0 && !bytes.HasSuffix(f.Data, []byte("\n")) {
			return true
		}
	}
	return false
}
