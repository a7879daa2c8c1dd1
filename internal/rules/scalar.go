package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

const maxTextBytes = 1024

// text returns a field as it was written, so 007 and 1.10 stay as they are, or "" if it is
// absent or null. When ok is false, an error has been reported.
func (l *loader) text(f field) (text string, ok bool) {
	if !f.present() || isNull(f.value) {
		return "", true
	}
	switch tag := f.value.ShortTag(); {
	case f.value.Kind != yaml.ScalarNode:
		l.fail(f.line, f.name+" must be a single value", "write one, in quotes if it starts with [ or {")
	case tag == "!!binary" || !strings.HasPrefix(tag, "!!"):
		l.fail(f.line, f.name+" has the YAML tag "+quote(tag), "remove the tag, or put the value in quotes")
	case len(f.value.Value) > maxTextBytes:
		l.fail(f.line, fmt.Sprintf("%s is over %d bytes", f.name, maxTextBytes), "shorten it")
	default:
		return f.value.Value, true
	}
	return "", false
}

// word returns a field that holds a keyword or a number, in lower case and trimmed.
func (l *loader) word(f field) (word string, ok bool) {
	text, ok := l.text(f)
	return strings.ToLower(strings.TrimSpace(text)), ok
}

// literal returns a field that requests must match byte for byte,
// with a warning if it looks like a slip of the editor.
func (l *loader) literal(f field) (text string, ok bool) {
	text, ok = l.text(f)
	invisible := func(r rune) bool { return !unicode.IsPrint(r) }
	switch {
	case text != strings.TrimSpace(text), strings.ContainsFunc(text, invisible):
		l.warn(f.line, f.name+" "+quote(text)+" has outer spaces or invisible characters", "remove them, unless requests have them too")
	case strings.IndexAny(text, "“”‘’„") == 0 && f.value.Style == 0:
		l.fail(f.line, f.name+" "+quote(text)+" starts with a curly quote", "put straight quotes around the value")
		return "", false
	}
	return text, ok
}

// required is literal for a field that the mapping on the given line must have.
func (l *loader) required(fields map[string]field, name string, line int) (text string, ok bool) {
	f := fields[name]
	if text, ok = l.literal(f); ok && text == "" {
		if f.present() {
			line = f.line
		}
		l.fail(line, name+" is missing or empty", fmt.Sprintf("add %q", name+": NAME"))
	}
	return text, text != ""
}

// flag reads a boolean in any of YAML 1.1's spellings, which are Envoy's. An absent one is false.
func (l *loader) flag(f field) bool {
	word, ok := l.word(f)
	if !ok || !f.present() {
		return false
	}
	switch word {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off":
	case "":
		l.warn(f.line, f.name+" is empty, which means false", "write true or false")
	default:
		l.fail(f.line, f.name+" is "+quote(word), "write true or false")
	}
	return false
}

// integer reads a whole number from least to algorithm.MaxInteger, quoted or not. After an error it is 0.
func (l *loader) integer(f field, least int64) int64 {
	word, ok := l.word(f)
	if !ok {
		return 0
	}
	n, err := strconv.ParseInt(word, 0, 64)
	decimal, decimalErr := strconv.ParseInt(strings.ReplaceAll(word, "_", ""), 10, 64)
	switch {
	case decimalErr == nil && decimal != n:
		l.fail(f.line, f.name+" "+quote(word)+" could be octal or decimal", "write plain digits with no leading zero")
	case errors.Is(err, strconv.ErrSyntax):
		l.fail(f.line, f.name+" "+quote(word)+" is not a whole number", "write digits only, such as 1000")
	case n < least || n > algorithm.MaxInteger:
		l.fail(f.line, f.name+" "+quote(word)+" is out of range", fmt.Sprintf("use %d to %d", least, int64(algorithm.MaxInteger)))
	default:
		return n
	}
	return 0
}
