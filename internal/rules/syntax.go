package rules

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// documents parses a file into the root of each document that is not empty. Aliases stay unexpanded.
func documents(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
}

var parserPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// syntaxProblem explains the error that documents returned for f.
func (l *loader) syntaxProblem(f File, err error) Problem {
	cause, line := err.Error(), 1
	if m := parserPrefix.FindStringSubmatch(cause); m != nil {
		cause = cause[len(m[0]):]
		if n, err := strconv.Atoi(m[1]); err == nil {
			line = n
		}
	}
	remedy := "check the indentation, colons and quotes here and just above"
	switch {
	case strings.Contains(cause, "UTF-"), strings.Contains(cause, "Unicode"), strings.Contains(cause, "control characters"):
		remedy = "save the file as UTF-8 text"
	case strings.Contains(cause, "unknown anchor"), strings.Contains(cause, "alphabetic or numeric"):
		cause = "an alias with no anchor before it"
		remedy = "put quotes around a value that starts with *, or define the anchor first"
	case strings.Contains(cause, "cannot start any token"), strings.Contains(cause, "tab character"):
		remedy = "indent with spaces, not tabs, and put quotes around a value that starts with punctuation"
	}
	if len(f.Data) <= maxSearchedBytes-l.searched {
		l.searched += len(f.Data)
		line = cmp.Or(failingLine(f.Data, err), line)
	}
	// Templates, and text pasted from a web page, fail in ways that the parser cannot name.
	n := 0
	for text := range bytes.Lines(f.Data) {
		if n++; n > line {
			break
		}
		text, _, _ = bytes.Cut(text, []byte("#"))
		switch {
		case bytes.HasPrefix(text, []byte("```")):
			return Problem{f.Path, n, "invalid YAML (a Markdown code fence)", "remove the lines that start with ```"}
		case bytes.HasPrefix(bytes.TrimSpace(text), []byte("{{")), n == line && bytes.Contains(text, []byte(": {{")):
			return Problem{f.Path, n, "invalid YAML (a template)", "render it first, as with helm template"}
		case n >= line-1 && bytes.Contains(text, []byte("\u00a0")):
			return Problem{f.Path, n, "invalid YAML (a no-break space)", "replace it with a plain space"}
		}
	}
	return Problem{f.Path, line, "invalid YAML (" + cause + ")", remedy}
}

// maxSearchedBytes bounds the files that one load gives to failingLine, which parses each many times.
const maxSearchedBytes = 256 << 10

// failingLine finds the first line at which data fails with err, or returns 0. The parser itself
// names no line for some errors, and for others the line where the enclosing block began.
func failingLine(data []byte, err error) int {
	isUTF16 := bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
	var ends []int
	end := 0
	for text := range bytes.Lines(data) {
		end += len(text)
		ends = append(ends, end)
	}
	if isUTF16 || len(ends) <= 1 {
		return 0
	}
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		_, got := documents(data[:ends[i]])
		return got != nil && got.Error() == err.Error()
	})
}
