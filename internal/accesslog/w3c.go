package accesslog

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// In a W3C log, as IIS and CloudFront write, a directive names the columns of the rows after it.
const fieldsDirective = "#Fields:"

var directive = regexp.MustCompile(`^#[A-Z][\w-]*:`)

// readW3C takes a row's columns, and undoes the server's escapes.
func (e *Entry) readW3C(line string, names []string) error {
	values := strings.Split(line, "\t")
	if len(values) == 1 {
		values = strings.FieldsFunc(line, func(r rune) bool { return r == ' ' })
	}
	if len(values) != len(names) {
		return widthError(len(names), len(values))
	}
	cloudFront := slices.Contains(names, cloudFrontSign)
	for i, value := range values {
		if cloudFront {
			if plain, err := url.PathUnescape(value); err == nil {
				value = plain
			}
		} else if strings.HasPrefix(names[i], "cs(") { // IIS writes a header's spaces so
			value = strings.ReplaceAll(value, "+", " ")
		}
		e.add(names[i], value)
	}
	return nil
}

// joinDateAndTime puts the date in the time column, if that has only the time of day.
func (e *Entry) joinDateAndTime() {
	at := position(e.names, "time")
	if at < 0 || strings.IndexByte(e.values[at], ':') != len("15") {
		return
	}
	if date := e.Find("date").Value; date != "" {
		e.values[at] = date + " " + e.values[at]
	}
}
