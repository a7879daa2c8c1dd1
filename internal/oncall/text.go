package oncall

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// printable is terminal.Safe for a name or a key, whose ends must be seen too.
func printable(text string) string {
	if text == "" || text != strings.TrimSpace(text) || text[0] == '"' {
		return strconv.Quote(text)
	}
	return terminal.Safe(text)
}

// span shows milliseconds, rounded up to seconds from one second on.
func span(ms int64) string {
	const day = 24 * 60 * 60
	seconds := (ms + 999) / 1000
	switch {
	case ms < 0:
		return "forever"
	case ms == 0:
		return "-"
	case ms < 1000:
		return fmt.Sprintf("%dms", ms)
	case seconds >= day:
		return fmt.Sprintf("%dd%dh", seconds/day, seconds%day/3600)
	}
	return (time.Duration(seconds) * time.Second).String()
}

func count(n int64) string { return strconv.FormatInt(n, 10) }
