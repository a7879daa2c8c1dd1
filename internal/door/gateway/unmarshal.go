package gateway

import (
	"slices"
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
)

// maxPlainBytes is the longest body that is tried. It is too short to be crowded.
const maxPlainBytes = 4096

// unmarshalPlain reads the usual request without protojson's reflection: a domain and
// descriptors' entries, in ASCII with no escapes. For any other it returns nil.
func unmarshalPlain(body []byte) *rls.RateLimitRequest {
	if len(body) > maxPlainBytes {
		return nil
	}
	p, request := plainJSON{rest: string(body)}, new(rls.RateLimitRequest)
	p.object(func(name string) {
		switch name {
		case "domain":
			request.Domain = p.text()
		case "descriptors":
			p.list('[', ']', func() { request.Descriptors = append(request.Descriptors, p.descriptor()) })
		default:
			p.failed = true
		}
	})
	if p.skipSpace(); p.failed || p.rest != "" {
		return nil
	}
	return request
}

// A plainJSON is the text that is left to read. Once it has failed, it takes nothing more.
type plainJSON struct {
	rest   string
	failed bool
}

func (p *plainJSON) descriptor() *common.RateLimitDescriptor {
	d := new(common.RateLimitDescriptor)
	p.object(func(name string) {
		p.failed = p.failed || name != "entries"
		p.list('[', ']', func() { d.Entries = append(d.Entries, p.entry()) })
	})
	return d
}

func (p *plainJSON) entry() *common.RateLimitDescriptor_Entry {
	entry := new(common.RateLimitDescriptor_Entry)
	p.object(func(name string) {
		switch name {
		case "key":
			entry.Key = p.text()
		case "value":
			entry.Value = p.text()
		default:
			p.failed = true
		}
	})
	return entry
}

// object has member read the value after each name. A name may come only once.
func (p *plainJSON) object(member func(name string)) {
	seen := make([]string, 0, 2)
	p.list('{', '}', func() {
		name := p.text()
		p.failed = p.failed || slices.Contains(seen, name)
		seen = append(seen, name)
		p.expect(':')
		member(name)
	})
}

// list reads one or more items, with commas between.
func (p *plainJSON) list(opening, closing byte, item func()) {
	p.expect(opening)
	for more := !p.failed; more; more = p.take(',') {
		item()
	}
	p.expect(closing)
}

func (p *plainJSON) text() string {
	p.expect('"')
	end := strings.IndexFunc(p.rest, func(r rune) bool { return r == '"' || r == '\\' || !isPrintableASCII(r) })
	if end < 0 || p.rest[end] != '"' {
		p.failed = true
		return ""
	}
	text := p.rest[:end]
	p.rest = p.rest[end+1:]
	return text
}

func isPrintableASCII(r rune) bool { return r >= ' ' && r <= '~' }

func (p *plainJSON) expect(mark byte) { p.failed = !p.take(mark) }

// take reports whether the mark came next.
func (p *plainJSON) take(mark byte) bool {
	p.skipSpace()
	if p.failed || p.rest == "" || p.rest[0] != mark {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *plainJSON) skipSpace() {
	for p.rest != "" && strings.IndexByte(" \t\r\n", p.rest[0]) >= 0 {
		p.rest = p.rest[1:]
	}
}
