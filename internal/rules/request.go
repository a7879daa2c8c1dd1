package rules

import (
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"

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
	if root := s.root(domain); root != nil {
		descriptors = root.describe(r, nil, cost, nil)
	}
	s.ApplyEach(c, domain, descriptors)
}

// describe appends a descriptor for each rule under n that the request meets.
// above has the entries that led to n.
func (n *node) describe(r *Request, above []Entry, cost int64, descriptors []Descriptor) []Descriptor {
	for _, c := range n.choices {
		value := r.value(c)
		if value == "" {
			continue
		}
		child := c.pick(value)
		if c.part.Kind == Path {
			value, child = c.pickPath(value, child)
		}
		if child == nil {
			continue
		}
		entries := append(above[:len(above):len(above)], Entry{c.key, value})
		if child.isRule() {
			descriptors = append(descriptors, Descriptor{Entries: entries, Cost: cost})
		}
		descriptors = child.describe(r, entries, cost, descriptors)
	}
	return descriptors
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
		return strings.ToUpper(r.Method)
	case Host:
		return cleanHost(r.Host)
	case Path:
		return cleanPath(r.Target)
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
