package httplimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
)

// A Transport paces a client's requests, and retries those answered with 429.
// The zero value only retries. It is safe for concurrent use.
//
// Before a retry it waits for Retry-After, and then for a random time up to
// Backoff, which doubles with each attempt. It returns the 429, unread, when the
// attempts are used up or the wait would pass MaxWait or the request's deadline.
//
// Only a request that can be replayed is retried. It has no body or has GetBody,
// and it has an idempotent method or an Idempotency-Key or X-Idempotency-Key header.
// As in net/http, a nil value for either marks the request without being sent.
//
// Retry-After may be seconds, with a fraction or a unit too, or a date. A date is measured
// against the response's Date, so the two clocks need not agree. Of several, the longest counts.
type Transport struct {
	// Base sends the requests. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Limiter, if set, paces every attempt with [gcra.Limiter.Wait].
	Limiter *gcra.Limiter
	// Key names a request's bucket in Limiter. The default is the URL's host, in lower case.
	Key KeyFunc
	// MaxAttempts counts the first attempt, so 1 never retries. The default is 4.
	MaxAttempts int
	// Backoff is the most that is added to the first wait. The default is 500 ms.
	Backoff time.Duration
	// MaxWait is the longest wait after one 429. The default is a minute.
	MaxWait time.Duration
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		if err := t.prepare(req); err != nil {
			if req.Body != nil {
				req.Body.Close()
			}
			return nil, err
		}
		resp, err := t.base().RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests {
			return resp, err
		}
		wait, ok := t.retryIn(req, resp, attempt)
		if !ok {
			return resp, nil
		}
		if err := discardAndWait(req.Context(), resp.Body, wait); err != nil {
			return nil, err
		}
		if req, err = rewind(req); err != nil {
			return nil, err
		}
	}
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// prepare returns nil once req may be sent.
func (t *Transport) prepare(req *http.Request) error {
	if t.MaxAttempts < 0 || t.Backoff < 0 || t.MaxWait < 0 {
		return errors.New("httplimit: Transport's MaxAttempts, Backoff or MaxWait is negative: use 0 for the default")
	}
	if t.Limiter == nil {
		return nil
	}
	key := strings.ToLower(req.URL.Host)
	if t.Key != nil {
		key = t.Key(req)
	}
	if err := t.Limiter.Wait(req.Context(), key); err != nil {
		return fmt.Errorf("httplimit: pacing the request: %w", err)
	}
	return nil
}

// retryIn returns the wait before the next attempt, or false if there is to be none.
func (t *Transport) retryIn(req *http.Request, resp *http.Response, attempt int) (time.Duration, bool) {
	least, most := retryAfter(resp.Header), cmp.Or(t.MaxWait, time.Minute)
	if attempt >= cmp.Or(t.MaxAttempts, 4) || least > most || !replayable(req) {
		return 0, false
	}
	// Jitter goes on top of Retry-After: the larger of the two would bring all
	// the clients that were denied together back together.
	spread := most - least
	if backoff := cmp.Or(t.Backoff, 500*time.Millisecond); backoff <= spread>>(attempt-1) {
		spread = backoff << (attempt - 1)
	}
	wait := least
	if spread > 0 {
		wait += rand.N(spread)
	}
	deadline, bounded := req.Context().Deadline()
	return wait, !bounded || wait < time.Until(deadline)
}

func replayable(req *http.Request) bool {
	if hasBody(req) && req.GetBody == nil {
		return false
	}
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	_, marked := req.Header["Idempotency-Key"]
	_, markedX := req.Header["X-Idempotency-Key"]
	return marked || markedX
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func rewind(req *http.Request) (*http.Request, error) {
	if !hasBody(req) {
		return req, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, fmt.Errorf("httplimit: getting the request's body again after a 429: %w", err)
	}
	again := *req
	again.Body = body
	return &again, nil
}

// discardAndWait spends the wait reading a short body to its end, which lets
// the connection be used again. A body that stalls is cut off when the wait ends.
func discardAndWait(ctx context.Context, body io.ReadCloser, wait time.Duration) error {
	const longestBody = 64 << 10
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if body != nil { // http.Client lets a RoundTripper leave an empty body nil.
		stop := context.AfterFunc(waiting, func() { body.Close() })
		_, _ = io.CopyN(io.Discard, body, longestBody)
		if stop() {
			body.Close()
		}
	}
	<-waiting.Done()
	return ctx.Err()
}
