// Package terminal makes text fit to be shown in a terminal.
package terminal

import (
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// Safe returns text as it is if all of it can be seen, and else in quotes, with
// Go's escapes. So nothing in it can steer a terminal.
func Safe(text string) string {
	isHidden := func(r rune) bool { return !strconv.IsPrint(r) }
	if !utf8.ValidString(text) || strings.ContainsFunc(text, isHidden) {
		return strconv.Quote(text)
	}
	return text
}

// Table lines up rows of safe cells. The last cell of a row may be of any width.
func Table(rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = w.Write([]byte(strings.Join(row, "\t") + "\n")) // a Builder takes everything
	}
	_ = w.Flush()
	return out.String()
}
