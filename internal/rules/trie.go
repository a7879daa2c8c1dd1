package rules

import "strings"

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
	edge     string // the bytes between the parent and this node
	initials string // the leading byte of each child's edge
	children []trie[T]
	value    *T
}

// entry returns the value for s, which it adds if need be.
func (t *trie[T]) entry(s string, d direction) *T {
	for s != "" {
		i := strings.IndexByte(t.initials, d.at(s, 0))
		if i < 0 {
			i = len(t.children)
			t.initials += string([]byte{d.at(s, 0)})
			t.children = append(t.children, trie[T]{edge: s})
		}
		t = &t.children[i]
		common := 0
		for common < min(len(s), len(t.edge)) && d.at(s, common) == d.at(t.edge, common) {
			common++
		}
		if common < len(t.edge) {
			head, rest := d.cut(t.edge, common)
			t.edge = rest
			*t = trie[T]{edge: head, initials: string([]byte{d.at(rest, 0)}), children: []trie[T]{*t}}
		}
		_, s = d.cut(s, common)
	}
	if t.value == nil {
		t.value = new(T)
	}
	return t.value
}

// step returns the child whose edge is at d's end of text, or nil, and the text beyond that edge.
func (t *trie[T]) step(text string, d direction) (*trie[T], string) {
	if text == "" || t.initials == "" {
		return nil, ""
	}
	i := strings.IndexByte(t.initials, d.at(text, 0))
	if i < 0 {
		return nil, ""
	}
	child := &t.children[i]
	if len(child.edge) > len(text) {
		return nil, ""
	}
	head, rest := d.cut(text, len(child.edge))
	if len(head) > 1 && head != child.edge {
		return nil, ""
	}
	return child, rest
}
