package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 1 << 20
	bufferBytes  = 32 << 10
	gzipMagic    = "\x1f\x8b"
)

var (
	errLongLine = errors.New("the line is longer than 1 MiB")
	errLoneCR   = errors.New("the line has a CR inside it: end lines with LF or CRLF")
	errUnknown  = errors.New("it is in no format that replay knows: describe such lines with --pattern, or name a CSV header's time with --column time=COLUMN")
	errNoMatch  = errors.New("it does not match --pattern")
	errPiece    = errors.New("the log ends before the last piece of a line")
)

// A Log is the bytes of a log, which may be compressed with gzip, and its name for messages.
type Log struct {
	Name string
	io.Reader
}

// Options take the place of guesses.
type Options struct {
	// TimeColumn has the time at which each request came.
	TimeColumn string
	// Pattern is the layout of every line. Its named groups are the columns.
	Pattern *regexp.Regexp
}

// A Reader gives one log's entries in the order in which they were written.
type Reader struct {
	// Skipped has the lines that are not requests, or could not be read.
	Skipped Skipped

	text    *bufio.Reader
	place   Place // of the last line read
	pattern *regexp.Regexp
	clock   clock
	wrapped unwrapper

	entry   Entry
	repeats int // how many more times to give the entry
	// started says that an entry has been read, so that no line can be a CSV header.
	started bool
	table   *table   // once a CSV header has been read
	w3c     []string // the names in the last #Fields directive
}

// Open starts to read a log.
func Open(log Log, options Options) (*Reader, error) {
	raw := bufio.NewReaderSize(log, bufferBytes)
	var content io.Reader = raw
	magic, err := raw.Peek(len(gzipMagic))
	if string(magic) == gzipMagic {
		content, err = gzip.NewReader(raw)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, readError(log.Name, err)
	}
	return &Reader{
		text:  bufio.NewReaderSize(transform.NewReader(content, unicode.BOMOverride(transform.Nop)), maxLineBytes),
		place: Place{Log: log.Name}, pattern: options.Pattern, clock: clock{column: options.TimeColumn},
		wrapped: unwrapper{pieces: map[string][]byte{}},
	}, nil
}

func readError(log string, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: the gzip file is cut short: copy it again, or pipe what zcat makes of it", log)
	}
	return fmt.Errorf("%s: %w", log, err)
}

// Next returns an entry that is good until the next call, or nil at the end. A log with lines,
// but no entry, is an error.
func (r *Reader) Next() (*Entry, error) {
	if r.repeats > 0 {
		r.repeats--
		return &r.entry, nil
	}
	err := r.read()
	if err == nil {
		r.started, r.repeats = true, r.wrapped.times-1
		return &r.entry, nil
	}
	if !errors.Is(err, io.EOF) {
		return nil, readError(r.place.Log, err)
	}
	for range r.wrapped.pieces {
		r.Skipped.Add(r.place, errPiece)
	}
	if !r.started && r.Skipped.Lines > 0 {
		return nil, r.Skipped.Err(r.place.Log)
	}
	return nil, nil
}

// read fills in the entry from the next line that has one.
func (r *Reader) read() error {
	for r.table == nil {
		inner, err := r.readUnwrapped()
		if err != nil {
			return err
		}
		// A pattern may describe what looks like a wrapping around a blank line or a directive.
		isFiller := inner == "" || r.readDirective(inner)
		if isFiller && r.pattern == nil {
			continue
		}
		if err = r.parseLayers(); err == nil {
			return nil
		}
		if !r.started && errors.Is(err, errUnknown) {
			r.openTable()
		}
		if r.table == nil && !isFiller {
			r.Skipped.Add(r.place, err)
		}
	}
	return r.readRow()
}

// readUnwrapped returns the next whole line, out of its wrappings.
func (r *Reader) readUnwrapped() (string, error) {
	for {
		line, err := r.readLine()
		if err != nil {
			return "", err
		}
		if r.wrapped.unwrap(line) {
			return r.wrapped.inner(), nil
		}
	}
}

