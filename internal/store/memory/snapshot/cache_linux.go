package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// dropCache frees the system's copy in memory of what has been synced of a file.
func dropCache(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
}
