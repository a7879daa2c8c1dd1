package rules

import "cmp"

// This file says why no limit applies to a descriptor. No reason has a control character.

// A trail is how far a descriptor's entries lead in a domain.
type trail struct {
	set     *Set
	root    *domainRoot
	entries []Entry
	last    *node
}

// whyUnlimited takes a descriptor as it was given and as it was walked, and its hits, none of which applies.
func (s *Set) whyUnlimited(domain string, given, walked []Entry, hits []hit) string {
	root := s.root(domain)
	if !root.isKnown() {
		return "the rules have no domain " + quote(domain) + s.domainHint(domain)
	}
	t := trail{set: s, root: root, entries: walked, last: root.follow(walked)}
	var reason string
	if t.matched() < len(walked) {
		reason = t.stopped()
	} else {
		reason = t.ended(hits)
	}
	if hint := cmp.Or(root.requestHint(given), t.hint()); hint != "" {
		reason += "; " + hint
	}
	return reason
}

func (t *trail) matched() int { return len(t.last.path) }

func quoteEntry(e Entry) string { return quote(e.Name + "=" + e.Value) }

// stopped is for a trail that left some entries over.
func (t *trail) stopped() string {
	e := t.entries[t.matched()]
	reason := "matching stopped at " + quoteEntry(e) + ": "
	switch {
	case t.last.children[e.Name] != nil:
		return reason + "no rule has that value for " + quote(e.Name)
	case len(t.last.children) > 0:
		return reason + "the rules expect " + t.last.names() + " there"
	case t.matched() == 0:
		return reason + "the domain has no descriptors"
	}
	return reason + "the rules end at " + quoteEntry(t.entries[t.matched()-1])
}

// ended is for a trail that used every entry.
func (t *trail) ended(hits []hit) string {
	if len(t.entries) == 0 {
		return "the descriptor has no entries"
	}
	e := quoteEntry(t.entries[len(t.entries)-1])
	for _, h := range hits {
		if h.replacedBy != nil {
			return e + " matches " + h.rule.cited() + ", which is replaced by " + h.replacedBy.cited()
		}
	}
	switch {
	case len(hits) > 0:
		return e + " matches " + hits[0].rule.cited() + ", which is unlimited"
	case len(t.last.children) > 0:
		return "matching stopped after " + e + ", which has no limit: the rules expect " + t.last.names() + " after it"
	}
	return e + " matches the descriptor at " + t.last.defined.String() + ", which has no limit"
}

func (r *Rule) cited() string { return "rule " + quote(r.Label) + " at " + r.Place() }
