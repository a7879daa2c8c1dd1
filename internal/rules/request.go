package rules

import (
	"net/http"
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
	// Other, if set, gives the value of a key that has no source.
	Other func(key string) string
}

// ApplyRequest adds a charge to the call for each limit that an HTTP request meets,
// at any depth. Where applications would read the request differently, it meets the
// limits of every reading, and each is charged once.
func (s *Set) ApplyRequest(c *engine.Call, domain string, r *Request, cost int64) {
	root, reader := s.root(domain), newRequestReader(r)
	s.applyReading(c, root, &reader, cost)
	for reader.nextReading() {
		// Each reading is matched apart, so that a rule of one cannot replace a rule of another.
		var other engine.Call
		s.applyReading(&other, root, &reader, cost)
		for _, charge := range other.Charges {
			if c.Find(charge.Key) == nil {
				c.Charges, c.Unmatched = append(c.Charges, charge), ""
			}
		}
	}
}

func (s *Set) applyReading(c *engine.Call, root *domainRoot, reader *requestReader, cost int64) {
	var descriptors []Descriptor
	if root != nil {
		descriptors = root.describe(reader.value, reader.reading, nil, nil)
	}
	for i := range descriptors {
		descriptors[i].Cost = cost
	}
	s.applyEach(c, root, descriptors)
}

// describe appends a descriptor for each rule under n that a request meets. given
// has the request's value for a key, and above has the entries that led to n.
func (n *node) describe(given func(*choice) string, how requestReading, above []Entry, descriptors []Descriptor) []Descriptor {
	for _, c := range n.choices {
		value, child := c.read(given(c), how)
		if value == "" || child == nil {
			continue
		}
		entries := append(above[:len(above):len(above)], Entry{c.key, value})
		if child.isRule() {
			descriptors = append(descriptors, Descriptor{Entries: entries})
		}
		descriptors = child.describe(given, how, entries, descriptors)
	}
	return descriptors
}

// read gives a value the one spelling that its source has, and picks its descriptor.
func (c *choice) read(text string, how requestReading) (value string, picked *node) {
	value = text
	switch c.part.Kind {
	case Client:
		if client, isAddress := clientip.Of(text); isAddress {
			value = client
		}
	case Method:
		value = strings.ToUpper(text)
	case Host:
		value = cleanHost(text)
	case Path:
		value = cleanPath(text, how)
		if value != "" {
			return c.pickPath(value, c.pick(value))
		}
	}
	return value, c.pick(value)
}

// respell reads a caller's own entries as those of an HTTP request would be read, so
// that every door, and CL.EXPLAIN, come to the same counter.
func (root *domainRoot) respell(given []Entry) []Entry {
	entries := make([]Entry, len(given)) // slices.Clone would move the caller's to the heap
	copy(entries, given)
	n := &root.node
	for i := 0; i < len(entries) && n != nil; i++ {
		c := n.children[entries[i].Name]
		if c == nil {
			break
		}
		if value, _ := c.read(entries[i].Value, usualReading); value != "" {
			entries[i].Value = value
		}
		n = c.pick(entries[i].Value)
	}
	return entries
}

func (root *domainRoot) respellAll(descriptors [][]Entry) [][]Entry {
	if len(root.sources) == 0 {
		return descriptors
	}
	respelled := make([][]Entry, len(descriptors))
	for i, entries := range descriptors {
		respelled[i] = root.respell(entries)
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
	if wildcard := c.wildcards.first(slashed); wildcard != nil && c.comesFirst(wildcard, picked) {
		return slashed, wildcard
	}
	return clean, picked
}

// comesFirst reports whether a wildcard outranks what another spelling picked.
func (c *choice) comesFirst(wildcard, picked *node) bool {
	return picked == nil || picked == c.bare || wildcard.position < picked.position
}
