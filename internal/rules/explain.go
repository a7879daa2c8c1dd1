package rules

import (
	"cmp"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// An Explanation says what the rules make of each descriptor of a request.
// A descriptor has either some Limits or one Miss.
type Explanation struct {
	Limits []Applied
	Misses []Miss
}

// Applied is a limit that applies to the descriptor at a position.
type Applied struct {
	Position int
	Rule     *Rule
	Key      string
	Limit    algorithm.Limit
}

// A Miss is a descriptor that no limit applies to.
type Miss struct {
	Position int
	Cause    Cause
	// Entry is the position of the entry at which matching stopped. It is the number
	// of entries if all of them matched.
	Entry int
	// Reason says the same in words, and adds any near miss. It has no control characters.
	Reason string
}

// A Cause is why no limit applies.
type Cause uint8

// The causes.
const (
	NoSuchDomain  Cause = iota
	NoSuchName          // no descriptor at that level has the entry's name
	NoSuchValue         // some have its name, and none takes its value
	TooDeep             // there are more entries than levels
	TooShallow          // the limits are at a deeper level
	Exempt              // the descriptor that matches has no limit
	UnlimitedRule       // its rule says so
	Replaced            // by a rule that another descriptor matches
)

// limits returns the limits that Apply would charge, in the same order. Descriptors
// that come to one key each have it.
func (s *Set) limits(domain string, descriptors [][]Entry) (matches []Applied) {
	root := s.root(domain)
	if root == nil {
		return nil
	}
	descriptors = root.respellAll(descriptors)
	replacers := root.replacers(descriptors)
	for position, entries := range descriptors {
		for rule := root.find(entries).firstRule(); rule != nil; rule = rule.next {
			if !rule.Unlimited && replacers[rule.Name] == nil {
				matches = append(matches, Applied{position, rule, rule.key(entries), rule.limit})
			}
		}
	}
	return matches
}

// Explain is limits, with a reason for each descriptor that has none. It keeps none of its arguments.
func (s *Set) Explain(domain string, descriptors [][]Entry) Explanation {
	x := Explanation{Limits: s.limits(domain, descriptors)}
	for position := range descriptors {
		if !slices.ContainsFunc(x.Limits, func(m Applied) bool { return m.Position == position }) {
			miss := s.miss(domain, descriptors, position)
			miss.Position = position
			x.Misses = append(x.Misses, miss)
		}
	}
	return x
}

// replacers maps the name of each rule that a request replaces to a rule that does so.
func (n *node) replacers(descriptors [][]Entry) map[string]*Rule {
	replacers := map[string]*Rule{}
	for _, entries := range descriptors {
		for rule := n.find(entries).firstRule(); rule != nil; rule = rule.next {
			for _, name := range rule.replaces {
				replacers[name] = rule
			}
		}
	}
	return replacers
}

func (s *Set) miss(domain string, descriptors [][]Entry, position int) Miss {
	root := s.root(domain)
	if root == nil {
		return Miss{Cause: NoSuchDomain, Reason: "the rules have no domain " + quote(domain) + s.domainHint(domain)}
	}
	given := descriptors[position]
	descriptors = root.respellAll(descriptors)
	entries := descriptors[position]
	t := trail{set: s, domain: domain, entries: entries, nodes: []*node{&root.node}}
	for _, e := range entries {
		next := t.last().children[e.Name].pick(e.Value)
		if next == nil {
			break
		}
		t.nodes = append(t.nodes, next)
	}
	miss := Miss{Entry: t.matched()}
	if t.matched() < len(entries) {
		miss.Cause, miss.Reason = t.stopped()
	} else {
		miss.Cause, miss.Reason = t.ended(root.replacers(descriptors))
	}
	if hint := cmp.Or(root.requestHint(given), t.hint(miss.Cause)); hint != "" {
		miss.Reason += "; " + hint
	}
	return miss
}

// A trail is how far a descriptor's entries lead in a domain.
type trail struct {
	set     *Set
	domain  string
	entries []Entry
	// nodes has the root, and then the node for each entry that matched.
	nodes []*node
}

func (t *trail) matched() int { return len(t.nodes) - 1 }

func (t *trail) last() *node { return t.nodes[t.matched()] }

func quoteEntry(e Entry) string { return quote(e.Name + "=" + e.Value) }

// stopped is for a trail that left some entries over.
func (t *trail) stopped() (Cause, string) {
	n, e := t.last(), t.entries[t.matched()]
	reason := "matching stopped at " + quoteEntry(e) + ": "
	switch {
	case n.children[e.Name] != nil:
		return NoSuchValue, reason + "no rule has that value for " + quote(e.Name)
	case len(n.children) > 0:
		return NoSuchName, reason + "the rules expect " + n.names() + " there"
	case t.matched() == 0:
		return NoSuchName, reason + "the domain has no descriptors"
	}
	return TooDeep, reason + "the rules end at " + quoteEntry(t.entries[t.matched()-1])
}

// ended is for a trail that used every entry.
func (t *trail) ended(replacers map[string]*Rule) (Cause, string) {
	if len(t.entries) == 0 {
		return TooShallow, "the descriptor has no entries"
	}
	n, e := t.last(), quoteEntry(t.entries[len(t.entries)-1])
	switch {
	case !n.hasRule && len(n.children) > 0:
		return TooShallow, "matching stopped after " + e + ", which has no limit: the rules expect " + n.names() + " after it"
	case !n.hasRule:
		return Exempt, e + " matches the descriptor at " + n.defined.String() + ", which has no limit"
	}
	for rule := &n.rule; rule != nil; rule = rule.next {
		if by := replacers[rule.Name]; by != nil {
			return Replaced, e + " matches " + rule.cited() + ", which is replaced by " + by.cited()
		}
	}
	return UnlimitedRule, e + " matches " + n.rule.cited() + ", which is unlimited"
}

func (r *Rule) cited() string { return "rule " + quote(r.Label) + " at " + r.Place() }
