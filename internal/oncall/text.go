package oncall

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"
)

// printable returns a name or a key as it is if it reads plainly, and else in quotes,
// with Go's escapes. So nothing in it can steer a terminal, and its ends can be seen.
func printable(text string) string {
	if text == "" || text != strings.TrimSpace(text) || text[0] == '"' {
		return strconv.Quote(text)
	}
	return sentence(text)
}

// sentence is printable for text that may have quotes of its own.
func sentence(text string) string {
	isHidden := func(r rune) bool { return !strconv.IsPrint(r) }
	if !utf8.ValidString(text) || strings.ContainsFunc(text, isHidden) {
		return strconv.Quote(text)
	}
	return text
}

// table lines up rows of printable cells. The last cell of a row may be of any width.
func table(rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // a Builder takes everything
	}
	_ = w.Flush()
	return out.String()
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
