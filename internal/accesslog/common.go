package accesslog

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

var errCutShort = errors.New("the line ends inside its request")

// readCommon reads a line in the common format, or in the combined one, which adds the last two fields:
//
//	192.0.2.1 - ada [29/Jan/2025:08:30:00 +0000] "GET / HTTP/1.1" 200 512 "referer" "user agent"
//
// It has no layout in formats.go, because sites put fields of their own before and after these.
// The columns have the names of nginx's variables.
func (e *Entry) readCommon(line string) error {
	// The user's name is the client's to choose, and may hold brackets, but no bare quote.
	head, rest, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 {
		return errUnknown
	}
	request, rest, closed := cutQuoted(rest)
	if !closed {
		return errCutShort
	}
	lead, user, _ := strings.Cut(head[:open], " - ")
	host, client := hostAndClient(lead)
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	size, rest, _ := strings.Cut(rest, " ")
	if size == "-" { // Apache's way to say so
		size = "0"
	}
	referer, rest := nextQuoted(rest)
	userAgent, rest := nextQuoted(rest)
	e.names = append(e.names, "remote_addr", "time_local", "http_x_forwarded_for", "host", "remote_user", requestLine,
		"status", "body_bytes_sent", "http_referer", "http_user_agent")
	e.values = append(e.values, client, head[open+2:], forwardedFor(rest), host, strings.Trim(user, `"`), request,
		status, size, referer, userAgent)
	return nil
}

// hostAndClient reads the fields before the first dash. The client is the last address among them, or a
// list that ends with that, as X-Forwarded-For does. The site's host may come first, and may be an address too.
func hostAndClient(lead string) (host, client string) {
	if !strings.Contains(lead, " ") {
		return "", lead
	}
	words := strings.Fields(strings.ReplaceAll(lead, ", ", ","))
	for i, word := range slices.Backward(words) {
		switch {
		case !endsWithAddress(word):
		case i == 1:
			return words[0], word
		default:
			return "", word
		}
	}
	return "", lead
}

// forwardedFor finds X-Forwarded-For among the quoted fields that follow the combined ones, as in nginx's
// main format. An upstream's address may be there too, but that has a port.
func forwardedFor(rest string) string {
	for rest != "" {
		var value string
		if value, rest = nextQuoted(rest); len(value) > 1 && endsWithAddress(value) {
			return value
		}
	}
	return ""
}

func endsWithAddress(list string) bool {
	_, err := netip.ParseAddr(list[strings.LastIndexAny(list, ", ")+1:])
	return err == nil
}

func nextQuoted(text string) (value, rest string) {
	_, text, _ = strings.Cut(text, `"`)
	value, rest, _ = cutQuoted(text)
	return value, rest
}

// cutQuoted reads up to a closing quote, and undoes the escapes of Apache and nginx.
func cutQuoted(text string) (value, rest string, closed bool) {
	value, rest, closed = strings.Cut(text, `"`)
	if !strings.Contains(value, `\`) {
		return value, rest, closed
	}
	var plain []byte
	for text != "" && text[0] != '"' {
		if text[0] == '\\' {
			if r, _, tail, err := strconv.UnquoteChar(text, '"'); err == nil && r <= 0xFF {
				plain, text = append(plain, byte(r)), tail
				continue
			}
		}
		plain, text = append(plain, text[0]), text[1:]
	}
	rest, closed = strings.CutPrefix(text, `"`)
	return string(plain), rest, closed
}
