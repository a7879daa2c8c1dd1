package snapshot

import (
	"context"
	"os"
	"time"
)

const (
	// A save rests after each stretch of work. Go looks at the network only every 10 ms
	// while all its processors are busy, so calls would otherwise wait that long to be read.
	workStretch = 2 * time.Millisecond
	rest        = 100 * time.Microsecond

	// A file is synced, and later freed, in steps of this many bytes. The system would otherwise
	// cache the whole file, and stall calls while it wrote or freed all that at once.
	diskStep = 8 << 20
)

// A pacedWriter makes a save give way to calls, and ends it when its context ends.
type pacedWriter struct {
	ctx      context.Context
	file     *os.File
	rested   time.Time
	unsynced int
}

func (w *pacedWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	if time.Since(w.rested) >= workStretch {
		time.Sleep(rest)
		w.rested = time.Now()
	}
	if w.unsynced >= diskStep {
		if err := w.file.Sync(); err != nil {
			return 0, err
		}
		dropCache(w.file)
		w.unsynced = 0
	}
	w.unsynced += len(p)
	return w.file.Write(p)
}

// pauseAfter returns how long to wait after a save that took some time.
//
// A file may lack any call since its save began, and it is the one on disk until
// the next save ends. So that a kill forgets at most the interval, both saves and the
// pause must fit in it, with room for the next to be half as slow again.
func pauseAfter(took, interval time.Duration) (pause time.Duration, fits bool) {
	pause = max(interval-took*5/2, took/4)
	return pause, 2*took+pause <= interval
}

// timeToFree returns for how long freeing the old file may put off the next save.
func timeToFree(took, interval time.Duration) time.Duration {
	if _, fits := pauseAfter(took, interval); fits {
		return interval - 2*took
	}
	return took
}
