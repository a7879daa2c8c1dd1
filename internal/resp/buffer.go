// Package resp frames Redis's protocol in streams: requests as Redis itself
// parses them, and replies in RESP2 and RESP3. It holds only bytes that have
// arrived, never what a header announces.
package resp

import (
	"io"
	"strings"
	"sync"
	"unsafe"
)

const (
	smallSize = 4 << 10
	largeSize = 64 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}

// A buffer is small while its connection is idle, and large while bytes come
// faster than they are taken.
type buffer struct {
	src    io.Reader
	before func() error

	data   []byte // data[start:] is unread
	start  int
	small  []byte
	filled bool // the last read filled data
}

func (b *buffer) unread() []byte { return b.data[b.start:] }

// fill reads once. It ends the life of every view into the buffer, and so calls
// before first.
func (b *buffer) fill() error {
	if b.before != nil {
		if err := b.before(); err != nil {
			return err
		}
	}
	b.makeRoom()
	for {
		n, err := b.src.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		b.filled = len(b.data) == cap(b.data)
		if n > 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (b *buffer) makeRoom() {
	unread, old := b.unread(), b.data
	switch {
	case !b.filled && len(unread) < smallSize/2:
		if b.small == nil {
			b.small = make([]byte, smallSize)
		}
		b.data = b.small
	case len(unread) <= largeSize/2 && cap(old) != largeSize:
		b.data = largeBuffers.Get().(*[largeSize]byte)[:]
	case len(unread) == cap(old):
		b.data = make([]byte, 2*cap(old))
	case b.start == 0:
		return
	}
	b.data, b.start = append(b.data[:0], unread...), 0
	if cap(old) == largeSize && cap(b.data) != largeSize {
		largeBuffers.Put((*[largeSize]byte)(old[:largeSize]))
	}
}

// pass moves n bytes to *dst, or drops them if dst is nil. before, or src, may
// empty *dst whenever it is called.
func (b *buffer) pass(dst *[]byte, n int64) error {
	for {
		part := b.unread()
		part = part[:min(int64(len(part)), n)]
		if dst != nil {
			*dst = append(*dst, part...)
		}
		b.start += len(part)
		if n -= int64(len(part)); n == 0 {
			return nil
		}
		if err := b.fill(); err != nil {
			return err
		}
	}
}

// PassAll moves the rest of the stream to *dst, unframed, until it fails or ends.
func (b *buffer) PassAll(dst *[]byte) error {
	for {
		if err := b.pass(dst, 1<<62); err != nil {
			return err
		}
	}
}

// View is data as a string, with no copy. It is valid while data is unchanged.
func View(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// ParseInt takes the integers that Redis does: no plus sign and no leading zero.
func ParseInt[T string | []byte](text T) (int64, bool) {
	negative := len(text) > 1 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 19 || text[0] == '0' && (negative || len(text) > 1) {
		return 0, false
	}
	var n uint64
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n < 1<<63
}

// Keep copies arguments out of a connection's buffer.
func Keep(args []string) []string {
	kept := make([]string, len(args))
	for i, arg := range args {
		kept[i] = strings.Clone(arg)
	}
	return kept
}

// Recycle empties a buffer, and lets go of one that is far larger than its last use.
func Recycle(b []byte) []byte {
	if cap(b) > 8<<10 && len(b) < cap(b)/64 || cap(b) > 1<<20 {
		return nil
	}
	return b[:0]
}
