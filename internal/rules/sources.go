package rules

import (
	"fmt"
	"maps"
	"net/netip"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
)

// This file reads sources, which say where in an HTTP request each key is found.

// A Part is a part of an HTTP request. The zero value is none.
type Part struct {
	Kind PartKind
	Name string // of a header, a query parameter or a cookie, or a constant's text
}

// A PartKind is the first word of a source.
type PartKind string

// The kinds.
const (
	Client   PartKind = "client"
	Method   PartKind = "method"
	Host     PartKind = "host"
	Path     PartKind = "path"
	Header   PartKind = "header"
	Query    PartKind = "query"
	Cookie   PartKind = "cookie"
	Bearer   PartKind = "bearer"
	Constant PartKind = "constant"
	// Context is a value that a Go program has put in the request's context.
	Context PartKind = "context"
)

const partChoices = "use client, method, host, path, header NAME, query NAME, cookie NAME, bearer, constant TEXT or context"

// A source is a key's part, and where that was written.
type source struct {
	Part
	origin
}

// Sources returns the part that each of a domain's keys is found in.
func (s *Set) Sources(domain string) map[string]Part {
	parts := map[string]Part{}
	for key, source := range s.root(domain).sources {
		parts[key] = source.Part
	}
	return parts
}

// HasSources reports whether a domain exists, and can be applied to an HTTP request.
func (s *Set) HasSources(domain string) bool { return len(s.root(domain).sources) > 0 }

// ReadsHeader reports whether a header, by its canonical name, is the source of one of a domain's keys or costs.
func (s *Set) ReadsHeader(domain, name string) bool {
	header := Part{Header, name}
	for _, cost := range s.root(domain).costs {
		if cost.Source == header {
			return true
		}
	}
	return slices.Contains(slices.Collect(maps.Values(s.Sources(domain))), header)
}

func (l *loader) sources(all field) {
	for _, f := range l.definitions(all, "a key of sources", `write a line for each key, as in "ip: client"`) {
		key := f.name
		f.name = "the source of " + quote(key)
		part, ok := l.part(f)
		earlier, taken := l.root.sources[key]
		switch {
		case !ok:
		case taken && earlier.Part != part:
			l.fail(f.line, "key "+quote(key)+" has another source at "+earlier.String(), "keep one")
		default:
			l.root.sources[key], l.root.keys = source{part, l.here(f.line)}, append(l.root.keys, key)
		}
	}
}

// token is HTTP's form for the names of headers and cookies.
var token = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

// partName checks the name of a header, a query parameter or a cookie, and gives a header's its canonical form.
func (l *loader) partName(line int, kind PartKind, written string) (name string, ok bool) {
	if strings.ContainsAny(written, `"'`) || kind != Query && !token.MatchString(written) {
		l.fail(line, quote(written)+" cannot be the name of a "+string(kind), "write the name alone, with no colon or quotes")
		return "", false
	}
	if kind == Header {
		return textproto.CanonicalMIMEHeaderKey(written), true
	}
	return written, true
}

func (l *loader) part(f field) (part Part, ok bool) {
	text, ok := l.text(f)
	if !ok {
		return part, false
	}
	words := strings.Fields(text)
	if len(words) > 0 {
		part.Kind = PartKind(strings.ToLower(words[0]))
	}
	switch {
	case len(words) == 1 && slices.Contains([]PartKind{Client, Method, Host, Path, Bearer, Context}, part.Kind):
		return part, true
	case len(words) > 1 && part.Kind == Constant:
		return Part{Constant, strings.Join(words[1:], " ")}, true
	case len(words) != 2 || !slices.Contains([]PartKind{Header, Query, Cookie}, part.Kind):
		l.fail(f.line, "unknown source "+quote(text), partChoices)
		return part, false
	}
	part.Name, ok = l.partName(f.line, part.Kind, words[1])
	if part == (Part{Header, "Host"}) {
		part = Part{Kind: Host}
	}
	return part, ok
}

// bindSources gives each of the domain's keys its part.
func (l *loader) bindSources() {
	root := l.root
	slices.Sort(root.keys)
	root.keys = slices.Clone(slices.Compact(root.keys))
	if len(root.sources) == 0 {
		return
	}
	used := map[string]bool{}
	if most := l.bind(&root.node, used); most > MaxDescriptors {
		cause := fmt.Sprintf("one HTTP request could meet %d descriptors, and the most is %d", most, MaxDescriptors)
		l.errors.add(root.mentioned.problem(cause, "use fewer keys side by side"))
	}
	for key, source := range root.sources {
		if !used[key] {
			l.warnings.add(source.problem("no descriptor has the key "+quote(key), "correct the name, or remove it from sources"))
		}
	}
}

// bind returns the most descriptors with a limit that a request can meet under n.
func (l *loader) bind(n *node, used map[string]bool) (most int) {
	for _, c := range n.choices {
		c.part = l.root.sources[c.key].Part
		if c.part.Kind == "" && !used[c.key] {
			l.warnings.add(c.all[0].mentioned.problem("key "+quote(c.key)+" has no source, so no HTTP request meets its rules", "add it to sources, unless only other callers use it"))
		}
		used[c.key] = true
		deepest := 0
		for _, child := range c.all {
			l.checkValue(child, c.part)
			below := l.bind(child, used)
			if child.hasRule {
				below++
			}
			deepest = max(deepest, below)
		}
		most += deepest
	}
	return most
}

// checkValue warns of a value that no request can have.
func (l *loader) checkValue(n *node, part Part) {
	warn := func(cause, remedy string) {
		l.warnings.add(n.mentioned.problem(quote(n.value)+" matches no HTTP request, as "+cause, remedy))
	}
	switch {
	case n.value == "":
	case part.Kind == Bearer && !tokenHashForm.MatchString(n.value) && !isWildcard(n.value):
		// The value is a secret, so the warning leaves it out.
		l.warnings.add(n.mentioned.problem("this value matches no request, as bearer gives a token's hash", "write "+quote(tokenHash(n.value))))
	case part.Kind == Method && n.value != strings.ToUpper(n.value):
		warn("methods are read in upper case", "write "+quote(strings.ToUpper(n.value)))
	case part.Kind == Host && n.value != cleanHost(n.value):
		warn("hosts are read in lower case, with no port", "write "+quote(cleanHost(n.value)))
	case part.Kind == Path && !isCleanPath(n.value):
		warn("paths are decoded and cleaned, and have no query", "write "+quote(cleanPath("/"+n.value, usualReading)))
	case part.Kind == Client && isPartOfClient(n):
		warn("an IPv6 client is a whole /64", "use a cidr of /64 or shorter")
	}
}

func isCleanPath(value string) bool {
	if strings.HasPrefix(value, "*") {
		value = "/" + value
	}
	clean := cleanPath(value, usualReading)
	return value == clean || value == clean+"/"
}

func isPartOfClient(n *node) bool {
	if n.network.IsValid() {
		return n.network.Bits() > 64
	}
	address, err := netip.ParseAddr(n.value)
	return err == nil && address.Is6()
}
