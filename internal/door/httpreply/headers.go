// Package httpreply writes the headers and bodies that tell an HTTP client of
// its limit, for the Go middleware and for /auth alike.
package httpreply

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
)

// Headers is httplimit.Headers, which describes each.
type Headers uint

// The sets of headers.
const (
	NoHeaders Headers = 1 << iota
	XRateLimit
	XRateLimitPolicy
	XRateLimitRetryAfter
	IETFDraft10
	IETFDraft12

	// IETF is either draft. They have the same fields, and differ in the names of two parameters.
	IETF = IETFDraft10 | IETFDraft12
)

// Resolve checks a caller's choice, and fills in the default.
func (set Headers) Resolve() (Headers, error) {
	const known = XRateLimit | XRateLimitPolicy | XRateLimitRetryAfter | IETF
	if set == 0 {
		return XRateLimit, nil
	}
	if set != NoHeaders && set&^known != 0 {
		return 0, fmt.Errorf("Options.Headers is %#b: use NoHeaders alone, or join the other constants", set)
	}
	return set, nil
}

// A Policy is a limit, as a client is told of it.
type Policy struct {
	Name  string
	Limit int64
	// Window is the time in which the whole limit is regained.
	Window time.Duration
}

// label is the name in a form that is safe in a header.
func (p *Policy) label() string { return url.QueryEscape(p.Name) }

// A Decision describes the limit that binds a request.
type Decision struct {
	Allowed, Banned        bool
	Policy                 Policy
	Remaining              int64
	RetryAfter, ResetAfter time.Duration
	// Interval is the time in which one unit is regained, or 0 if that is not steady.
	Interval time.Duration
	// Policies are all of the request's. Only IETF needs them.
	Policies []Policy
}

// Write sets the headers. serve says that the request goes on to its handler.
func (set Headers) Write(h http.Header, d *Decision, serve bool) {
	if set == NoHeaders {
		return
	}
	set.beside(h, d, serve).describe(h, d)
	if !serve {
		set.advise(h, d)
	}
}

// describe sets the headers that every response gets. The names are written in
// net/http's canonical case, which saves converting them on each request.
func (set Headers) describe(h http.Header, d *Decision) {
	if set&XRateLimit != 0 {
		reset := time.Now().Add(d.ResetAfter).Add(time.Second - 1).Unix()
		values := decimals(d.Policy.Limit, d.Remaining, reset)
		h["X-Ratelimit-Limit"] = values[0:1:1]
		h["X-Ratelimit-Remaining"] = values[1:2:2]
		h["X-Ratelimit-Reset"] = values[2:3:3]
	}
	if set&XRateLimitPolicy != 0 {
		h["X-Ratelimit-Policy"] = []string{decimal(d.Policy.Limit) + ";w=" + decimal(seconds(d.Policy.Window))}
	}
	if set&IETF != 0 {
		items := make([]string, len(d.Policies))
		for i, p := range d.Policies {
			items[i] = `"` + p.label() + `";q=` + fieldInteger(p.Limit) + ";w=" + decimal(seconds(p.Window))
		}
		h["Ratelimit-Policy"] = []string{strings.Join(items, ", ")}
		state := `"` + d.Policy.label() + `"`
		if set&IETFDraft10 != 0 {
			state += d.parameters(";r=", ";t=")
		}
		if set&IETFDraft12 != 0 {
			state += d.parameters(";a=", ";w=")
		}
		h["Ratelimit"] = []string{state}
	}
}

// parameters gives what remains and, unless that is all, the seconds until it grows.
func (d *Decision) parameters(remaining, wait string) string {
	text := remaining + fieldInteger(d.Remaining)
	if d.Remaining < d.Policy.Limit {
		text += wait + decimal(seconds(d.nextUnit()))
	}
	return text
}

// beside returns the part of set to send where a middleware further out has
// written its own headers. Those of a tighter limit stay, unless d ends the request.
func (set Headers) beside(h http.Header, d *Decision, serve bool) Headers {
	if outer := h["X-Ratelimit-Remaining"]; len(outer) > 0 {
		if serve && isAtMost(outer[0], d.Remaining) {
			set &^= XRateLimit | XRateLimitPolicy
		} else if set&XRateLimit != 0 {
			delete(h, "X-Ratelimit-Policy") // it describes the figures that are being replaced
		}
	}
	if outer := h["Ratelimit"]; len(outer) > 0 && serve {
		_, parameters, found := strings.Cut(outer[0], ";r=")
		if !found {
			_, parameters, _ = strings.Cut(outer[0], ";a=")
		}
		if remaining, _, _ := strings.Cut(parameters, ";"); isAtMost(remaining, d.Remaining) {
			set &^= IETF
		}
	}
	return set
}

func isAtMost(number string, most int64) bool {
	n, err := strconv.ParseInt(number, 10, 64)
	return err == nil && n <= most
}

// advise sets the headers that tell a denied client when to come back.
func (set Headers) advise(h http.Header, d *Decision) {
	wait, ok := d.retrySeconds()
	if !ok {
		return
	}
	h.Set("Retry-After", decimal(wait))
	if set&XRateLimitRetryAfter != 0 {
		h.Set("X-Ratelimit-Retry-After", decimal(wait))
	}
}

// retrySeconds is a denial's wait, or false if no wait would help.
func (d *Decision) retrySeconds() (int64, bool) {
	return max(1, seconds(d.RetryAfter)), d.RetryAfter != cell.Never
}

// nextUnit is the time until Remaining grows. The draft wants it no later than Retry-After.
func (d *Decision) nextUnit() time.Duration {
	next := d.ResetAfter - time.Duration(d.Policy.Limit-d.Remaining-1)*d.Interval
	if !d.Allowed {
		next = min(next, d.RetryAfter)
	}
	return max(0, next)
}

// seconds rounds up, so that a client that waits so long is never early.
func seconds(d time.Duration) int64 {
	whole := int64(d / time.Second)
	if d%time.Second > 0 {
		whole++
	}
	return whole
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// decimals writes three numbers into one string, which saves two allocations a request.
func decimals(a, b, c int64) []string {
	digits := strconv.AppendInt(make([]byte, 0, 64), a, 10)
	endA := len(digits)
	digits = strconv.AppendInt(digits, b, 10)
	endB := len(digits)
	text := string(strconv.AppendInt(digits, c, 10))
	return []string{text[:endA], text[endA:endB], text[endB:]}
}

// fieldInteger keeps to the 15 digits that a structured field allows.
func fieldInteger(n int64) string { return decimal(min(n, 999_999_999_999_999)) }
