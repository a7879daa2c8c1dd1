package terminal

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// JSON writes indented JSON in which no character is hidden, so that it cannot steer a terminal either.
func JSON(out io.Writer, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, text.String())
	return err
}

// formulaStart finds where a spreadsheet could see one: at the start of a cell, or after a
// semicolon, at which spreadsheets in many countries divide cells.
var formulaStart = regexp.MustCompile(`(^|;)([\s"]*[=+\-@])`)

// CSV writes rows whose cells stay text in a terminal and in a spreadsheet. What could start a formula gets an apostrophe before it.
func CSV(out io.Writer, rows [][]string) error {
	for _, row := range rows {
		for i, cell := range row {
			row[i] = formulaStart.ReplaceAllString(Safe(cell), "$1'$2")
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}
