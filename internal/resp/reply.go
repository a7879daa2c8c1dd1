package resp

import (
	"bytes"
	"errors"
	"io"
	"math"
)

// ErrReply means that the server does not speak RESP2 or RESP3.
var ErrReply = errors.New("the server's reply is not RESP: check that it is Redis, and whether it needs TLS")

// Replies reads a server's side of the protocol. It keeps a count and no
// stack, so nesting costs it nothing.
type Replies struct{ buffer }

// NewReplies reads from src.
func NewReplies(src io.Reader) *Replies { return &Replies{buffer{src: src}} }

// Source changes the source, and keeps what has been read from the last.
func (r *Replies) Source(src io.Reader) { r.src = src }

// Peek returns the next frame's type byte.
func (r *Replies) Peek() (byte, error) {
	if !r.Buffered() {
		if err := r.fill(); err != nil {
			return 0, err
		}
	}
	return r.data[r.start], nil
}

// Buffered reports whether any bytes have arrived and not been taken.
func (r *Replies) Buffered() bool { return len(r.unread()) > 0 }

// Line returns the next frame's first line with its CRLF, and leaves it unread.
// It is valid until the next call of any method.
func (r *Replies) Line() ([]byte, error) { return r.lineAt(0) }

func (r *Replies) lineAt(at int) ([]byte, error) {
	for from := at; ; {
		unread := r.unread()
		if end := bytes.IndexByte(unread[from:], '\n'); end >= 0 {
			if from+end-at < 2 {
				return nil, ErrReply
			}
			return unread[at : from+end+1], nil
		}
		from = len(unread)
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

// Skip drops a line that Line returned.
func (r *Replies) Skip(line []byte) { r.start += len(line) }

// Length is the number in a bulk's or an aggregate's first line.
func Length(line []byte) (int64, bool) { return ParseInt(line[1 : len(line)-2]) }

// Kind returns the next frame's first element, if it is an aggregate that starts
// with a short bulk string, as messages to subscribers do. It takes nothing.
func (r *Replies) Kind() (string, error) {
	line, err := r.Line()
	if err != nil {
		return "", err
	}
	if n, _ := Length(line); n < 1 || line[0] != '*' && line[0] != '>' {
		return "", nil
	}
	at := len(line)
	if line, err = r.lineAt(at); err != nil {
		return "", err
	}
	size, ok := Length(line)
	if line[0] != '$' || !ok || size < 0 || size > 32 {
		return "", nil
	}
	for at += len(line); len(r.unread()) < at+int(size); {
		if err := r.fill(); err != nil {
			return "", err
		}
	}
	return View(r.unread()[at : at+int(size)]), nil
}

// Pass moves one frame to *dst as it arrives, with any attributes before it.
// The source may empty *dst whenever it is read.
func (r *Replies) Pass(dst *[]byte) error {
	for left, top := int64(1), true; left > 0; top = false {
		line, err := r.Line()
		if err != nil {
			return err
		}
		size := int64(len(line))
		left--
		switch line[0] {
		case '+', '-', ':', '_', ',', '#', '(':
		case '$', '=', '!':
			n, ok := Length(line)
			if !ok || n > math.MaxInt64/2 {
				return ErrReply
			}
			if n >= 0 {
				size += n + 2
			}
		case '*', '~', '>', '%', '|':
			n, ok := Length(line)
			if !ok || n > math.MaxUint32 {
				return ErrReply
			}
			left += max(n, 0)
			if line[0] == '%' || line[0] == '|' {
				left += max(n, 0)
			}
			// Neither takes the place of an element. Redis 6.2 and 7.0 can put
			// a push inside an array.
			if line[0] == '|' || line[0] == '>' && !top {
				left++
			}
		default:
			return ErrReply
		}
		if err := r.pass(dst, size); err != nil {
			return err
		}
	}
	return nil
}
