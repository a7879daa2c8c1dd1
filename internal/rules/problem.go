package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxProblems = 100

// A Problem is something wrong in a rule file, and the way out.
type Problem struct {
	File   string
	Line   int // 0 when the problem is with the file or folder as a whole
	Cause  string
	Remedy string
}

// String returns one line: "file:line: cause: remedy".
func (p Problem) String() string {
	return fmt.Sprintf("%s: %s: %s", origin{path: p.File, line: p.Line}, p.Cause, p.Remedy)
}

// An origin is where in the files something was written. The zero value is nowhere.
type origin struct {
	document int // counted from 1, through all the files
	path     string
	line     int
}

func (o origin) exists() bool { return o.document > 0 }

func (o origin) String() string {
	file := o.path
	if file == "" || strings.ContainsFunc(file, unicode.IsControl) {
		file = strconv.Quote(file)
	}
	if o.line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(o.line)
}

func (o origin) problem(cause, remedy string) Problem { return Problem{o.path, o.line, cause, remedy} }

// A problemList holds a bounded number of problems, each once however many aliases lead to it.
type problemList struct {
	found    []Problem
	overflow *Problem // stands for those that did not fit
}

func (l *problemList) add(p Problem) {
	switch {
	case l.overflow != nil, slices.Contains(l.found, p):
	case len(l.found) < maxProblems:
		l.found = append(l.found, p)
	default:
		l.overflow = &Problem{p.File, p.Line, fmt.Sprintf("more than %d problems", maxProblems), "fix those above to see the rest"}
	}
}

func (l *problemList) sorted() []Problem {
	all := slices.SortedStableFunc(slices.Values(l.found), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	if l.overflow != nil {
		all = append(all, *l.overflow)
	}
	return all
}

// err returns the problems one to a line, or nil if there are none.
func (l *problemList) err() error {
	var errs []error
	for _, p := range l.sorted() {
		errs = append(errs, errors.New(p.String()))
	}
	return errors.Join(errs...)
}

// quote makes a file's text short and safe to show in a Problem.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strconv.Quote(text)
}

func quoteAll(texts []string, separator string) string {
	var quoted []string
	for _, text := range texts {
		quoted = append(quoted, quote(text))
	}
	return strings.Join(quoted, separator)
}
