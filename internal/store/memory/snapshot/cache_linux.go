package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// dropCache frees the system's copy in memory of a file's first bytes, if they are on the disk.
func dropCache(file *os.File, bytes int64) {
	_ = unix.Fadvise(int(file.Fd()), 0, bytes, unix.FADV_DONTNEED) // only advice
}
