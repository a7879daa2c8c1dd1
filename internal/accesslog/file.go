package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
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
	errUnknown  = errors.New("it is not a line of a common or combined access log, a JSON object, or a CSV header with a column named time, timestamp or ts")
)

// A Log is the bytes of a log, and its name for messages.
type Log struct {
	Name string
	io.Reader
}

// A file gives one log's entries in the order in which they were written.
type file struct {
	place   Place // of the last line read
	text    *bufio.Reader
	skipped *Skipped
	// started says that an entry has been read, so that no line can be a CSV header.
	started bool

	common commonParser
	json   jsonParser
	table  *table // once a header has been read
}

func openFile(log Log, skipped *Skipped) (*file, error) {
	raw := bufio.NewReaderSize(log, bufferBytes)
	var content io.Reader = raw
	magic, err := raw.Peek(len(gzipMagic))
	if string(magic) == gzipMagic {
		content, err = gzip.NewReader(raw)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, readError(log.Name, err)
	}
	text := transform.NewReader(content, unicode.BOMOverride(transform.Nop))
	return &file{place: Place{Log: log.Name}, text: bufio.NewReaderSize(text, bufferBytes), skipped: skipped}, nil
}

func readError(log string, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: the gzip file is cut short: copy it again, or pipe what zcat makes of it", log)
	}
	return fmt.Errorf("%s: %w", log, err)
}

// next returns nil at the end of the log.
func (f *file) next() (*Entry, error) {
	e, err := f.nextEntry()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, readError(f.place.Log, err)
	}
	return e, nil
}

func (f *file) nextEntry() (*Entry, error) {
	for f.table == nil {
		line, err := f.readLine()
		if err != nil {
			return nil, err
		}
		if line == "" {
			continue
		}
		e := &Entry{Place: f.place}
		if err = f.parse(line, e); err == nil {
			f.started = true
			return e, nil
		}
		if !f.started && errors.Is(err, errNotCommon) {
			f.table, err = openTable(line, f.place, f.text), errUnknown
		}
		if f.table == nil {
			f.skipped.Add(f.place, err)
		}
	}
	return f.table.next(f.skipped.Add)
}

func (f *file) parse(line string, e *Entry) error {
	switch {
	case strings.Contains(line, "\r"):
		return errLoneCR
	case looksLikeJSON(line):
		return f.json.parse(line, e)
	}
	return f.common.parse(line, e)
}

// readLine returns "" for a line that is blank, or that it has skipped.
func (f *file) readLine() (string, error) {
	line, err := f.text.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		if more, err = f.text.ReadSlice('\n'); len(line) <= maxLineBytes {
			line = append(line, more...)
		}
	}
	lastLine := errors.Is(err, io.EOF) && len(line) > 0
	if err != nil && !lastLine {
		return "", err
	}
	f.place.Line++
	if len(line) > maxLineBytes {
		f.skipped.Add(f.place, errLongLine)
		return "", nil
	}
	// A log that was truncated under its writer starts with NULs. A leading tab is an empty cell.
	return string(bytes.TrimLeft(bytes.TrimRight(line, " \t\r\n"), " \x00")), nil
}
