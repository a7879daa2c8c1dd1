package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// DefaultInterval is for callers that do not choose one.
const DefaultInterval = 10 * time.Second

// ErrLastSave is wrapped in the error of Close.
var ErrLastSave = errors.New("cannot save the snapshot at shutdown, so the calls since the last save are forgotten")

// Config is what a Saver needs.
type Config struct {
	Path     string
	Interval time.Duration
	Store    *memory.Store
	Log      *slog.Logger
	// Count is told of each save that succeeds or fails.
	Count func(began time.Time, ok bool)
}

// A Saver keeps one store in one file. Open is followed either by Start and Close, or by Abandon.
type Saver struct {
	Config
	file   *file
	writer *writer
	took   time.Duration // the last save, or else the load

	failing                   bool
	failureLogs, slownessLogs rate.Sometimes

	stop  context.CancelFunc
	tasks sync.WaitGroup
	once  sync.Once
	err   error // of Close
}

// Open takes the file for this process, and loads it into the store if it exists. It never changes the file.
func Open(config Config) (*Saver, error) {
	s := &Saver{Config: config}
	s.failureLogs.Interval, s.slownessLogs.Interval = time.Minute, time.Hour
	if err := s.open(); err != nil {
		return nil, fmt.Errorf("the snapshot %s %w", s.Path, err)
	}
	s.writer = newWriter()
	return s, nil
}

func (s *Saver) open() (err error) {
	if s.file, err = claim(s.Path); err != nil {
		return err
	}
	if err = s.load(); err == nil {
		err = s.file.checkWritable()
	}
	if err != nil {
		s.file.release()
	}
	return err
}

func (s *Saver) load() error {
	began := time.Now()
	opened, err := os.Open(s.file.path)
	if errors.Is(err, fs.ErrNotExist) {
		s.Log.Info("there is no snapshot yet, so the store starts empty", "file", s.Path)
		return nil
	}
	if err != nil {
		return unreachable(err)
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err != nil {
		return unreachable(err)
	}
	held, err := read(io.NewSectionReader(opened, 0, info.Size()), s.Store, began)
	switch {
	case errors.As(err, new(*fs.PathError)):
		return unreachable(err)
	case errors.As(err, new(versionError)) || errors.Is(err, errUnknown):
		return fmt.Errorf("%w: run the release that wrote it, or move it away to start with no keys", err)
	case err != nil:
		return fmt.Errorf("%w: restore it from a copy, or move it away to start with no keys", err)
	}
	s.took = time.Since(began)
	s.Log.Info("loaded the snapshot", "file", s.Path, "keys", held.keys, "expired", held.expired, "saved", held.saved, "took", s.took)
	if held.damaged > 0 {
		s.Log.Warn("skipped overrides or bans that are damaged: set or lift them again", "file", s.Path, "skipped", held.damaged)
	}
	if held.shift != 0 {
		s.Log.Warn("the snapshot was saved later than it is now, so no time is taken to have passed: check the system's clock")
	}
	return nil
}

// Abandon gives up the file of a store that has served nobody.
func (s *Saver) Abandon() { s.file.release() }

// Start saves in the background, until Close.
func (s *Saver) Start() {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.tasks.Go(func() {
		// The file is up to date now, so only the first save's own time counts against the interval.
		for pause := s.Interval - s.took; ; pause = s.saveInBackground(ctx) {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	})
}

// saveInBackground returns how long to wait for the next save.
func (s *Saver) saveInBackground(ctx context.Context) (pause time.Duration) {
	_, err := s.save(ctx)
	if errors.Is(err, context.Canceled) {
		return s.Interval
	}
	if err != nil {
		s.failing = true
		s.failureLogs.Do(func() {
			s.Log.Error("cannot save the snapshot, so the last one stays: check its disk and folder", "file", s.Path, "cause", err)
		})
		return s.Interval
	}
	if s.failing {
		s.failing, s.failureLogs = false, rate.Sometimes{Interval: time.Minute}
		s.Log.Info("the snapshot is being saved again", "file", s.Path)
	}
	pause, fits := pauseAfter(s.took, s.Interval)
	if !fits {
		s.slownessLogs.Do(func() {
			s.Log.Warn("saving is too slow for --snapshot-interval, so a kill would forget more than that: raise it, or use a faster disk",
				"took", s.took, "interval", s.Interval)
		})
	}
	return pause
}

// pauseAfter returns how long to wait after a save that took some time.
//
// A file may lack any call since its save began, and it is the one on disk until
// the next save ends. So that a kill forgets at most the interval, both saves and the
// pause must fit in it, with room for the next to be half as slow again.
func pauseAfter(took, interval time.Duration) (pause time.Duration, fits bool) {
	nextSave, shortestPause := took*3/2, took/4
	pause = max(interval-took-nextSave, shortestPause)
	return pause, 2*took+pause <= interval
}

// save writes the store to the file, unless ctx ends first.
func (s *Saver) save(ctx context.Context) (keys int64, err error) {
	began := time.Now()
	err = s.file.replace(func(file *os.File) (err error) {
		keys, err = s.writer.write(cancellableWriter{ctx, file}, s.Store, time.Now)
		return err
	})
	s.took = time.Since(began)
	if !errors.Is(err, context.Canceled) {
		s.Count(began, err == nil)
	}
	return keys, err
}

// A cancellableWriter fails once its context has ended.
type cancellableWriter struct {
	ctx context.Context
	dst io.Writer
}

func (w cancellableWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.dst.Write(p)
}

// Close saves for the last time, in place of any save that is under way, and gives
// up the file. The store's calls must have ended. Closing again gives the same result.
func (s *Saver) Close() error {
	s.once.Do(func() {
		s.stop()
		s.tasks.Wait()
		defer s.file.release()
		keys, err := s.save(context.Background())
		if err != nil {
			s.err = fmt.Errorf("%w: %w", ErrLastSave, err)
			return
		}
		s.Log.Info("saved the snapshot", "file", s.Path, "keys", keys, "took", s.took)
	})
	return s.err
}
