package accesslog

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A table reads the rows of CSV that follow its header.
type table struct {
	names  []string
	header Place
	rows   *csv.Reader
	// input keeps a quote that is never closed from taking in the rest of the log.
	input io.LimitedReader
	line  int // where the last row began
}

// openTable returns nil unless the line is a header with a time column.
func openTable(line string, place Place, rest io.Reader) *table {
	for _, separator := range ",\t;|" {
		names, err := newCSVReader(strings.NewReader(line), separator).Read()
		if err != nil {
			continue
		}
		names = trimCells(names, 0)
		if slices.ContainsFunc(names, isTimeColumn) {
			t := &table{names: names, header: place, input: io.LimitedReader{R: rest}, line: place.Line}
			t.rows = newCSVReader(&t.input, separator)
			return t
		}
	}
	return nil
}

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

// trimCells drops the white space around cells, and the empty cells at the end of a row that is wider than width.
func trimCells(cells []string, width int) []string {
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	for len(cells) > width && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func (t *table) place(lineAfterHeader int) Place {
	return Place{t.header.Log, t.header.Line + lineAfterHeader}
}

// next returns the next row that can be read, and gives the others to skip.
func (t *table) next(skip func(Place, error)) (*Entry, error) {
	for {
		t.input.N = maxLineBytes
		cells, err := t.rows.Read()
		if t.input.N == 0 {
			return nil, fmt.Errorf("the row after line %d is longer than 1 MiB: look for a quote that is not closed", t.line)
		}
		if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			t.line = t.place(malformed.Line).Line
			for line := malformed.StartLine; line <= malformed.Line; line++ {
				skip(t.place(line), fmt.Errorf("%w, in the row that starts on line %d", malformed.Err, t.place(malformed.StartLine).Line))
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		line, _ := t.rows.FieldPos(0)
		e := &Entry{Place: t.place(line), names: t.names, values: trimCells(cells, len(t.names))}
		t.line = e.Place.Line
		if t.isFiller(e.values) {
			continue
		}
		if len(e.values) != len(t.names) {
			skip(e.Place, fmt.Errorf("the header has %d columns, and this row has %d", len(t.names), len(e.values)))
			continue
		}
		if err = e.readColumns(); err == nil {
			return e, nil
		}
		skip(e.Place, err)
	}
}

// isFiller reports whether a row is empty, or is the header again, as where files were joined.
func (t *table) isFiller(cells []string) bool {
	return slices.Equal(cells, t.names) || !slices.ContainsFunc(cells, func(cell string) bool { return cell != "" })
}
