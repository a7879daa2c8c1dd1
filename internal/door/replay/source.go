package replay

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A source finds one part of a request in each line of a log, and later puts it back in a request.
type source struct {
	// Part has no Kind for a key that has no source in the rules.
	rules.Part
	// keys are those that have this source. There is none if it is only a cost's before.
	keys []string
	// given, unless it is empty, is the column that --column names. It takes the place of any guess.
	given []string
	// guesses are the names that servers give to the part's column, and bare is a parameter's or a cookie's own.
	guesses, bare []string
	clients       *clientFinder // for rules.Client

	found             nameList // the columns that had a value
	redacted, missing int64    // lines
}

var cookieColumns = accesslog.HeaderColumns("Cookie")

func newSource(part rules.Part, trusted []netip.Prefix) *source {
	s := &source{Part: part}
	switch part.Kind {
	case rules.Client:
		s.clients = newClientFinder(trusted)
	case rules.Header:
		s.guesses = accesslog.HeaderColumns(part.Name)
	case rules.Query:
		s.guesses, s.bare = []string{"arg_" + part.Name}, []string{part.Name}
	case rules.Cookie:
		s.guesses, s.bare = []string{"cookie_" + part.Name, "Cookies." + part.Name}, []string{part.Name}
	}
	return s
}

// read returns the source's value in a line. For a parameter or a cookie that is NAME=VALUE, as often
// as the request had it, since package rules counts a repeated one in more than one way.
func (s *source) read(e *accesslog.Entry) (string, error) {
	cell := s.cellIn(e)
	value := s.valueIn(cell.Value)
	if isRedacted(value) || isRedacted(cell.Value) {
		s.redacted++
		return "", nil
	}
	if value == "" {
		s.missing++
		return "", nil
	}
	s.found.add(cell.Column)
	switch s.Kind {
	case rules.Client:
		return s.clients.find(e, value)
	case rules.Query:
		return s.ownPairs(cell.Value, "&"), nil
	case rules.Cookie:
		return s.ownPairs(cell.Value, ";"), nil
	}
	return value, nil
}

// ownPairs drops the other parameters or cookies, which may be redacted, or be given by --column.
func (s *source) ownPairs(text, separator string) string {
	pairs := slices.DeleteFunc(strings.Split(text, separator), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		unescaped, _ := url.QueryUnescape(name)
		return strings.TrimSpace(name) != s.Name && unescaped != s.Name
	})
	return strings.Join(pairs, separator)
}

func (s *source) cellIn(e *accesslog.Entry) accesslog.Cell {
	if s.given != nil {
		return s.paired(e.Find(s.given...))
	}
	// A site may add a column for a header to a server's format, but a stock column, such as size, is no part of the request.
	if e.Custom() || s.Kind == "" || s.Kind == rules.Header {
		if cell := cmp.Or(e.Find(s.keys...), e.Find(s.bare...)); cell.Value != "" {
			return s.paired(cell)
		}
	}
	if cell := e.Find(s.guesses...); cell.Value != "" {
		return s.paired(cell)
	}
	switch s.Kind {
	case rules.Client:
		return e.Client()
	case rules.Method:
		return e.Method()
	case rules.Host:
		return e.Host()
	case rules.Path:
		return e.Path()
	case rules.Query:
		return e.Query()
	case rules.Cookie:
		return e.Find(cookieColumns...)
	}
	return accesslog.Cell{}
}

// paired puts the name of a parameter or a cookie before a value that has a column to itself.
func (s *source) paired(cell accesslog.Cell) accesslog.Cell {
	switch s.Kind {
	case rules.Query:
		cell.Value = url.QueryEscape(s.Name) + "=" + url.QueryEscape(cell.Value)
	case rules.Cookie:
		cell.Value = s.Name + "=" + cell.Value
	}
	return cell
}

