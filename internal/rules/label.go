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
func fileLabel(parent string, n *node) string {
	return boundLabel(string(appendLabel([]byte(parent), n.key, n.value)))
}

// WholeLabel is Label however long it is, as Envoy's service has it.
func (r *Rule) WholeLabel() string {
	var label []byte
	for _, n := range r.path {
		label = appendLabel(label, n.key, n.value)
	}
	if len(label) <= maxLabelBytes {
		return r.Label
	}
	if r.listed {
		label = append(append(label, ':'), r.Name...)
	}
	return string(label)
}

// boundLabel cuts a long label, and ends it in a checksum that tells it from its siblings.
func boundLabel(label string) string {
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
	mu     sync.Mutex
	byRule map[ruleID]map[string]bool
	total  int
}

// A ruleID is what metrics know a rule by, and so identifies it across reloads.
type ruleID struct{ domain, label string }

func (r *Rule) id() ruleID { return ruleID{r.Domain, r.Label} }

// detail returns the rule's label with a request's values in it, or "" if the
// rule asks for none, or they would not make a good label.
func (r *Rule) detail(entries []Entry) string {
	if !r.valued {
		return ""
	}
	label := make([]byte, 0, maxLabelBytes+2)
	for i, n := range r.path {
		value := n.value
		if !n.shared && (r.detailed || n.valueToMetric) {
			value = entries[i].Value
		}
		if len(label)+len(n.key)+len(value) > maxLabelBytes {
			return ""
		}
		label = appendLabel(label, n.key, value)
	}
	if r.listed {
		label = append(append(label, ':'), r.Name...)
	}
	if len(label) > maxLabelBytes || !utf8.Valid(label) || bytes.ContainsFunc(label, unicode.IsControl) {
		return ""
	}
	return string(label)
}

// Labels implements engine.Rule. It gives the detail while the bounds allow.
func (r *Rule) Labels(detail string) (domain, rule string) {
	if detail == "" || detail == r.Label || !r.labels.admit(r.id(), detail) {
		return r.Domain, r.Label
	}
	return r.Domain, detail
}

// admit reports whether a rule has the label, or has now been given it.
func (b *labelBook) admit(id ruleID, label string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	labels := b.byRule[id]
	if labels[label] {
		return true
	}
	if len(labels) >= maxLabelsPerRule || b.total >= maxLabels {
		return false
	}
	if labels == nil {
		labels = map[string]bool{}
		b.byRule[id] = labels
	}
	labels[label] = true
	b.total++
	return true
}

func newLabelBook() *labelBook { return &labelBook{byRule: map[ruleID]map[string]bool{}} }
