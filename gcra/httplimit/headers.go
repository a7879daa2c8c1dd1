package httplimit

import "github.com/cellproxy/cellproxy/internal/door/httpreply"

// Headers is a set of response headers, joined with |. They never show a request's key.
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
	// draft-ietf-httpapi-ratelimit-headers-10. They show the policies' names, query-escaped.
	// A full bucket has no t. For a limit that is not from gcra.Per, an allowed request's t is
	// the time until the whole limit is free.
	IETFDraft10
	// IETFDraft12 is the same fields in draft 12, where RateLimit has a and w in
	// place of r and t. With both drafts, it has all four.
	IETFDraft12
)

// reply is d as the code that writes responses knows it. policies are all of the request's.
func (d *Decision) reply(set httpreply.Headers, policies []Policy) httpreply.Decision {
	reply := httpreply.Decision{
		Allowed: d.Allowed, Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
		Policy: httpreply.Policy{Name: d.Policy.Name, Limit: d.Limit}, Interval: d.Policy.Limit.Interval(),
	}
	if !d.Allowed || set&httpreply.XRateLimitPolicy != 0 { // a calendar's takes time to find
		reply.Policy.Window = d.Policy.window()
	}
	if set&httpreply.IETF != 0 {
		for _, p := range policies {
			reply.Policies = append(reply.Policies, httpreply.Policy{Name: p.Name, Limit: p.Limit.Burst(), Window: p.window()})
		}
	}
	return reply
}
