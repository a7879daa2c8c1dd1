package snapshot

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// freeingRest is the pause after each diskStep of an old file has been freed.
const freeingRest = 8 * time.Millisecond

// An oldFile is the snapshot that a save replaces. If the rename freed all its blocks at once,
// the disk's work could stall the whole machine. So it is kept open, and then freed in steps.
type oldFile struct {
	file *os.File // nil if there is none, or it cannot be opened
}

func openOldFile(path string) oldFile {
	// Without O_NONBLOCK, this would wait for any file server that has a lease on the file.
	file, _ := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	return oldFile{file}
}

// shrink frees most of the file, unless someone could still read it. The new file must be on the disk.
func (o oldFile) shrink(ctx context.Context) {
	info, err := o.file.Stat()
	if err != nil || info.Size() <= diskStep {
		return
	}
	time.Sleep(freeingRest) // for a reader that found the file just before the rename to finish opening it
	if !o.isUnused() {
		return
	}
	for size := info.Size() - diskStep; size > 0 && ctx.Err() == nil; size -= diskStep {
		// A journal would gather the steps into one, if each were not synced.
		if o.file.Truncate(size) != nil || o.file.Sync() != nil {
			return
		}
		time.Sleep(freeingRest)
	}
}

// isUnused reports whether the file has no name left, and nobody else has it open, as a backup might.
func (o oldFile) isUnused() bool {
	var stat unix.Stat_t
	if unix.Fstat(int(o.file.Fd()), &stat) != nil || stat.Nlink > 0 || !isOnLocalDisk(o.file) {
		return false
	}
	// Linux gives a write lease only to the one who alone has a file open.
	_, err := unix.FcntlInt(o.file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	return err == nil
}

// isOnLocalDisk is false for a folder that may be shared with another machine, whose readers a lease does not see.
func isOnLocalDisk(file *os.File) bool {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return true
	}
	return false
}

// close frees what is left of the file, if it has been replaced.
func (o oldFile) close() { _ = o.file.Close() }
