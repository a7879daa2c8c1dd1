package rules

import "strings"

func isWildcard(value string) bool { return strings.Contains(value, "*") }

// A wildcardIndex finds the first of many patterns that matches a value without trying
// them all. It files prefix*inner*suffix by its prefix, then by its suffix, then by one
// piece of the inner part, and tries only the patterns whose three are all in the value.
type wildcardIndex struct {
	byPrefix trie[trie[bucket]]
}

// A bucket holds the patterns that have one prefix and one suffix.
type bucket struct {
	plain  *node       // the first that has nothing but stars between them, if any
	pieces *pieceIndex // the others
}

// A pieceIndex files each pattern under the piece that the fewest before it were filed under.
type pieceIndex struct {
	byPiece trie[[]pattern] // each list in the file's order
	filed   map[string]int  // the length of each list
}

type pattern struct {
	inner string // between the first star and the last
	node  *node
}

// precedes reports whether n comes before a sibling in the files, or that is nil.
func (n *node) precedes(sibling *node) bool { return sibling == nil || n.position < sibling.position }

func (w *wildcardIndex) add(n *node) {
	first, last := strings.IndexByte(n.value, '*'), strings.LastIndexByte(n.value, '*')
	p := pattern{inner: strings.Trim(n.value[first:last], "*"), node: n}
	b := w.byPrefix.entry(n.value[:first], forward).entry(n.value[last+1:], backward)
	if p.inner == "" {
		if b.plain == nil {
			b.plain = n
		}
		return
	}
	if b.pieces == nil {
		b.pieces = &pieceIndex{filed: map[string]int{}}
	}
	b.pieces.add(p)
}

func (x *pieceIndex) add(p pattern) {
	rarest := ""
	for piece := range strings.SplitSeq(p.inner, "*") {
		if piece != "" && (rarest == "" || x.filed[piece] < x.filed[rarest]) {
			rarest = piece
		}
	}
	x.filed[rarest]++
	list := x.byPiece.entry(rarest, forward)
	*list = append(*list, p)
}

// first returns the descriptor of the earliest pattern that matches value, or nil.
func (w *wildcardIndex) first(value string) (best *node) {
	if w == nil {
		return nil
	}
	for p, rest := &w.byPrefix, value; p != nil; p, rest = p.step(rest, forward) {
		for s, middle := &p.value, rest; s != nil; s, middle = s.step(middle, backward) {
			if plain := s.value.plain; plain != nil && plain.precedes(best) {
				best = plain
			}
			if pieces := s.value.pieces; pieces != nil {
				best = pieces.earliest(middle, best)
			}
		}
	}
	return best
}

// earliest returns the first of best and the patterns that match middle,
// which is a value without the bucket's prefix and suffix.
func (x *pieceIndex) earliest(middle string, best *node) *node {
	// Without this, a value that repeats a piece would cost the square of its length.
	tried := map[*[]pattern]bool{}
	for i := range len(middle) {
		for t, rest := x.byPiece.step(middle[i:], forward); t != nil; t, rest = t.step(rest, forward) {
			if t.value != nil && !tried[&t.value] {
				tried[&t.value] = true
				best = earliestOf(t.value, middle, best)
			}
		}
	}
	return best
}

func earliestOf(patterns []pattern, middle string, best *node) *node {
	for _, p := range patterns {
		if !p.node.precedes(best) {
			break
		}
		if containsInOrder(middle, p.inner) {
			return p.node
		}
	}
	return best
}

// containsInOrder reports whether text holds the star-separated pieces, one after another.
// Taking each at its earliest place leaves the most for the rest, so one pass decides.
func containsInOrder(text, pieces string) bool {
	for piece := range strings.SplitSeq(pieces, "*") {
		var found bool
		if _, text, found = strings.Cut(text, piece); !found {
			return false
		}
	}
	return true
}
