package rules

import (
	"cmp"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
)

// This file finds the parts of an HTTP request, in each way that an application might.

// A requestReading is one way to understand a request. Each bit is a point on which
// applications differ. If only one reading were counted, a visitor could write a
// request that the rules take for one thing and the application for another.
type requestReading uint8

const usualReading requestReading = 0

const (
	literalHash  requestReading = 1 << iota // # starts no fragment
	literalSlash                            // %2F does not divide a path
	literalDots                             // . and .. are segments like any other
	// lastValue takes the last of a repeated header, parameter or cookie. It is the
	// highest bit, because repeats are only found while the other readings are made.
	lastValue
)

// A requestReader gives a request's values under one reading at a time.
type requestReader struct {
	request *Request
	reading requestReading
	// doubts has the bits that may make a difference to this request.
	doubts requestReading
}

func newRequestReader(r *Request) requestReader {
	reader := requestReader{request: r}
	if strings.Contains(r.Target, "#") {
		reader.doubts |= literalHash
	}
	path, _, _ := strings.Cut(r.Target, "?")
	if strings.Contains(path, "%2f") || strings.Contains(path, "%2F") {
		reader.doubts |= literalSlash
	}
	if strings.Contains(unescape(path), "/.") {
		reader.doubts |= literalDots
	}
	return reader
}

// nextReading moves to the next combination of the doubts, and reports whether there is one.
func (r *requestReader) nextReading() bool {
	for r.reading++; r.reading <= r.doubts; r.reading++ {
		if r.reading&r.doubts == r.reading {
			return true
		}
	}
	return false
}

// In returns the part's value in a request, by the usual reading.
func (p Part) In(r *Request) string {
	reader := requestReader{request: r}
	return reader.find(p, "")
}

func (r *requestReader) value(c *choice) string { return r.find(c.part, c.key) }

// find returns the request's value in a part, which is the source of the named key or cost.
func (r *requestReader) find(part Part, name string) string {
	request := r.request
	switch part.Kind {
	case Client:
		return request.Client
	case Method:
		return request.Method
	case Host:
		return request.Host
	case Path:
		return request.Target
	case Header:
		return r.either(headerValues(request.Header, part.Name))
	case Query:
		return r.either(queryValues(withoutFragment(request.Target, r.reading), part.Name))
	case Cookie:
		return r.either(cookieValues(request.Header, part.Name))
	case Bearer:
		firstHeader, lastHeader := headerValues(request.Header, "Authorization")
		first, _ := tokensIn(firstHeader)
		_, last := tokensIn(lastHeader)
		// Even what looks like a hash is hashed, or whoever had seen one could spend its limit.
		return tokenHash(r.either(first, last))
	case Constant:
		return part.Name
	}
	if request.Other == nil {
		return ""
	}
	return request.Other(name)
}

// either chooses between the first and the last value of one name.
func (r *requestReader) either(first, last string) string {
	if first != last {
		r.doubts |= lastValue
	}
	if r.reading&lastValue != 0 {
		return last
	}
	return first
}

func cleanHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimRight(strings.Trim(host, "[]"), "."))
}

func withoutFragment(target string, how requestReading) string {
	if how&literalHash == 0 {
		target, _, _ = strings.Cut(target, "#")
	}
	return target
}

// escapedSlash escapes one again, so that decoding leaves it as it was.
var escapedSlash = strings.NewReplacer("%2f", "%252F", "%2F", "%252F")

// cleanPath gives all spellings of a target's path one form. It returns "" if there is no path.
func cleanPath(target string, how requestReading) string {
	escaped := pathOf(withoutFragment(target, how))
	if escaped == "" {
		return ""
	}
	if how&literalSlash != 0 {
		escaped = escapedSlash.Replace(escaped)
	}
	if how&literalDots != 0 {
		segments := strings.FieldsFunc(unescape(escaped), func(r rune) bool { return r == '/' })
		return "/" + strings.Join(segments, "/")
	}
	return path.Clean(unescape(escaped))
}

// pathOf takes /path, scheme:/path and scheme://host/path, each with any query.
// Other targets, such as * and host:port, have no path.
func pathOf(target string) string {
	target, _, hasQuery := strings.Cut(target, "?")
	if strings.HasPrefix(target, "/") {
		return target
	}
	// For http://host?query, nginx gives the query alone.
	if target == "" && hasQuery {
		return "/"
	}
	scheme, rest, _ := strings.Cut(target, "/")
	if !strings.HasSuffix(scheme, ":") {
		return ""
	}
	if hostAndPath, hasHost := strings.CutPrefix(rest, "/"); hasHost {
		_, rest, _ = strings.Cut(hostAndPath, "/")
	}
	return "/" + rest
}

// unescape leaves a bad escape as it is. Package url would refuse the whole
// text, and a client could then hide it from the rules by adding one.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '%' && i+2 < len(text) {
			if code, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				b, i = byte(code), i+2
			}
		}
		decoded = append(decoded, b)
	}
	return string(decoded)
}

func headerValues(header http.Header, name string) (first, last string) {
	values := header[name]
	if len(values) == 0 {
		return "", ""
	}
	return values[0], values[len(values)-1]
}

// queryValues skips values that are empty. It is as lenient as the application
// behind might be, which url.ParseQuery is not.
func queryValues(target, name string) (first, last string) {
	_, query, _ := strings.Cut(target, "?")
	for pair := range strings.SplitSeq(strings.ReplaceAll(query, "+", " "), "&") {
		if key, value, _ := strings.Cut(pair, "="); value != "" && unescape(key) == name {
			last = unescape(value)
			first = cmp.Or(first, last)
		}
	}
	return first, last
}

// cookieValues is lenient too: net/http drops a cookie that has an unusual byte.
func cookieValues(header http.Header, name string) (first, last string) {
	for _, line := range header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			key, value, _ := strings.Cut(pair, "=")
			value = strings.Trim(value, ` "`+"\t")
			if value != "" && strings.TrimSpace(key) == name {
				last = unescape(value)
				first = cmp.Or(first, last)
			}
		}
	}
	return first, last
}
