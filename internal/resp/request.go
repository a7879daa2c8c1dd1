package resp

import (
	"bytes"
	"io"
	"math"
	"strings"
)

const (
	// MaxHeld and MaxArgs bound the part of a request that is held in memory.
	MaxHeld = 1 << 20
	MaxArgs = 1 << 16

	maxLine = 64 << 10 // Redis's PROTO_INLINE_MAX_SIZE

	// Redis takes no larger request from a client that has not signed in.
	maxUnauthenticatedArgs = 10
	maxUnauthenticatedBulk = 16 << 10
)

// A ProtocolError is Redis's own words for malformed input. The input is left
// unread, from the start of the request or of the argument being passed.
type ProtocolError string

func (e ProtocolError) Error() string { return "ERR Protocol error: " + string(e) }

// Unauthenticated reports whether the request was only too large for a client that has not signed in.
func (e ProtocolError) Unauthenticated() bool { return strings.HasPrefix(string(e), "unauthenticated") }

// A Request is valid until the Requests that it came from reads again.
type Request struct {
	// Args are views of the buffer. A blank request has none.
	Args []string
	// Raw is the bytes that Args came from.
	Raw []byte
	// Left counts the arguments past MaxHeld or MaxArgs. If there are any, Rest
	// must be called before Next.
	Left int
}

// Requests reads a client's side of the protocol.
type Requests struct {
	buffer
	// MaxBulk is the longest argument that is not a ProtocolError.
	MaxBulk int64
	// MaxHeld starts as the constant of that name.
	MaxHeld int32
	// SignedIn, if set, is asked before a request is read that is too large for a
	// client that has not. Earlier Requests are still valid then.
	SignedIn func() (bool, error)

	request Request
	spans   []span
}

type span struct{ from, to int32 }

// NewRequests calls before each time that it is about to wait for src. Earlier
// Requests are valid until before returns.
func NewRequests(src io.Reader, before func() error) *Requests {
	return &Requests{buffer: buffer{src: src, before: before}, MaxBulk: math.MaxInt64 - 2, MaxHeld: MaxHeld}
}

// Next returns the next request. It parses each byte once, however the bytes arrive.
func (r *Requests) Next() (*Request, error) {
	if cap(r.request.Args) > 256 || cap(r.spans) > 256 {
		r.spans, r.request.Args = nil, nil
	}
	if len(r.unread()) == 0 {
		r.request.Raw = nil
		clear(r.request.Args[:cap(r.request.Args)])
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	if r.data[r.start] != '*' {
		return r.nextInline()
	}
	count, at, ok, err := r.header(0, "too big mbulk count string")
	if err != nil {
		return nil, err
	}
	if !ok || count > math.MaxInt32 {
		return nil, ProtocolError("invalid multibulk length")
	}
	if count > maxUnauthenticatedArgs {
		if err := r.refuseUnauthenticated("unauthenticated multibulk length"); err != nil {
			return nil, err
		}
	}
	r.spans = r.spans[:0]
	for ; count > 0 && len(r.spans) < MaxArgs; count-- {
		size, from, err := r.bulkHeader(at)
		if err == nil && size > maxUnauthenticatedBulk {
			err = r.refuseUnauthenticated("unauthenticated bulk length")
		}
		if err != nil {
			return nil, err
		}
		if size > int64(r.MaxHeld)-int64(from) {
			break
		}
		// Like Redis, this skips the two bytes after a bulk unseen.
		for at = from + int(size) + 2; at > len(r.data)-r.start; {
			if err := r.fill(); err != nil {
				return nil, err
			}
		}
		r.spans = append(r.spans, span{int32(from), int32(at - 2)})
	}
	req := &r.request
	req.Raw, req.Args, req.Left = r.unread()[:at], req.Args[:0], int(max(count, 0))
	text := View(req.Raw)
	for _, s := range r.spans {
		req.Args = append(req.Args, text[s.from:s.to])
	}
	r.start += at
	return req, nil
}

func (r *Requests) refuseUnauthenticated(problem ProtocolError) error {
	if r.SignedIn == nil {
		return nil
	}
	signedIn, err := r.SignedIn()
	if err == nil && !signedIn {
		return problem
	}
	return err
}

// Unfinished reports whether only part of a request has come. It is for the source, while that is read.
func (r *Requests) Unfinished() bool { return r.Midway() || len(r.unread()) > 0 }

// Rest moves the arguments that were left to *dst, as they arrive.
func (r *Requests) Rest(dst *[]byte) error {
	for ; r.request.Left > 0; r.request.Left-- {
		size, from, err := r.bulkHeader(0)
		if err == nil {
			err = r.pass(dst, int64(from))
		}
		if err == nil {
			err = r.pass(dst, size+2)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Midway reports whether the last request has arguments that Rest has not passed.
func (r *Requests) Midway() bool { return r.request.Left > 0 }

func (r *Requests) bulkHeader(at int) (size int64, next int, err error) {
	size, next, ok, err := r.header(at, "too big bulk count string")
	switch {
	case err != nil:
		return 0, 0, err
	case r.data[r.start+at] != '$':
		return 0, 0, ProtocolError("expected '$', got '" + View(r.unread()[at:at+1]) + "'")
	case !ok || size < 0 || size > r.MaxBulk:
		return 0, 0, ProtocolError("invalid bulk length")
	}
	return size, next, nil
}

// header parses the line at an offset into the unread bytes: a type byte, a
// number, CR and any one byte.
func (r *Requests) header(at int, tooLong ProtocolError) (n int64, next int, ok bool, err error) {
	if line := r.data[r.start+at:]; len(line) >= 5 && line[0] >= '$' && line[1]-'1' < 9 {
		if line[2] == '\r' {
			return int64(line[1] - '0'), at + 4, true, nil
		}
		if line[3] == '\r' && line[2]-'0' < 10 {
			return int64(line[1]-'0')*10 + int64(line[2]-'0'), at + 5, true, nil
		}
	}
	end, err := r.find(at, '\r', tooLong)
	for err == nil && end+2 > len(r.unread()) {
		err = r.fill()
	}
	if err != nil {
		return 0, 0, false, err
	}
	n, ok = ParseInt(r.unread()[min(at+1, end):end])
	return n, end + 2, ok, nil
}

// find returns the offset of the first c from at on. Redis searches with strchr,
// so it finds nothing after a NUL.
func (r *Requests) find(at int, c byte, tooLong ProtocolError) (int, error) {
	for from, blind := at, false; ; {
		part := r.unread()[from:]
		end := bytes.IndexByte(part, c)
		if end >= 0 {
			part = part[:end]
		}
		if blind = blind || bytes.IndexByte(part, 0) >= 0; end >= 0 && !blind {
			return from + end, nil
		}
		if from = len(r.unread()); from-at > maxLine {
			return 0, tooLong
		}
		if err := r.fill(); err != nil {
			return 0, err
		}
	}
}
