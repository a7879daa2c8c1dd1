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

	// A file is read, synced and freed in steps of this many bytes. The system would otherwise
	// cache the whole file, and stall calls while it wrote or freed all that at once.
	diskStep = 8 << 20
)

// A pacedWriter makes a save give way to calls, and ends it when its context ends.
type pacedWriter struct {
	ctx     context.Context
	file    *os.File
	rested  time.Time
	written int64
	synced  int64
}

func (w *pacedWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	if time.Since(w.rested) >= workStretch {
		time.Sleep(rest)
		w.rested = time.Now()
	}
	if w.written-w.synced >= diskStep {
		if err := w.file.Sync(); err != nil {
			return 0, err
		}
		w.synced = w.written
		dropCache(w.file, w.synced)
	}
	w.written += int64(len(p))
	return w.file.Write(p)
}

// An uncachedReader reads a file from start to end, and leaves no copy of it in the system's cache.
type uncachedReader struct{ file *os.File }

func (r uncachedReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.file.ReadAt(p, offset)
	end := offset + int64(n)
	if end/diskStep > offset/diskStep {
		dropCache(r.file, end)
	}
	return n, err
}

// pauseAfter returns how long to wait after a save, and the freeing of the old file, that took some time.
//
// A file may lack any call since its save began, and it is the one on disk until
// the next save ends. So that a kill forgets at most the interval, both saves and the
// gap between them must fit in it, with room for the next to be half as slow again.
func pauseAfter(saving, freeing, interval time.Duration) (pause time.Duration, fits bool) {
	gap := max(interval-saving*5/2, saving/4, freeing)
	return gap - freeing, 2*saving+gap <= interval
}
