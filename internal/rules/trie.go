package rules

import (
	"math/bits"
	"slices"
)

// A direction says from which end a trie reads its strings.
type direction bool

const (
	forward  direction = false
	backward direction = true
)

// at returns the byte i places from d's end of s.
func (d direction) at(s string, i int) byte {
	if d == backward {
		return s[len(s)-1-i]
	}
	return s[i]
}

// cut splits off the n bytes at d's end of s.
func (d direction) cut(s string, n int) (head, rest string) {
	if d == backward {
		return s[len(s)-n:], s[:len(s)-n]
	}
	return s[:n], s[n:]
}

// A trie is a radix tree that finds which of its strings begin, or end, a text.
// Every call on one trie must use the same direction.
type trie[T any] struct {
	edge     string    // the bytes between the parent and this node
	children []trie[T] // in the order of their initials
	initials byteSet   // the leading byte of each child's edge
	value    T         // zero where no string ends
}

type byteSet [4]uint64

func (s *byteSet) add(b byte) { s[b/64] |= 1 << (b % 64) }

func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

// below counts the members less than b.
func (s *byteSet) below(b byte) int {
	n := bits.OnesCount64(s[b/64] & (1<<(b%64) - 1))
	for _, word := range s[:b/64] {
		n += bits.OnesCount64(word)
	}
	return n
}

// entry returns the value for s, which it adds if need be. The pointer is good until the next call.
func (t *trie[T]) entry(s string, d direction) *T {
	for s != "" {
		initial := d.at(s, 0)
		i := t.initials.below(initial)
		if !t.initials.has(initial) {
			t.initials.add(initial)
			t.children = slices.Insert(t.children, i, trie[T]{edge: s})
		}
		t = &t.children[i]
		common := 0
		for common < min(len(s), len(t.edge)) && d.at(s, common) == d.at(t.edge, common) {
			common++
		}
		if common < len(t.edge) {
			head, rest := d.cut(t.edge, common)
			t.edge = rest
			*t = trie[T]{edge: head, children: []trie[T]{*t}}
			t.initials.add(d.at(rest, 0))
		}
		_, s = d.cut(s, common)
	}
	return &t.value
}

// step returns the child whose edge is at d's end of text, or nil, and the text beyond that edge.
func (t *trie[T]) step(text string, d direction) (*trie[T], string) {
	if text == "" || t.children == nil || !t.initials.has(d.at(text, 0)) {
		return nil, ""
	}
	child := &t.children[t.initials.below(d.at(text, 0))]
	if len(child.edge) > len(text) {
		return nil, ""
	}
	head, rest := d.cut(text, len(child.edge))
	if len(head) > 1 && head != child.edge {
		return nil, ""
	}
	return child, rest
}
