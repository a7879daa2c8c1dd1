package rules

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	maxLabelBytes    = 128
	maxLabelsPerRule = 100
	maxLabels        = 10_000
)

// fileLabel extends a parent's label with a descriptor, in Envoy's form: key_value.key.
// A long label is cut, and ends in a checksum that tells it from its siblings.
func fileLabel(parent string, n *node) string {
	label := string(appendLabel([]byte(parent), n.key, n.value))
	if len(label) <= maxLabelBytes {
		return label
	}
	sum := fmt.Sprintf("~%08x", crc32.ChecksumIEEE([]byte(label)))
	return strings.ToValidUTF8(label[:maxLabelBytes-len(sum)], "") + sum
}

func appendLabel(label []byte, name, value string) []byte {
	if len(label) > 0 {
		label = append(label, '.')
	}
	label = append(label, name...)
	if value != "" {
		label = append(append(label, '_'), value...)
	}
	return label
}

// A labelBook bounds the labels that hold requests' values. A metric's series live as
// long as the process, so the book forgets nothing and passes from each Set to the next.
type labelBook struct {
	mu     sync.RWMutex
	byRule map[ruleID]map[string]string // each label maps to itself, to be reused without a copy
	total  int
}

// A ruleID is what metrics know a rule by, and so identifies it across reloads.
type ruleID struct{ domain, label string }

func (r *Rule) id() ruleID { return ruleID{r.Domain, r.Label} }

// label returns the label for a descriptor that matched r.
func (b *labelBook) label(r *Rule, entries []Entry) string {
	if !r.valued {
		return r.Label
	}
	label := make([]byte, 0, maxLabelBytes+2)
	for i, n := range r.path {
		value := n.value
		if !n.shared && (r.detailed || n.valueToMetric) {
			value = entries[i].Value
		}
		if len(label)+len(n.key)+len(value) > maxLabelBytes {
			return r.Label
		}
		label = appendLabel(label, n.key, value)
	}
	if len(label) > maxLabelBytes || string(label) == r.Label {
		return r.Label
	}

	b.mu.RLock()
	labels := b.byRule[r.id()]
	known, ok := labels[string(label)]
	full := b.full(labels)
	b.mu.RUnlock()
	switch {
	case ok:
		return known
	case full, !utf8.Valid(label), bytes.ContainsFunc(label, unicode.IsControl):
		return r.Label
	}
	return b.admit(r, string(label))
}

func (b *labelBook) full(labels map[string]string) bool {
	return len(labels) >= maxLabelsPerRule || b.total >= maxLabels
}

func (b *labelBook) admit(r *Rule, label string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	labels := b.byRule[r.id()]
	if known, ok := labels[label]; ok {
		return known
	}
	if b.full(labels) {
		return r.Label
	}
	if labels == nil {
		labels = map[string]string{}
		b.byRule[r.id()] = labels
	}
	labels[label] = label
	b.total++
	return label
}

func newLabelBook() *labelBook {
	return &labelBook{byRule: map[ruleID]map[string]string{}}
}
