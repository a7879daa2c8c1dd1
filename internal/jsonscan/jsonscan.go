// Package jsonscan finds one member of a response's JSON as the body passes by, in a
// fixed amount of memory. Decoders hold at least each whole string, and a response's can be huge.
package jsonscan

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
)

// A Scanner is written a body, which may be gzipped. No write fails.
type Scanner struct {
	member memberScanner
	events eventScanner
	// text takes the body once it is decompressed.
	text io.Writer

	began      bool
	compressed *io.PipeWriter // nil unless the body is gzipped
	unzipped   chan struct{}  // closed when nothing more is written to text
}

// New returns a Scanner for the member at the end of a path of names. It finds nothing in a body
// that has a type other than JSON or server-sent events, since a client may have chosen its text.
func New(path []string, contentType string) *Scanner {
	s := &Scanner{member: memberScanner{path: path}}
	s.events.data = &s.member
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	switch {
	case strings.TrimSpace(mediaType) == "text/event-stream":
		s.text = &s.events
	case mediaType == "" || strings.Contains(mediaType, "json"):
		s.text = &s.member
	default:
		s.text, s.began = io.Discard, true
	}
	return s
}

// gzipStart is gzip's first byte, which starts no JSON and no event. Content-Encoding would not
// tell: a middleware further out may have set it, for compression that is yet to be done.
const gzipStart = 0x1f

func (s *Scanner) Write(p []byte) (int, error) {
	if !s.began && len(p) > 0 {
		s.began = true
		if p[0] == gzipStart {
			s.startUnzipping()
		}
	}
	if s.compressed == nil {
		return s.text.Write(p)
	}
	_, _ = s.compressed.Write(p) // fails once the gzip has proved to be damaged
	return len(p), nil
}

func (s *Scanner) startUnzipping() {
	r, w := io.Pipe()
	s.compressed, s.unzipped = w, make(chan struct{})
	go func() {
		defer close(s.unzipped)
		defer r.Close()
		if text, err := gzip.NewReader(r); err == nil {
			_, _ = io.CopyBuffer(s.text, text, make([]byte, 4096)) // what came before any damage counts
		}
	}()
}

// End must be called after the last write. It returns the member's last number or string, or "" if
// there was none. done reports that a stream of events has said that it is over, as OpenAI's do.
func (s *Scanner) End() (value string, done bool) {
	if s.compressed != nil {
		_ = s.compressed.Close()
		<-s.unzipped
	}
	return s.member.found, s.events.done
}

// An eventScanner passes on the data of server-sent events.
type eventScanner struct {
	data *memberScanner
	// lineStart is the first few bytes of the line so far.
	lineStart []byte
	afterCR   bool
	done      bool
}

const dataField, lastEvent = "data:", "data: [DONE]"

func (e *eventScanner) Write(p []byte) (int, error) {
	for rest := p; ; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			e.addToLine(rest)
			return len(p), nil
		}
		e.addToLine(rest[:end])
		endsCRLF := rest[end] == '\n' && e.afterCR && len(e.lineStart) == 0
		if len(e.lineStart) == 0 && !endsCRLF {
			e.data.restart() // an empty line ends an event
		}
		e.done = e.done || string(e.lineStart) == lastEvent
		e.lineStart, e.afterCR, rest = e.lineStart[:0], rest[end] == '\r', rest[end+1:]
	}
}

func (e *eventScanner) addToLine(piece []byte) {
	restOfName := max(0, len(dataField)-len(e.lineStart))
	e.lineStart = appendUpTo(e.lineStart, piece, len(lastEvent)+1)
	if bytes.HasPrefix(e.lineStart, []byte(dataField)) {
		_, _ = e.data.Write(piece[restOfName:])
	}
}

// appendUpTo appends as much as leaves dst no longer than most.
func appendUpTo(dst, p []byte, most int) []byte {
	return append(dst, p[:min(len(p), most-len(dst))]...)
}
