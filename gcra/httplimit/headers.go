package httplimit

import (
	"fmt"
	"net/http"

	"github.com/cellproxy/cellproxy/internal/door/httpreply"
)

// Headers is a set of response headers, joined with |.
type Headers uint

const (
	// NoHeaders sends none of the others, and must stand alone. The default
	// denial still has Retry-After.
	NoHeaders Headers = 1 << iota
	// XRateLimit is X-RateLimit-Limit (the burst), X-RateLimit-Remaining, and
	// X-RateLimit-Reset (the Unix time at which the whole burst is free again).
	XRateLimit
	// XRateLimitPolicy is X-RateLimit-Policy: the burst and the seconds in
	// which it is regained, as in "100;w=60".
	XRateLimitPolicy
	// XRateLimitRetryAfter is X-RateLimit-Retry-After, a copy of Retry-After.
	XRateLimitRetryAfter
	// IETFDraft10 is RateLimit and RateLimit-Policy, as defined by
	// draft-ietf-httpapi-ratelimit-headers-10.
	IETFDraft10

	knownHeaders = XRateLimit | XRateLimitPolicy | XRateLimitRetryAfter | IETFDraft10
)

func (set Headers) resolve() Headers {
	if set == 0 {
		return XRateLimit
	}
	if set != NoHeaders && set&^knownHeaders != 0 {
		panic(fmt.Sprintf("httplimit: Options.Headers is %#b: use NoHeaders alone, or join the other constants", set))
	}
	return set
}

// reply is d as the code that writes responses knows it.
func (d *Decision) reply() httpreply.Decision {
	return httpreply.Decision{
		Allowed: d.Allowed, Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
		Policy: httpreply.Policy{Name: d.Policy.Name, Limit: d.Limit, Window: d.Policy.window()}, Interval: d.Policy.Limit.Interval(),
	}
}

// write sets the headers. serve says that the request goes on to its handler.
func (set Headers) write(h http.Header, d *Decision, policies []Policy, serve bool) {
	reply := d.reply()
	if set&IETFDraft10 != 0 {
		for _, p := range policies {
			reply.Policies = append(reply.Policies, httpreply.Policy{Name: p.Name, Limit: p.Limit.Burst(), Window: p.window()})
		}
	}
	httpreply.Headers(set).Write(h, &reply, serve)
}

func tooManyRequests(w http.ResponseWriter, _ *http.Request, d Decision) {
	reply := d.reply()
	httpreply.Deny(w, http.StatusTooManyRequests, &reply)
}
