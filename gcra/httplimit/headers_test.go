package httplimit_test

import (
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
)

func TestResponses(t *testing.T) {
	type fields = map[string]string
	const problem, denial = "application/problem+json", `{"type":"about:blank","title":"Too Many Requests","status":429,"detail":`
	// A bubble's clock starts at Unix time 946684800, and each case runs half a second later.
	tests := map[string]struct {
		options  httplimit.Options
		limit    gcra.Limit
		requests int
		status   int
		headers  fields
		body     string
	}{
		"allowed, with the reset rounded up": {
			limit: gcra.Per(30, time.Minute).WithBurst(16), requests: 1, status: served,
			headers: fields{"X-Ratelimit-Limit": "16", "X-Ratelimit-Remaining": "15", "X-Ratelimit-Reset": "946684803"},
		},
		"denied": {
			limit: gcra.Per(7, time.Minute), requests: 8, status: 429,
			headers: fields{
				"X-Ratelimit-Limit": "7", "X-Ratelimit-Remaining": "0", "X-Ratelimit-Reset": "946684861",
				"Retry-After": "9", "Content-Type": problem,
			},
			body: denial + `"The rate limit is used up. Try again in 9 s.","retryAfter":9,"limit":7,"window":60}`,
		},
		"denied with no headers, for under a second": {
			options: httplimit.Options{Headers: httplimit.NoHeaders},
			limit:   gcra.Per(1000, time.Second).WithBurst(1), requests: 2, status: 429,
			headers: fields{"Retry-After": "1", "Content-Type": problem},
			body:    denial + `"The rate limit is used up. Try again in 1 s.","retryAfter":1,"limit":1,"window":1}`,
		},
		"a cost that never fits promises no retry": {
			options: httplimit.Options{Cost: costOf(3), Headers: httplimit.IETFDraft10 | httplimit.XRateLimitRetryAfter},
			limit:   gcra.Per(2, time.Minute), requests: 1, status: 429,
			headers: fields{"Ratelimit": `"default";r=2`, "Ratelimit-Policy": `"default";q=2;w=60`, "Content-Type": problem},
			body:    denial + `"This request costs more than the rate limit ever allows.","retryAfter":null,"limit":2,"window":60}`,
		},
		"optional headers reach a custom denial": {
			options: httplimit.Options{
				Headers: httplimit.XRateLimitPolicy | httplimit.XRateLimitRetryAfter | httplimit.IETFDraft10,
				Cost:    costOf(10),
				Denied:  func(w http.ResponseWriter, _ *http.Request, _ httplimit.Decision) { w.WriteHeader(403) },
			},
			limit: gcra.Per(30, time.Minute).WithBurst(16), requests: 2, status: 403,
			headers: fields{
				"X-Ratelimit-Policy": "16;w=32", "X-Ratelimit-Retry-After": "8", "Retry-After": "8",
				"Ratelimit": `"default";r=6;t=2`, "Ratelimit-Policy": `"default";q=16;w=32`,
			},
		},
		"draft 12 renames two parameters": {
			options: httplimit.Options{Headers: httplimit.IETFDraft12},
			limit:   gcra.Per(4, time.Hour), requests: 3, status: served,
			headers: fields{"Ratelimit": `"default";a=1;w=900`, "Ratelimit-Policy": `"default";q=4;w=3600`},
		},
		"both drafts share one item": {
			options: httplimit.Options{Headers: httplimit.IETFDraft10 | httplimit.IETFDraft12},
			limit:   gcra.Per(4, time.Hour), requests: 3, status: served,
			headers: fields{"Ratelimit": `"default";r=1;t=900;a=1;w=900`, "Ratelimit-Policy": `"default";q=4;w=3600`},
		},
		"every policy is listed, and the binding one described": {
			options: httplimit.Options{Headers: httplimit.IETFDraft10, Policies: always(
				httplimit.Policy{Name: "bytes", Limit: gcra.Per(1e9, time.Second).WithBurst(2e15)},
				httplimit.Policy{Name: "per hour"},
			)},
			limit: gcra.Per(4, time.Hour), requests: 3, status: served,
			headers: fields{
				"Ratelimit":        `"per+hour";r=1;t=900`,
				"Ratelimit-Policy": `"bytes";q=999999999999999;w=2000000, "per+hour";q=4;w=3600`,
			},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(500 * time.Millisecond)
				h := tt.options.Middleware(inMemory(tt.limit))(app)
				for range tt.requests - 1 {
					get(h)
				}
				w, got := get(h), fields{}
				for name, values := range w.Header() {
					got[name] = strings.Join(values, "|")
				}
				if body := strings.TrimSpace(w.Body.String()); w.Code != tt.status || !maps.Equal(got, tt.headers) || body != tt.body {
					t.Errorf("got  %d %v %s\nwant %d %v %s", w.Code, got, body, tt.status, tt.headers, tt.body)
				}
			})
		})
	}
}

func TestRequestTextCannotLeaveItsString(t *testing.T) {
	item := regexp.MustCompile(`^"[ !#-\[\]-~]*"(;[a-z]=\d+)+$`)
	check := func(text string) {
		o := httplimit.Options{Headers: httplimit.IETFDraft10, Policies: always(httplimit.Policy{Name: text, Key: text})}
		w := get(o.Middleware(inMemory(gcra.Per(1, time.Second)))(app))
		for _, name := range []string{"RateLimit", "RateLimit-Policy"} {
			if value := w.Header().Get(name); !item.MatchString(value) {
				t.Errorf("the name %q gave %s: %q", text, name, value)
			}
		}
	}
	for _, text := range []string{"a\r\nSet-Cookie: x=1", `";r=9, "b`, `\`, "\x00\xff"} {
		check(text)
	}
	for seed := range 50 {
		check(rapid.String().Example(seed))
	}
}

func TestNestedMiddlewareReportsTheTighterLimit(t *testing.T) {
	const all = httplimit.XRateLimit | httplimit.XRateLimitPolicy | httplimit.IETFDraft10
	layer := func(perMinute, cost int64, headers httplimit.Headers) func(http.Handler) http.Handler {
		return httplimit.Options{Headers: headers, Cost: costOf(cost)}.Middleware(inMemory(gcra.Per(perMinute, time.Minute)))
	}
	const oneOfTwo = `2 | 1 | 2;w=60 | "default";r=1;t=30 | "default";q=2;w=60`
	for name, tt := range map[string]struct {
		outer, inner func(http.Handler) http.Handler
		status       int
		want         string
	}{
		"the outer is tighter":  {layer(2, 1, all), layer(100, 1, all), served, oneOfTwo},
		"the inner is tighter":  {layer(100, 1, all), layer(2, 1, all), served, oneOfTwo},
		"a tie is the outer's":  {layer(2, 1, all), layer(100, 99, all), served, oneOfTwo},
		"a denial is described": {layer(2, 1, all), layer(100, 101, all), 429, `100 | 100 | 100;w=60 | "default";r=100 | "default";q=100;w=60`},
		"the outer's policy goes with its figures": {
			layer(100, 1, httplimit.XRateLimit|httplimit.XRateLimitPolicy), layer(2, 1, httplimit.XRateLimit), served, "2 | 1 |  |  | ",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := get(tt.outer(tt.inner(app)))
			var values []string
			for _, header := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Policy", "RateLimit", "RateLimit-Policy"} {
				values = append(values, strings.Join(w.Header().Values(header), ", "))
			}
			if got := strings.Join(values, " | "); w.Code != tt.status || got != tt.want {
				t.Errorf("got %d %s\nwant %d %s", w.Code, got, tt.status, tt.want)
			}
		})
	}
}