// openTable starts on CSV, if the last line is a header.
func (r *Reader) openTable() {
	// Bars may divide the columns, and then the first is not the name of a container.
	inner := r.wrapped.inner()
	if isWrapped := len(r.wrapped.layers) > 1 && strings.Contains(inner, ","); isWrapped {
		r.table = openTable(inner, r.place, &lineStream{next: r.readUnwrapped}, r.clock.isTimeColumn)
	} else {
		r.table = openTable(r.wrapped.layers[0], r.place, r.text, r.clock.isTimeColumn)
	}
}

func (r *Reader) readRow() error {
	e := &r.entry
	for {
		if err := r.table.next(e, r.Skipped.Add); err != nil {
			return err
		}
		err := r.complete(e)
		if err == nil {
			return nil
		}
		r.Skipped.Add(e.Place, err)
	}
}

// readDirective reports whether a line is one of W3C's directives.
func (r *Reader) readDirective(line string) bool {
	if line[0] != '#' || !directive.MatchString(line) || strings.Contains(line, "\r") {
		return false
	}
	if names, found := strings.CutPrefix(line, fieldsDirective); found {
		r.w3c = strings.Fields(names)
	}
	return true
}

// parseLayers reads the innermost layer of a line. A user's pattern may also describe one of the
// others, since a log's own time looks like a wrapping.
func (r *Reader) parseLayers() error {
	problem := errNoMatch
	program := r.wrapped.program
	for _, line := range slices.Backward(r.wrapped.layers) {
		e := &r.entry
		e.clearColumns()
		e.Place, e.Program = r.place, program
		err := r.parse(line, e)
		if err == nil {
			err = r.complete(e)
		}
		if err == nil || r.pattern == nil {
			return err
		}
		if !errors.Is(err, errNoMatch) {
			problem = err
		}
		program = "" // what seemed to be one is a part of the line
	}
	return problem
}

// parse gives an entry its columns and its format.
func (r *Reader) parse(line string, e *Entry) (err error) {
	switch {
	case len(line) > maxLineBytes:
		return errLongLine
	case strings.Contains(line, "\r"):
		return errLoneCR
	case r.pattern != nil:
		if !e.match(r.pattern, line) {
			return errNoMatch
		}
		e.format = formatBySigns(e.names, patternFormat)
		return nil
	case looksLikeJSON(line):
		err = e.readJSON(line)
		e.format = formatBySigns(e.names, jsonFormat)
		return err
	case r.w3c != nil:
		err = e.readW3C(line, r.w3c)
		e.format = formatBySigns(e.names, plainW3CFormat)
		return err
	}
	e.format = commonFormat
	if err = e.readCommon(line); !errors.Is(err, errUnknown) {
		return err
	}
	for _, f := range formats {
		if f.layout != nil && e.match(f.layout, line) {
			e.format = f
			return nil
		}
	}
	return errUnknown
}

// complete works out the rest of an entry from its columns.
func (r *Reader) complete(e *Entry) error {
	if e.format.check != nil {
		if err := e.format.check(e); err != nil {
			return err
		}
	}
	e.joinDateAndTime()
	err := r.clock.set(e)
	if errors.Is(err, errNoTime) {
		return fmt.Errorf("%w: use --column time=COLUMN with one of %s", err, List(e.names))
	}
	return err
}

// readLine returns "" for a line that it has skipped.
func (r *Reader) readLine() (string, error) {
	line, err := r.text.ReadSlice('\n')
	tooLong := errors.Is(err, bufio.ErrBufferFull)
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = r.text.ReadSlice('\n')
	}
	lastLine := errors.Is(err, io.EOF) && len(line) > 0
	if err != nil && !lastLine {
		return "", err
	}
	r.place.Line++
	if tooLong {
		r.Skipped.Add(r.place, errLongLine)
		return "", nil
	}
	// A log that was truncated under its writer starts with NULs.
	return string(bytes.TrimLeft(bytes.TrimRight(line, "\r\n"), " \x00")), nil
}
