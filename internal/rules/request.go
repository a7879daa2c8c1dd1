package rules

import (
	"net/http"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// A Request is what sources can see of an HTTP request. An empty field is absent.
type Request struct {
	// Client is as package clientip gives it.
	Client       string
	Method, Host string
	// Target is as the client wrote it, with its query.
	Target string
	Header http.Header
	// Other, if set, gives the value of a key that has no source, and of a key or a cost whose source is context.
	Other func(key string) string
	// HoldsPermits says that the caller takes and frees the permits of concurrent limits, which are otherwise
	// skipped. No store can decide their charges in one call with others.
	HoldsPermits bool
}

// ApplyRequest adds a charge to the call for each limit that an HTTP request meets,
// at any depth. Where applications would read the request differently, it meets the
// limits of every reading, and each is charged once.
func (s *Set) ApplyRequest(c *engine.Call, domain string, r *Request, cost int64) {
	d, reader := s.scope(domain), newRequestReader(r)
	if d.denyRequestIfBanned(c, reader) {
		return
	}
	c.Unmatched = d.name
	// Each reading is walked apart, so that a rule of one cannot replace a rule of another.
	for more := true; more; more = reader.nextReading() {
		descriptors := d.describe(reader.value, reader.reading, nil, nil)
		unmatched := d.walk(descriptors, nil, func(h hit) {
			if h.key == "" || h.rule.Concurrent && !r.HoldsPermits {
				return
			}
			charge := c.Find(h.key)
			if charge == nil {
				charge = d.charge(c, &h, descriptors[h.position], cost)
				charge.Quota = h.rule.Quota
			}
			if named := h.rule.Cost; named != nil && named.Source.Kind != "" && cost > 0 {
				amount, _ := ParseAmount(reader.find(named.Source, named.Name))
				charge.Cost = max(charge.Cost, amount)
			}
		})
		if unmatched == "" {
			c.Unmatched = ""
		}
	}
}

// describe appends a descriptor for each rule under n that a request meets. given
// has the request's value for a key, and above has the entries that led to n.
func (n *node) describe(given func(*choice) string, how requestReading, above []Entry, descriptors [][]Entry) [][]Entry {
	for _, c := range n.choices {
		value, child := c.read(given(c), how)
		if value == "" || child == nil {
			continue
		}
		entries := append(slices.Clip(above), Entry{c.key, value})
		if child.isRule() {
			descriptors = append(descriptors, entries)
		}
		descriptors = child.describe(given, how, entries, descriptors)
	}
	return descriptors
}

// read spells a value, and picks its descriptor.
func (c *choice) read(text string, how requestReading) (value string, picked *node) {
	value = c.part.spell(text, how)
	if c.part.Kind == Path && value != "" {
		return c.pickPath(value, c.pick(value))
	}
	return value, c.pick(value)
}

// spell gives a value the one spelling that it has in a part.
func (p Part) spell(text string, how requestReading) string {
	switch p.Kind {
	case Client:
		if client, isAddress := clientip.Of(text); isAddress {
			return client
		}
	case Method:
		return strings.ToUpper(text)
	case Bearer:
		return bearerValue(text)
	case Constant:
		return p.Name
	case Host:
		return cleanHost(text)
	case Path:
		return cleanPath(text, how)
	}
	return text
}

// respell reads a caller's own entries as those of an HTTP request would be read, so
// that every door, and CL.EXPLAIN, come to the same counter.
func (root *domainRoot) respell(descriptors [][]Entry) [][]Entry {
	if len(root.sources) == 0 {
		return descriptors
	}
	respelled := make([][]Entry, len(descriptors))
	for position, given := range descriptors {
		entries := make([]Entry, len(given)) // slices.Clone would move the caller's to the heap
		copy(entries, given)
		for i, n := 0, &root.node; i < len(entries) && n != nil; i++ {
			c := n.children[entries[i].Name]
			if c == nil {
				break
			}
			if value, picked := c.read(entries[i].Value, usualReading); value != "" {
				entries[i].Value, n = value, picked
			} else {
				n = c.pick(entries[i].Value)
			}
		}
		respelled[position] = entries
	}
	return respelled
}

// pickPath also tries a clean path with a slash at its end, and takes the closer
// match. So /login and /login/ have one counter, whichever of them the rule names.
func (c *choice) pickPath(clean string, picked *node) (string, *node) {
	if clean == "/" || c.exact[clean] != nil {
		return clean, picked
	}
	slashed := clean + "/"
	if exact := c.exact[slashed]; exact != nil {
		return slashed, exact
	}
	if wildcard := c.wildcards.first(slashed); wildcard != nil && (picked == c.bare || wildcard.precedes(picked)) {
		return slashed, wildcard
	}
	return clean, picked
}
