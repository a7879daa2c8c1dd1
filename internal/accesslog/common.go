package accesslog

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

var (
	errNotCommon = errors.New(`it is not an access log's line, which starts ADDRESS - USER [TIME] "REQUEST"`)
	errCutShort  = errors.New("the line ends inside its request")
)

// A commonParser reads lines in the common format, and in the combined one, which adds the last two fields:
//
//	192.0.2.1 - ada [29/Jan/2025:08:30:00 +0000] "GET / HTTP/1.1" 200 512 "referer" "user agent"
//
// Whatever follows those is ignored.
type commonParser struct {
	// Lines of one second come together, so the last time is kept.
	stamp string
	time  int64
}

func (p *commonParser) parse(line string, e *Entry) error {
	// The user's name is the client's to choose, and may hold brackets, but no bare quote.
	head, rest, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 {
		return errNotCommon
	}
	if stamp := head[open+2:]; stamp != p.stamp || stamp == "" {
		nanos, err := parseTime(stamp)
		if err != nil {
			return err
		}
		p.stamp, p.time = stamp, nanos
	}
	request, rest, closed := cutQuoted(rest)
	if !closed {
		return errCutShort
	}
	e.Time = p.time
	e.Host, e.Address = hostAndAddress(head[:open])
	e.Method, e.Target = methodAndTarget(request)
	e.Referer, rest = nextQuoted(rest)
	e.UserAgent, _ = nextQuoted(rest)
	return nil
}

// hostAndAddress reads the fields before the time. Apache's vhost_combined has HOST:PORT first.
func hostAndAddress(fields string) (host, address string) {
	first, rest, _ := strings.Cut(fields, " ")
	second, _, _ := strings.Cut(rest, " ")
	if second == "-" {
		return "", first
	}
	host, _, hostErr := net.SplitHostPort(first)
	if _, err := netip.ParseAddr(second); err != nil || hostErr != nil {
		return "", first
	}
	return host, second
}

// methodAndTarget returns nothing for a request that is not HTTP.
func methodAndTarget(request string) (method, target string) {
	method, rest, _ := strings.Cut(request, " ")
	if end := strings.LastIndex(rest, " HTTP/"); end >= 0 {
		return method, strings.TrimSpace(rest[:end])
	}
	if strings.HasPrefix(rest, "/") { // HTTP/0.9 has no version
		return method, rest
	}
	return "", ""
}

func nextQuoted(text string) (value, rest string) {
	_, text, _ = strings.Cut(text, `"`)
	value, rest, _ = cutQuoted(text)
	return orNothing(value), rest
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
