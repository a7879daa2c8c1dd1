package snapshot

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// openingTime is for a backup that looked the file up just before the rename. It has not
	// been seen as a reader until its open call ends, which usually takes microseconds.
	openingTime = 250 * time.Millisecond
	// freeingRest is the pause after each diskStep of an old file has been freed.
	freeingRest = 8 * time.Millisecond
)

// An oldFile is the snapshot that a save replaces. If the rename freed all its blocks at once,
// the disk's work could stall the whole machine. So it is kept open, and then freed in steps.
type oldFile struct {
	file *os.File // nil leaves the freeing to the rename, and the methods of a nil File only fail
}

func openOldFile(path string) oldFile {
	if !isKnownLocal(path) {
		return oldFile{}
	}
	// Without O_NONBLOCK, this would wait for any file server that has a lease on the file.
	file, _ := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	return oldFile{file}
}

// isKnownLocal reports whether a file is on one of the usual local file systems. On a shared one, a lease
// does not see other machines' readers, and NFS renames over an open file in two steps, with no file between them.
func isKnownLocal(path string) bool {
	var system unix.Statfs_t
	if unix.Statfs(path, &system) != nil {
		return false
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return true
	}
	return false
}

// shrink frees most of the file, unless someone could still read it. The new file must be on the disk.
func (o oldFile) shrink(ctx context.Context) {
	info, err := o.file.Stat()
	if err != nil || info.Size() <= diskStep {
		return
	}
	if !sleep(ctx, openingTime) || !o.takeIfUnused() {
		return
	}
	for size := info.Size() - diskStep; size > 0; size -= diskStep {
		// A journal would gather the steps into one, if each were not synced.
		if o.file.Truncate(size) != nil || o.file.Sync() != nil || !sleep(ctx, freeingRest) {
			return
		}
	}
}

// takeIfUnused takes a lease until close, if the file has no name left and nobody else has it open.
func (o oldFile) takeIfUnused() bool {
	var stat unix.Stat_t
	if unix.Fstat(int(o.file.Fd()), &stat) != nil || stat.Nlink > 0 {
		return false
	}
	// Linux refuses a write lease while anyone else has the file open.
	_, err := unix.FcntlInt(o.file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	return err == nil
}

// close frees what is left of the file, if it has been replaced. It may be called twice.
func (o oldFile) close() { _ = o.file.Close() }

// sleep reports false if the context ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
