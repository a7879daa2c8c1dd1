// Package snapshot keeps the embedded store in a file. The file is Redis commands
// that make the store's keys, as docs/formats.md describes:
//
//	ECHO "cellproxy snapshot 1"
//	ECHO "saved 1800000000000"
//	SELECT 0
//	SET key 1800000004500000000
//	PEXPIREAT key 1800000004500
//	ECHO "crc32c 0a1b2c3d"
package snapshot

import (
	"fmt"
	"hash/crc32"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/resp"
)

const (
	// title is followed by the version.
	title = "cellproxy snapshot "
	// The first format has keys alone. The second starts with overrides and bans, and is written only
	// if there are some, so that an older release can load any other file.
	keysOnly, withOverrides = 1, 2
	// savedPrefix is followed by the Unix time in milliseconds at which the save began.
	savedPrefix = "saved "
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// trailer is the last command, given the checksum of all the bytes before it. Its length never varies.
func trailer(checksum uint32) []byte {
	return resp.AppendCommand(nil, "ECHO", fmt.Sprintf("crc32c %08x", checksum))
}

// clockTolerance is the least difference between two clocks that is made up for.
// Less may be only the time between reading one and reading the other.
const clockTolerance = time.Second

// shiftOf returns the shift to a clock that is ahead by some time, which may be negative.
func shiftOf(ahead time.Duration) algorithm.Shift {
	if ahead.Abs() < clockTolerance {
		return 0
	}
	return algorithm.Shift(ahead.Round(time.Millisecond).Milliseconds())
}
