//go:build unix

package rules

import "golang.org/x/sys/unix"

// stampOf uses the time of the last change of any kind, which no program can set back.
func stampOf(path string) stamp {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return stamp{path: path}
	}
	return stamp{path: path, inode: info.Ino, size: info.Size, changed: info.Ctim.Nano()}
}
