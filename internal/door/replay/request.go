package replay

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// usualColumns are the names that nginx, Caddy, Traefik and others give to the parts of a request.
var usualColumns = map[rules.PartKind][]string{
	rules.Client: {"client", "client_ip", "remote_addr", "remote_ip", "ip", "request.client_ip", "request.remote_ip", "ClientHost"},
	rules.Method: {"method", "request_method", "request.method", "RequestMethod"},
	rules.Host:   {"host", "http_host", "request.host", "RequestHost"},
	rules.Path:   {"path", "request_uri", "uri", "url", "request.uri", "RequestPath"},
}

// targetColumns may hold a query.
var targetColumns = []string{"request_uri", "uri", "url", "request.uri", "RequestPath", "path"}

// A source is one key's place in a request, and the columns in which a log may have it.
type source struct {
	rules.Part
	key     string
	columns []string
}

func newSource(key string, part rules.Part) source {
	s := source{Part: part, key: key, columns: []string{key}}
	switch part.Kind {
	case rules.Header:
		snake := strings.ReplaceAll(part.Name, "-", "_")
		s.columns = append(s.columns, part.Name, snake, "http_"+snake, "request.headers."+part.Name, "request_"+part.Name)
	case rules.Query:
		s.columns = append(s.columns, part.Name, "arg_"+part.Name)
	case rules.Cookie:
		s.columns = append(s.columns, part.Name, "cookie_"+part.Name)
	default:
		s.columns = append(s.columns, usualColumns[part.Kind]...)
	}
	return s
}

// A requestMaker turns entries into the requests that a gateway would have seen.
type requestMaker struct {
	sources []source
	entry   *accesslog.Entry
	request rules.Request
	// found has each key that was looked for, and whether any entry had it.
	found map[string]bool
}

func newRequestMaker(parts map[string]rules.Part) *requestMaker {
	m := &requestMaker{found: map[string]bool{}}
	for _, key := range slices.Sorted(maps.Keys(parts)) {
		m.sources = append(m.sources, newSource(key, parts[key]))
	}
	m.request.Header = http.Header{}
	m.request.Other = func(key string) string { return m.note(key, m.entry.Column(key)) }
	return m
}

func (m *requestMaker) note(key, value string) string {
	if !m.found[key] {
		m.found[key] = value != ""
	}
	return value
}

// make returns a request that is good until the next call.
func (m *requestMaker) make(e *accesslog.Entry) (*rules.Request, error) {
	m.entry = e
	r := &m.request
	clear(r.Header)
	r.Client, r.Method, r.Host, r.Target = "", "", "", ""
	var queries []string
	for i := range m.sources {
		s := &m.sources[i]
		value := m.note(s.key, s.valueIn(e))
		if value == "" {
			continue
		}
		switch s.Kind {
		case rules.Client:
			client, ok := clientip.Of(value)
			if !ok {
				return nil, fmt.Errorf("the client %s is not an IP address: log the address alone", accesslog.Excerpt(value))
			}
			r.Client = client
		case rules.Method:
			r.Method = value
		case rules.Host:
			r.Host = value
		case rules.Path:
			r.Target, _, _ = strings.Cut(value, "?")
		case rules.Header:
			r.Header[s.Name] = []string{value}
		case rules.Cookie:
			r.Header.Add("Cookie", value)
		case rules.Query:
			queries = append(queries, value)
		}
	}
	if queries != nil {
		r.Target += "?" + strings.Join(queries, "&")
	}
	return r, nil
}

// valueIn returns the source's value. For a query or a cookie, it returns NAME=VALUE,
// perhaps among others, since package rules knows how to find it there.
func (s *source) valueIn(e *accesslog.Entry) string {
	if !e.HasColumns() {
		return s.valueInLine(e)
	}
	value := firstColumn(e, s.columns)
	switch {
	case s.Kind == rules.Query && value == "":
		return s.queryIn(cmp.Or(e.Target, firstColumn(e, targetColumns)))
	case value == "":
		return s.valueInLine(e)
	case s.Kind == rules.Query:
		return url.QueryEscape(s.Name) + "=" + url.QueryEscape(value)
	case s.Kind == rules.Cookie:
		return s.Name + "=" + value
	}
	return value
}

// valueInLine reads the fields of the common and combined formats.
func (s *source) valueInLine(e *accesslog.Entry) string {
	switch {
	case s.Kind == rules.Client:
		return e.Address
	case s.Kind == rules.Method:
		return e.Method
	case s.Kind == rules.Host:
		return e.Host
	case s.Kind == rules.Path:
		return e.Target
	case s.Kind == rules.Query:
		return s.queryIn(e.Target)
	case s.Kind == rules.Header && s.Name == "Referer":
		return e.Referer
	case s.Kind == rules.Header && s.Name == "User-Agent":
		return e.UserAgent
	}
	return ""
}

// queryIn returns a target's query, unless that cannot have the source's parameter, however it is escaped.
func (s *source) queryIn(target string) string {
	_, query, _ := strings.Cut(target, "?")
	if strings.Contains(query, s.Name) || strings.Contains(query, "%") {
		return query
	}
	return ""
}

func firstColumn(e *accesslog.Entry, names []string) string {
	for _, name := range names {
		if value := e.Column(name); value != "" {
			return value
		}
	}
	return ""
}

// warnings name the keys that no entry had, whose rules have therefore limited nothing.
func (m *requestMaker) warnings() (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(m.found)) {
		if m.found[key] {
			continue
		}
		remedy := "give it a source in the rules, or use JSON Lines or CSV with a column of that name"
		if slices.ContainsFunc(m.sources, func(s source) bool { return s.key == key }) {
			remedy = "if requests do have its source, log that as JSON Lines or CSV, in a column of the key's name"
		}
		warnings = append(warnings, fmt.Sprintf("no line has a value for the key %q: %s", key, remedy))
	}
	return warnings
}