// valueIn undoes paired.
func (s *source) valueIn(text string) string {
	switch s.Kind {
	case rules.Query:
		return s.In(&rules.Request{Target: "?" + text})
	case rules.Cookie:
		return s.In(&rules.Request{Header: http.Header{"Cookie": {text}}})
	}
	return text
}

// isRedacted reports whether a log has hidden a value, such as a token, behind one that all callers share.
func isRedacted(value string) bool {
	word := strings.Trim(strings.TrimPrefix(value, "Bearer "), "[]<>")
	isStars := strings.HasPrefix(word, "***") && strings.Trim(word, "*") == ""
	return isStars || strings.EqualFold(word, accesslog.Redacted) || word == "FILTERED"
}

// A requestMaker makes the requests that a gateway would have seen.
type requestMaker struct {
	sources []*source
	values  []string // of the sources, for the last request
	request rules.Request
}

func newRequestMaker() *requestMaker {
	m := new(requestMaker)
	m.request.Header = http.Header{}
	m.request.Other = func(key string) string {
		if i := m.sourceOf(key); i >= 0 {
			return m.values[i]
		}
		return ""
	}
	return m
}

// sourceOf returns the position of a key's source, or -1.
func (m *requestMaker) sourceOf(key string) int {
	return slices.IndexFunc(m.sources, func(s *source) bool { return slices.Contains(s.keys, key) })
}

// sourceFor returns the source of a part, which all keys with that part share.
func (m *requestMaker) sourceFor(part rules.Part, trusted []netip.Prefix) *source {
	switch part.Kind {
	case rules.Bearer:
		part = rules.Part{Kind: rules.Header, Name: "Authorization"}
	case rules.Context:
		part = rules.Part{}
	}
	for _, s := range m.sources {
		if s.Part == part && part.Kind != "" {
			return s
		}
	}
	s := newSource(part, trusted)
	m.sources = append(m.sources, s)
	return s
}

// make takes what each source has read. The request is good until the next call.
func (m *requestMaker) make(values []string) *rules.Request {
	m.values = values
	r := &m.request
	clear(r.Header)
	r.Client, r.Method, r.Host, r.Target = "", "", "", ""
	var queries, cookies []string
	for i, s := range m.sources {
		switch value := values[i]; {
		case value == "":
		case s.Kind == rules.Client:
			r.Client = value
		case s.Kind == rules.Method:
			r.Method = value
		case s.Kind == rules.Host:
			r.Host = value
		case s.Kind == rules.Path:
			r.Target, _, _ = strings.Cut(value, "?")
		case s.Kind == rules.Header:
			r.Header[s.Name] = append(r.Header[s.Name], value)
		case s.Kind == rules.Cookie:
			cookies = append(cookies, value)
		case s.Kind == rules.Query:
			queries = append(queries, value)
		}
	}
	if cookies != nil && r.Header["Cookie"] == nil { // the whole header has them already
		r.Header["Cookie"] = cookies
	}
	if queries != nil {
		r.Target += "?" + strings.Join(queries, "&")
	}
	return r
}

// lacks reports whether no line had a value for a key that needs one.
func (m *requestMaker) lacks(key string) bool {
	i := m.sourceOf(key)
	return i >= 0 && m.sources[i].found == nil
}

func (s *source) warnings() (warnings []string) {
	for _, key := range s.keys {
		switch {
		case s.redacted > 0:
			warnings = append(warnings, fmt.Sprintf("the key %q is redacted in %s, which count as having none: log its value, or a hash of that",
				key, counted(s.redacted, "line")))
		case s.found == nil:
			warnings = append(warnings, fmt.Sprintf("no line has a value for the key %q: say where it is with --column %s=COLUMN", key, printable(key)))
		case s.Kind == rules.Client && s.missing > 0: // live, every request has one
			warnings = append(warnings, fmt.Sprintf("the client is missing from %s, which the limits on %q leave out", counted(s.missing, "line"), key))
		}
	}
	if s.clients != nil {
		warnings = append(warnings, s.clients.warnings()...)
	}
	return warnings
}
