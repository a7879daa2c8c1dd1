package rules

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// This file finds near misses. A hint shows a value from the rules only if the request
// has that value but for letter case or spaces, since other values may name other customers.

const (
	maxListedNames = 5
	// Longer texts and descriptors get no hints, which bounds the work.
	maxHintBytes   = 256
	maxHintEntries = 6
)

// names lists the names that may follow n.
func (n *node) names() string {
	names := slices.Sorted(maps.Keys(n.children))
	if len(names) > maxListedNames {
		return quoteAll(names[:maxListedNames], " or ") + " or another name"
	}
	return quoteAll(names, " or ")
}

func (s *Set) domainHint(domain string) string {
	if s == nil {
		return ""
	}
	if near, how := nearName(domain, s.domains); how != "" {
		return "; " + quote(near) + " differs " + how
	}
	return ""
}

// hint returns the likeliest near miss, or "".
func (t *trail) hint() string {
	isLong := func(e Entry) bool { return len(e.Name) > maxHintBytes || len(e.Value) > maxHintBytes }
	if slices.ContainsFunc(t.entries, isLong) {
		return ""
	}
	switch stopped := t.matched() < len(t.entries); {
	case stopped && t.last.children[t.entries[t.matched()].Name] == nil:
		return cmp.Or(t.valueHint(), t.orderHint(), t.nameHint(), t.depthHint())
	case stopped, !t.last.hasRule && len(t.last.children) > 0:
		return cmp.Or(t.valueHint(), t.orderHint())
	}
	return t.valueHint()
}

// valueHint also looks at the entries that matched only as "any other value".
func (t *trail) valueHint() string {
	parents := slices.Concat([]*node{&t.root.node}, t.last.path)
	for i, n := range parents[:min(len(parents), len(t.entries))] {
		e := t.entries[i]
		c := n.children[e.Name]
		if c == nil || c.pick(e.Value) != c.bare {
			continue
		}
		if near, how := c.nearValue(e.Value); near != nil {
			return quoteEntry(Entry{e.Name, near.value}) + " at " + near.mentioned.String() + " would match but for " + how
		}
	}
	return ""
}

// nearValue finds a sibling that would take the value, but for what it returns.
func (c *choice) nearValue(value string) (near *node, how string) {
	trimmed := strings.TrimSpace(value)
	if n := c.pick(trimmed); n != c.bare {
		return n, "the spaces around the value"
	}
	lower := strings.ToLower(trimmed)
	for text, n := range c.exact {
		isFirst := near == nil || text < near.value // so that the map's order does not show
		if isFirst && fitsPattern(lower, strings.ToLower(strings.TrimSpace(text))) {
			near = n
		}
	}
	switch {
	case near == nil:
		return nil, ""
	case fitsPattern(trimmed, strings.TrimSpace(near.value)):
		return near, "the spaces around the rule's value"
	case trimmed != value:
		return near, "letter case and the spaces around the value"
	}
	return near, "letter case"
}

// fitsPattern matches a value against one descriptor's, which may have stars.
func fitsPattern(value, pattern string) bool {
	first, last := strings.IndexByte(pattern, '*'), strings.LastIndexByte(pattern, '*')
	if first < 0 {
		return value == pattern
	}
	rest, starts := strings.CutPrefix(value, pattern[:first])
	middle, ends := strings.CutSuffix(rest, pattern[last+1:])
	return starts && ends && containsInOrder(middle, pattern[first:last])
}

func (t *trail) nameHint() string {
	if near, how := nearName(t.entries[t.matched()].Name, t.last.children); how != "" {
		return quote(near) + " differs " + how
	}
	return ""
}

// nearName finds the known name that is likeliest to be meant, and says how it differs.
func nearName[T any](name string, known map[string]T) (near, how string) {
	if len(name) > maxHintBytes {
		return "", ""
	}
	trimmed := strings.TrimSpace(name)
	for _, candidate := range slices.Sorted(maps.Keys(known)) {
		switch {
		case candidate == trimmed:
			return candidate, "only in the spaces around it"
		case strings.EqualFold(candidate, name):
			return candidate, "only in letter case"
		case strings.EqualFold(candidate, trimmed):
			return candidate, "only in letter case and the spaces around it"
		case how == "" && isMisspelling(trimmed, candidate):
			near, how = candidate, "a little in spelling"
		}
	}
	return near, how
}

// isMisspelling allows one slip in a short name, and two, such as swapped letters, in a longer one.
func isMisspelling(name, known string) bool {
	slips := min(len(name)/2, 2)
	lengthsDiffer := max(len(name)-len(known), len(known)-len(name)) > slips
	return !lengthsDiffer && levenshtein.Distance(name, known, nil) <= slips
}

func (t *trail) orderHint() string {
	if len(t.entries) > maxHintEntries {
		return ""
	}
	names, found := t.root.orderThatMatches(t.entries)
	if !found {
		return ""
	}
	return "the entries match a rule in another order: " + quoteAll(names, ", ")
}

// orderThatMatches returns the entries' names, in an order that leads from n to a rule.
func (n *node) orderThatMatches(entries []Entry) (names []string, found bool) {
	if len(entries) == 0 {
		return nil, n.hasRule
	}
	for i, e := range entries {
		next := n.children[e.Name].pick(e.Value)
		if next == nil {
			continue
		}
		if rest, found := next.orderThatMatches(slices.Concat(entries[:i], entries[i+1:])); found {
			return append([]string{e.Name}, rest...), true
		}
	}
	return nil, false
}

// depthHint is for a name that the rules have at another level.
func (t *trail) depthHint() string {
	e := t.entries[t.matched()]
	if t.matched() > 0 && t.root.children[e.Name] != nil {
		return quote(e.Name) + " starts a descriptor of its own, so put AND before it"
	}
	if t.last.hasRule {
		return "the entries before it match " + t.last.rule.cited()
	}
	hasName := func(n *node) bool { return n.key == e.Name }
	for _, rule := range t.set.rules {
		if rule.Domain == t.root.name && slices.ContainsFunc(rule.path, hasName) {
			return "the rule at " + rule.Place() + " takes these names in one descriptor: " + quoteAll(rule.Keys(), ", ")
		}
	}
	return ""
}

// requestHint is for entries that list the parts of an HTTP request. It names the descriptors that those make.
func (root *domainRoot) requestHint(entries []Entry) string {
	if len(root.sources) == 0 || len(entries) > maxHintEntries {
		return ""
	}
	given := func(c *choice) string {
		at := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == c.key && len(e.Value) <= maxHintBytes })
		if at < 0 {
			return ""
		}
		return entries[at].Value
	}
	var met []string
	descriptors := root.describe(given, usualReading, nil, nil)
	scope{domainRoot: root}.walk(descriptors, nil, func(h hit) {
		var words []string
		for _, e := range descriptors[h.position] {
			words = append(words, quoteEntry(e))
		}
		if h.key != "" {
			met = append(met, strings.Join(words, " "))
		}
	})
	if len(met) == 0 {
		return ""
	}
	return "an HTTP request with these values is limited as " + strings.Join(slices.Compact(met), " AND ")
}
