package rules

import (
	"net"
	"net/http"
	"path"
	"strconv"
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

// ApplyRequest adds a charge to the call for each limit that an HTTP request
// meets, at any depth.
func (s *Set) ApplyRequest(c *engine.Call, domain string, r *Request, cost int64) {
	var descriptors []Descriptor
	root := s.root(domain)
	if root != nil {
		descriptors = root.describe(r.value, nil, nil)
	}
	for i := range descriptors {
		descriptors[i].Cost = cost
	}
	s.applyEach(c, root, descriptors)
}

// describe appends a descriptor for each rule under n that a request meets. given
// has the request's value for a key, and above has the entries that led to n.
func (n *node) describe(given func(*choice) string, above []Entry, descriptors []Descriptor) []Descriptor {
	follow := func(c *choice, value string, child *node) {
		entries := append(above[:len(above):len(above)], Entry{c.key, value})
		if child.isRule() {
			descriptors = append(descriptors, Descriptor{Entries: entries})
		}
		descriptors = child.describe(given, entries, descriptors)
	}
	for _, c := range n.choices {
		text := given(c)
		value, child := c.read(text)
		if value != "" && child != nil {
			follow(c, value, child)
		}
		// To some applications an escaped slash divides a path, and to others it does not.
		if c.part.Kind == Path && strings.Contains(text, "%") {
			if value, other := c.read(escapedSlash.Replace(text)); other != nil && other != child {
				follow(c, value, other)
			}
		}
	}
	return descriptors
}

// escapedSlash escapes one again, so that decoding leaves it as it was.
var escapedSlash = strings.NewReplacer("%2f", "%252F", "%2F", "%252F")

// read gives a value the one spelling that its source has, and picks its descriptor.
func (c *choice) read(text string) (value string, picked *node) {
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
		value = cleanPath(text)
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
		if value, _ := c.read(entries[i].Value); value != "" {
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

func (r *Request) value(c *choice) string {
	switch c.part.Kind {
	case Client:
		return r.Client
	case Method:
		return r.Method
	case Host:
		return r.Host
	case Path:
		return r.Target
	case Header:
		return r.Header.Get(c.part.Name)
	case Query:
		return queryValue(r.Target, c.part.Name)
	case Cookie:
		return cookieValue(r.Header, c.part.Name)
	}
	if r.Other == nil {
		return ""
	}
	return r.Other(c.key)
}

func cleanHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimRight(strings.Trim(host, "[]"), "."))
}

// cleanPath gives all spellings of a target's path one form.
func cleanPath(target string) string {
	if end := strings.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	if !strings.HasPrefix(target, "/") {
		// Only an absolute URL has a path besides. * and host:port have none.
		_, rest, absolute := strings.Cut(target, "://")
		if !absolute {
			return ""
		}
		_, target, _ = strings.Cut(rest, "/")
		target = "/" + target
	}
	return path.Clean(unescape(target))
}

// unescape leaves a bad escape as it is. Package url would refuse the whole
// text, and a client could then hide it from the rules by adding one.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '%' && i+2 < len(text) {
			if code, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				b, i = byte(code), i+2
			}
		}
		decoded = append(decoded, b)
	}
	return string(decoded)
}

// queryValue returns the first value that is not empty. It is as lenient as the
// application behind might be, which url.ParseQuery is not.
func queryValue(target, name string) string {
	target, _, _ = strings.Cut(target, "#")
	_, query, _ := strings.Cut(target, "?")
	for pair := range strings.SplitSeq(strings.ReplaceAll(query, "+", " "), "&") {
		if key, value, _ := strings.Cut(pair, "="); value != "" && unescape(key) == name {
			return unescape(value)
		}
	}
	return ""
}

// cookieValue is lenient too: net/http drops a cookie that has an unusual byte.
func cookieValue(header http.Header, name string) string {
	for _, line := range header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			key, value, _ := strings.Cut(pair, "=")
			value = strings.Trim(value, ` "`+"\t")
			if value != "" && strings.TrimSpace(key) == name {
				return unescape(value)
			}
		}
	}
	return ""
}
