package rules

import (
	"maps"
	"net/netip"
	"net/textproto"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
	if root := s.root(domain); root != nil {
		for key, source := range root.sources {
			parts[key] = source.Part
		}
	}
	return parts
}

// HasSources reports whether a domain exists, and can be applied to an HTTP request.
func (s *Set) HasSources(domain string) bool {
	root := s.root(domain)
	return root != nil && len(root.sources) > 0
}

// ReadsHeader reports whether a header, by its canonical name, is the source of one of a domain's keys or costs.
func (s *Set) ReadsHeader(domain, name string) bool {
	header := Part{Header, name}
	return slices.Contains(slices.Collect(maps.Values(s.Sources(domain))), header) ||
		slices.ContainsFunc(s.Costs(domain), func(cost *Cost) bool { return cost.Source == header })
}

func (l *loader) sources(root *domainRoot, f field) {
	if !f.present() || isNull(f.value) {
		return
	}
	if f.value.Kind != yaml.MappingNode {
		l.fail(f.line, "sources must be a mapping", `write a line for each key, as in "ip: client"`)
		return
	}
	for i := 0; i+1 < len(f.value.Content) && !l.stopped; i += 2 {
		line := f.value.Content[i].Line
		key, _ := l.literal(field{"a key of sources", line, l.resolve(f.value.Content[i])})
		part, ok := l.part(field{"the source of " + quote(key), line, l.resolve(f.value.Content[i+1])})
		earlier, taken := root.sources[key]
		switch {
		case !ok:
		case taken && earlier.Part != part:
			l.fail(line, "key "+quote(key)+" has another source at "+earlier.String(), "keep one")
		default:
			root.sources[key] = source{part, l.here(line)}
		}
	}
}

// token is HTTP's form for the names of headers and cookies.
var token = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

func isName(kind PartKind, name string) bool {
	if strings.ContainsAny(name, `"'`) {
		return false
	}
	return kind == Query || token.MatchString(name)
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
	case !isName(part.Kind, words[1]):
		l.fail(f.line, quote(words[1])+" cannot be the name of a "+string(part.Kind), "write the name alone, with no colon or quotes")
		return part, false
	}
	part.Name = words[1]
	if part.Kind == Header {
		part.Name = textproto.CanonicalMIMEHeaderKey(part.Name)
	}
	if part == (Part{Header, "Host"}) {
		part = Part{Kind: Host}
	}
	return part, true
}

// bindSources gives each key of each domain its part. It comes last, because a
// merged domain may have its sources in one file and its rules in another.
func (l *loader) bindSources() {
	for _, name := range slices.Sorted(maps.Keys(l.set.domains)) {
		root := l.set.domains[name]
		if len(root.sources) == 0 {
			continue
		}
		used := map[string]bool{}
		if most := l.bind(&root.node, root.sources, used); most > MaxDescriptors {
			at := l.defined[name]
			l.errors.add(Problem{at.path, at.line, "one HTTP request could meet " + strconv.Itoa(most) + " descriptors, and the most is " + strconv.Itoa(MaxDescriptors), "use fewer keys side by side"})
		}
		for key, source := range root.sources {
			if !used[key] {
				l.warnings.add(Problem{source.path, source.line, "no descriptor has the key " + quote(key), "correct the name, or remove it from sources"})
			}
		}
	}
}

// bind returns the most descriptors with a limit that a request can meet under n.
func (l *loader) bind(n *node, sources map[string]source, used map[string]bool) (most int) {
	for _, c := range n.choices {
		if at := c.all[0].mentioned; sources[c.key].Kind == "" && !used[c.key] {
			l.warnings.add(Problem{at.path, at.line, "key " + quote(c.key) + " has no source, so no HTTP request meets its rules", "add it to sources, unless only other callers use it"})
		}
		c.part, used[c.key] = sources[c.key].Part, true
		deepest := 0
		for _, child := range c.all {
			l.checkValue(child, c.part)
			below := l.bind(child, sources, used)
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
		l.warnings.add(Problem{n.mentioned.path, n.mentioned.line, quote(n.value) + " matches no HTTP request, as " + cause, remedy})
	}
	switch {
	case n.value == "":
	case part.Kind == Bearer && !tokenHashForm.MatchString(n.value) && !isWildcard(n.value):
		// The value is a secret, so the warning leaves it out.
		l.warnings.add(Problem{n.mentioned.path, n.mentioned.line, "this value matches no request, as bearer gives a token's hash", "write " + quote(tokenHash(n.value))})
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
