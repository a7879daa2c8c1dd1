package httpreply

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// A problem is a body in the format of RFC 9457.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	*quota
}

type quota struct {
	RetryAfter *int64 `json:"retryAfter"` // null if no wait would help
	Limit      int64  `json:"limit"`
	Window     int64  `json:"window"`
}

// Deny answers a denied request. The body says 429 whatever the status, since that
// is what the client is to get.
func Deny(w http.ResponseWriter, status int, d *Decision) {
	q := &quota{Limit: d.Policy.Limit, Window: seconds(d.Policy.Window)}
	detail := "This request costs more than the rate limit ever allows."
	if wait, ok := d.retrySeconds(); ok {
		w.Header().Set("Retry-After", decimal(wait))
		q.RetryAfter = &wait
		detail = fmt.Sprintf("The rate limit is used up. Try again in %d s.", wait)
		if d.Banned {
			detail = fmt.Sprintf("This caller is banned. Try again in %d s.", wait)
		}
	}
	write(w, status, problem{Status: http.StatusTooManyRequests, Detail: detail, quota: q})
}

// Unavailable answers a request that got no decision.
func Unavailable(w http.ResponseWriter) {
	Problem(w, http.StatusServiceUnavailable, "The rate limit could not be checked.")
}

// Problem answers with an error.
func Problem(w http.ResponseWriter, status int, detail string) {
	write(w, status, problem{Status: status, Detail: detail})
}

func write(w http.ResponseWriter, status int, p problem) {
	p.Type, p.Title = "about:blank", http.StatusText(p.Status)
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	// This fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(p)
}
