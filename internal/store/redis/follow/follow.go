// Package follow keeps overrides and bans in Redis, and a copy of them in this process.
//
// They are all in one hash, beside a log of the latest changes and a version that names
// the last. So they are flushed, evicted, migrated and replicated as one, and one look at the
// version shows whether a copy is current. Each entry of the log names the version that it
// follows, and versions hold a random token. A copy that finds no entry which follows its own
// version has fallen behind the log, or Redis has lost writes. Either way it loads everything again.
package follow

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	// period leaves a change time to be read within a second.
	period = 950 * time.Millisecond
	// A record is removed this long after its end, so that a clock which is a little ahead ends it early for nobody else.
	sweepAfter = 5 * time.Second
	// maxSwept keeps a sweep from delaying the next look.
	maxSwept = 10_000
	// quietTime is the least time between two warnings of one kind, and before a failed sweep is tried again.
	quietTime = time.Minute
)

// A Follower keeps a copy. It works from timers, so that a program which never stops it leaks no goroutine.
type Follower struct {
	// Table is the copy.
	Table override.Table

	key   string
	redis override.Redis // with the process's own rights
	log   *slog.Logger
	ctx   context.Context
	stop  context.CancelFunc

	// reading has room for one, and is full while the copy is being updated. It guards version.
	reading chan struct{}
	version string // empty until the copy has been loaded

	current atomic.Pointer[time.Time] // when the copy was last known to be
	failure atomic.Pointer[error]     // of the last update, if it failed
	replies atomic.Int64

	nextSweep time.Time
	bans      banQueue
	warned    sync.Map // when, by the message
}

// New returns a Follower of the hash at a key, which has yet to Start.
func New(redis override.Redis, key string, log *slog.Logger) *Follower {
	f := &Follower{key: key, redis: redis, log: log, reading: make(chan struct{}, 1)}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.Table.Unsaved = f.queueBan
	f.current.Store(new(time.Now()))
	return f
}

// Start returns when the copy is loaded, or Redis has failed, or has been silent for as long as
// patience. It then follows Redis until Stop.
func (f *Follower) Start(patience time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.step()
	}()
	for seen := int64(-1); f.replies.Load() > seen; {
		seen = f.replies.Load()
		select {
		case <-done:
			return
		case <-time.After(patience):
		}
	}
}

// Stop ends the following. The copy stays as it is.
func (f *Follower) Stop() { f.stop() }

func (f *Follower) step() {
	if f.ctx.Err() != nil {
		return
	}
	began := time.Now()
	if f.update(f.ctx) == nil {
		f.sweep()
	}
	time.AfterFunc(max(period-time.Since(began), period/10), f.step)
}

// Age is the time since the copy was last known to equal Redis's records, or else since New.
func (f *Follower) Age() time.Duration { return time.Since(*f.current.Load()) }

// Forbidden reports whether Redis refused the last update for want of rights.
func (f *Follower) Forbidden() bool {
	failure := f.failure.Load()
	return failure != nil && isForbidden(*failure)
}

func isForbidden(err error) bool {
	return rediserr.BadCredentials(err) || rediserr.HasCode(err, "NOPERM")
}

// update brings the copy up to date.
func (f *Follower) update(ctx context.Context) error {
	select {
	case f.reading <- struct{}{}:
		defer func() { <-f.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	began := time.Now()
	err := f.redis(ctx, f.key, f.read)
	switch {
	case err == nil:
		f.current.Store(&began)
		if f.failure.Swap(nil) != nil {
			f.log.Info("the copy of the overrides and bans is current again")
		}
	case ctx.Err() == nil && !errors.Is(err, override.ErrClosed):
		f.noteFailure(err)
	}
	return err
}

// noteFailure warns once of each run of failures.
func (f *Follower) noteFailure(err error) {
	before := f.failure.Swap(&err)
	switch {
	case before != nil && isForbidden(*before) == isForbidden(err):
	case isForbidden(err):
		f.log.Warn("Redis does not let this process read overrides and bans, so it misses them: connect as a user with +hmget +hscan on the key",
			"key", f.key, "cause", err)
	default:
		f.log.Warn("cannot read the overrides and bans, so the copy stays as it is", "cause", err)
	}
}

// sweep removes records that have ended from Redis. Every copy tries, and whichever comes first leaves the others nothing to do.
func (f *Follower) sweep() {
	if time.Now().Before(f.nextSweep) {
		return
	}
	ended := f.Table.Ended(f.Table.Now()-sweepAfter.Milliseconds(), maxSwept)
	if err := f.write(f.ctx, f.redis, ended); err != nil {
		f.nextSweep = time.Now().Add(quietTime) // they do no harm meanwhile
	}
}

func (f *Follower) warnRarely(message string, attrs ...any) {
	if last, ok := f.warned.Load(message); ok && time.Since(last.(time.Time)) < quietTime {
		return
	}
	f.warned.Store(message, time.Now())
	f.log.Warn(message, attrs...)
}
