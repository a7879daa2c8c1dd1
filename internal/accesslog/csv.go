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
	format *format
	rows   *csv.Reader
	// input keeps a quote that is never closed from taking in the rest of the log.
	input io.LimitedReader
	line  int // where the last row began
}

// openTable returns nil unless the line is a header with a time column.
func openTable(line string, place Place, rest io.Reader, isTimeColumn func(string) bool) *table {
	for _, separator := range ",\t;|" {
		names, err := newCSVReader(strings.NewReader(line), separator).Read()
		if err != nil {
			continue
		}
		names = trimCells(names, 0)
		if slices.ContainsFunc(names, isTimeColumn) {
			t := &table{names: names, header: place, format: formatBySigns(names, csvFormat), input: io.LimitedReader{R: rest}, line: place.Line}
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

// next fills in the entry's place, format and columns from the next row that can be read, and gives the others to skip.
func (t *table) next(e *Entry, skip func(Place, error)) error {
	for {
		t.input.N = maxLineBytes
		cells, err := t.rows.Read()
		if t.input.N == 0 {
			return fmt.Errorf("the row after line %d is longer than 1 MiB: look for a quote that is not closed", t.line)
		}
		if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			t.line = t.place(malformed.Line).Line
			for line := malformed.StartLine; line <= malformed.Line; line++ {
				skip(t.place(line), fmt.Errorf("%w, in the row that starts on line %d", malformed.Err, t.place(malformed.StartLine).Line))
			}
			continue
		}
		if err != nil {
			return err
		}
		line, _ := t.rows.FieldPos(0)
		*e = Entry{Place: t.place(line), format: t.format, names: t.names, values: trimCells(cells, len(t.names))}
		t.line = e.Place.Line
		switch {
		case !slices.ContainsFunc(e.values, func(cell string) bool { return cell != "" }): // an empty row
		case len(e.values) != len(t.names):
			skip(e.Place, widthError(len(t.names), len(e.values)))
		case t.isHeader(e.values):
			t.names = e.values
		default:
			return nil
		}
	}
}

func widthError(header, row int) error {
	return fmt.Errorf("the header has %d columns, and this row has %d", header, row)
}

// isHeader reports whether a row has the header's names again, in any order, as where files were joined.
func (t *table) isHeader(cells []string) bool {
	return !slices.ContainsFunc(t.names, func(name string) bool { return !slices.Contains(cells, name) })
}

// A lineStream is an io.Reader of the lines that next gives.
type lineStream struct {
	next func() (string, error)
	rest strings.Reader
}

func (s *lineStream) Read(p []byte) (int, error) {
	if s.rest.Len() == 0 {
		line, err := s.next()
		if err != nil {
			return 0, err
		}
		s.rest.Reset(line + "\n")
	}
	return s.rest.Read(p)
}
