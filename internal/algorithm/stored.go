package algorithm

import (
	"strconv"
	"strings"
)

// This file has the terms on which a state becomes words, and back. The words are those that
// the algorithm's Lua stores, in order. docs/formats.md describes them.

// A Shift is what to add to a time on one clock, to get the same moment on another.
// It applies to the times of calls. It does not apply to windows, which the calendar fixes.
type Shift int64

// Apply keeps the time within what can be stored.
func (s Shift) Apply(time int64) int64 { return min(max(time+int64(s), 0), MaxInteger) }

// A Stored is a value to decode. Its words are views of a buffer, so a state must copy any that it keeps.
type Stored struct {
	Words []string
	Shift Shift
}

// IsPairs reports whether the value has words, and they pair up.
func (s Stored) IsPairs() bool { return len(s.Words) > 0 && len(s.Words)%2 == 0 }

// Scan is ScanNumbers for a value of one word.
func (s Stored) Scan(prefix string, numbers ...*int64) bool {
	return len(s.Words) == 1 && ScanNumbers(s.Words[0], prefix, numbers...)
}

// AppendNumbers appends the prefix, and then the numbers with colons between them.
func AppendNumbers(dst []byte, prefix string, numbers ...int64) []byte {
	dst = append(dst, prefix...)
	for i, n := range numbers {
		if i > 0 {
			dst = append(dst, ':')
		}
		dst = strconv.AppendInt(dst, n, 10)
	}
	return dst
}

// ScanNumbers undoes AppendNumbers. It reports whether the word has just that form, with no negative number.
func ScanNumbers(word, prefix string, numbers ...*int64) bool {
	rest, more := strings.CutPrefix(word, prefix)
	for _, number := range numbers {
		if !more {
			return false
		}
		var digits string
		digits, rest, more = strings.Cut(rest, ":")
		if digits == "" || digits[0] < '0' || digits[0] > '9' {
			return false // as ParseInt would, but with no error to allocate
		}
		var err error
		if *number, err = strconv.ParseInt(digits, 10, 64); err != nil {
			return false
		}
	}
	return !more
}

// An Encoder collects the words of a value. One serves key after key, and
// allocates only to grow, so that saving a store leaves no garbage to collect.
type Encoder struct {
	Shift Shift

	text []byte
	ends []int // of each word in text
}

// Add adds a word.
func (e *Encoder) Add(word []byte) { e.endWord(append(e.text, word...)) }

// AddText adds a word that is a prefix and a text.
func (e *Encoder) AddText(prefix, text string) { e.endWord(append(append(e.text, prefix...), text...)) }

// AddNumbers adds a word, as AppendNumbers makes it.
func (e *Encoder) AddNumbers(prefix string, numbers ...int64) {
	e.endWord(AppendNumbers(e.text, prefix, numbers...))
}

func (e *Encoder) endWord(text []byte) { e.text, e.ends = text, append(e.ends, len(text)) }

// Len is the number of words.
func (e *Encoder) Len() int { return len(e.ends) }

// Word returns a view of one.
func (e *Encoder) Word(i int) []byte {
	if i == 0 {
		return e.text[:e.ends[0]]
	}
	return e.text[e.ends[i-1]:e.ends[i]]
}

// Clear drops the words.
func (e *Encoder) Clear() { e.text, e.ends = e.text[:0], e.ends[:0] }

// TextOf is Object.Text for a state of one word.
func TextOf(object Object) (string, bool) {
	var e Encoder
	object.Encode(&e)
	return string(e.text), true
}
