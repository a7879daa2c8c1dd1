// Package accesslog reads logs of requests, and gives their entries oldest first.
// A log is in the common or combined format, in JSON Lines or in CSV, and may be
// compressed with gzip.
package accesslog

import (
	"fmt"
	"strconv"
	"strings"
)

// An Entry is one request. What the log does not say is "".
type Entry struct {
	Time  int64 // Unix nanoseconds
	Place Place

	// These are from a line in the common or combined format. Method and Target may
	// also be from a column named request, as nginx calls the request line.
	Address, Method, Host, Target, Referer, UserAgent string

	// These are the columns of CSV or JSON Lines.
	names, values []string
	// rank is that of the entry's log, among logs in the order of their first entries.
	rank int
}

// HasColumns reports whether the entry is from CSV or JSON Lines.
func (e *Entry) HasColumns() bool { return e.names != nil }

// Column returns the value in the named column. Letter case matters only where
// it tells two columns apart.
func (e *Entry) Column(name string) string {
	value := ""
	for i, candidate := range e.names {
		if candidate == name {
			return orNothing(e.values[i])
		}
		if len(candidate) == len(name) && strings.EqualFold(candidate, name) {
			value = e.values[i]
		}
	}
	return orNothing(value)
}

// readColumns fills in what an entry's columns say.
func (e *Entry) readColumns() (err error) {
	e.Method, e.Target = methodAndTarget(e.Column("request"))
	e.Time, err = timeIn(e)
	return err
}

// orNothing takes out the dash that servers write for a value that they lack.
func orNothing(value string) string {
	if value == "-" {
		return ""
	}
	return value
}

// A Place is a line of a log.
type Place struct {
	Log  string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.Log, p.Line) }

// maxProblems is how many skipped lines are named.
const maxProblems = 5

// Skipped counts the lines that were left out, and says why for the first few.
type Skipped struct {
	Lines    int64
	Problems []string
}

// Add notes one line.
func (s *Skipped) Add(place Place, cause error) {
	s.Lines++
	if len(s.Problems) < maxProblems {
		s.Problems = append(s.Problems, fmt.Sprintf("%s: %v", place, cause))
	}
}

// Err is the error for logs of which every line was skipped.
func (s *Skipped) Err(logs string) error {
	return fmt.Errorf("no line of %s could be read:\n  %s", logs, strings.Join(s.Problems, "\n  "))
}

// Excerpt quotes the start of some text from a log, for a message.
func Excerpt(text string) string {
	const most = 48
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
