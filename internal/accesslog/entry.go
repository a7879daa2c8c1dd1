// Package accesslog reads logs of requests. It turns each line into named columns, and the
// table in formats.go says which of them hold the parts of a request.
package accesslog

import (
	"strings"
	"time"
)

// An Entry is one request.
type Entry struct {
	// Time is when the request came, in Unix nanoseconds, and TimeColumn is where the log says so.
	Time       int64
	TimeColumn string
	// Took is 0 if the log does not say.
	Took  time.Duration
	Place Place
	// Program is the container or the syslog tag that the line came from, if the log says.
	Program string

	format        *format
	names, values []string
}

// A Cell is a value, and the name of its column. The zero Cell is a value that a line lacks.
type Cell struct{ Column, Value string }

// Format names the server that wrote the entry, or else the syntax.
func (e *Entry) Format() string { return e.format.name }

// Custom reports whether the log's owner has named the columns. If a server has, a column
// that is named as some key or parameter is may hold something else.
func (e *Entry) Custom() bool { return e.format.custom }

// Columns returns the names of the columns that have a value.
func (e *Entry) Columns() (names []string) {
	for i, name := range e.names {
		if isValue(e.values[i]) {
			names = append(names, name)
		}
	}
	return names
}

// isValue allows for the dash that servers write for a value that they lack.
func isValue(text string) bool { return text != "" && text != "-" }

// Find returns the first of the named columns that has a value. Letter case matters
// only where it tells two columns apart.
func (e *Entry) Find(names ...string) Cell {
	for _, name := range names {
		if i := position(e.names, name); i >= 0 && isValue(e.values[i]) {
			return Cell{e.names[i], e.values[i]}
		}
	}
	return Cell{}
}

// position returns -1 if no column has the name.
func position(columns []string, name string) int {
	found := -1
	for i, candidate := range columns {
		if candidate == name {
			return i
		}
		if len(candidate) == len(name) && strings.EqualFold(candidate, name) {
			found = i
		}
	}
	return found
}

func (e *Entry) add(name, value string) {
	e.names, e.values = append(e.names, name), append(e.values, value)
}

func (e *Entry) clearColumns() { e.names, e.values = e.names[:0], e.values[:0] }

// field looks under the format's own names, and then under those that any log may use.
func (e *Entry) field(f field) Cell {
	if cell := e.Find(e.format.columns[f]...); cell.Value != "" {
		return cell
	}
	return e.Find(usualColumns[f]...)
}

// Client is the address that the request came from. Some servers give a list, as in X-Forwarded-For.
func (e *Entry) Client() Cell { return e.field(client) }

// Status is the response's.
func (e *Entry) Status() Cell { return e.field(status) }

// Size is the response's, in bytes.
func (e *Entry) Size() Cell { return e.field(size) }

// Method is the request's.
func (e *Entry) Method() Cell {
	cell := e.field(method)
	if cell.Value == "" {
		cell = e.Find(requestLine)
		cell.Value, _ = methodAndTarget(cell.Value)
	}
	return cell
}

// Path is the request's target, which may have a scheme, a host and a query.
func (e *Entry) Path() Cell {
	cell := e.field(path)
	if cell.Value == "" {
		cell = e.Find(requestLine)
		_, cell.Value = methodAndTarget(cell.Value)
	}
	return cell
}

// Query is the request's, with no question mark.
func (e *Entry) Query() Cell {
	if cell := e.field(query); cell.Value != "" {
		return Cell{cell.Column, strings.TrimPrefix(cell.Value, "?")}
	}
	// One column may have the path alone, and another the whole target.
	for _, cell := range []Cell{e.Path(), e.Find(wholeTargets...)} {
		if _, after, found := strings.Cut(cell.Value, "?"); found {
			return Cell{cell.Column, after}
		}
	}
	_, target := methodAndTarget(e.Find(requestLine).Value)
	_, after, _ := strings.Cut(target, "?")
	return Cell{requestLine, after}
}

// Host is the request's, perhaps with a port.
func (e *Entry) Host() Cell {
	if cell := e.field(host); cell.Value != "" {
		return cell
	}
	target := e.Path()
	scheme, rest, absolute := strings.Cut(target.Value, "://")
	if !absolute || strings.Contains(scheme, "/") {
		return Cell{}
	}
	return Cell{target.Column, rest[:strings.IndexAny(rest+"/", "/?#")]}
}

// MayBeMessage reports whether the entry looks like any other message in a program's log: it
// has a level, and none of the usual parts of a request.
func (e *Entry) MayBeMessage() bool {
	return e.format == jsonFormat && e.Find("level").Value != "" && e.Client().Value == "" && e.Path().Value == ""
}

// methodAndTarget returns nothing for a request line that is not HTTP.
func methodAndTarget(request string) (method, target string) {
	method, rest, _ := strings.Cut(request, " ")
	if end := strings.LastIndex(rest, " HTTP/"); end >= 0 {
		return method, strings.TrimSpace(rest[:end])
	}
	// HTTP/0.9 has no version, and nor has a line that the server cut short.
	if strings.HasPrefix(rest, "/") || strings.HasPrefix(rest, "https://") {
		return method, rest
	}
	return "", ""
}
