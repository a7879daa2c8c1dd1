package httpreply

import (
	"net/http"
	"slices"
	"strconv"
)

// This file is for a response to which an application adds headers about limits of its own.

// singles can each have only one value. The IETF's fields are lists, and have room for the application's too.
var singles = []string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Policy"}

// LimitHeaders returns a copy of the headers that describe limits.
func LimitHeaders(h http.Header) http.Header {
	found := http.Header{}
	for _, name := range append(slices.Clip(singles), "Ratelimit", "Ratelimit-Policy") {
		if len(h[name]) > 0 {
			found[name] = slices.Clone(h[name])
		}
	}
	return found
}

// KeepOne leaves one value of each X-RateLimit-* header. That is ours, which is the
// first, unless the application's limit has fewer remaining.
func KeepOne(h http.Header) {
	if len(h["X-Ratelimit-Limit"]) < 2 && len(h["X-Ratelimit-Remaining"]) < 2 && len(h["X-Ratelimit-Reset"]) < 2 {
		return
	}
	theirsIsTighter := false
	if remaining := h["X-Ratelimit-Remaining"]; len(remaining) > 1 {
		ours, _ := strconv.ParseInt(remaining[0], 10, 64)
		theirsIsTighter = isAtMost(remaining[len(remaining)-1], ours-1)
	}
	for _, name := range singles {
		switch values := h[name]; {
		case len(values) < 2:
		case theirsIsTighter:
			h[name] = values[len(values)-1:]
		default:
			h[name] = values[:1:1]
		}
	}
}
