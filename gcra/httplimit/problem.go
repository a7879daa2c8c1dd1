package httplimit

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

func tooManyRequests(w http.ResponseWriter, _ *http.Request, d Decision) {
	q := &quota{Limit: d.Limit, Window: d.Policy.window()}
	detail := "This request costs more than the rate limit ever allows."
	if wait, ok := d.retrySeconds(); ok {
		w.Header().Set("Retry-After", decimal(wait))
		q.RetryAfter = &wait
		detail = fmt.Sprintf("The rate limit is used up. Try again in %d s.", wait)
	}
	writeProblem(w, http.StatusTooManyRequests, detail, q)
}

func writeProblem(w http.ResponseWriter, status int, detail string, q *quota) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	// This fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(problem{"about:blank", http.StatusText(status), status, detail, q})
}
