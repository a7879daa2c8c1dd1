//go:build !unix

package socket

import "math"

// MaxOpen is how many files and sockets the process may have open.
func MaxOpen() int { return math.MaxInt32 }
