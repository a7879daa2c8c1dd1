//go:build unix

package socket

import (
	"math"
	"syscall"
)

// MaxOpen is how many files and sockets the process may have open.
func MaxOpen() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
