package compat_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttled/throttled/v2"

	"github.com/cellproxy/cellproxy/compat"
	"github.com/cellproxy/cellproxy/gcra"
)

func ExampleThrottled() {
	limiter := gcra.New(gcra.NewMemory(), gcra.Per(2, time.Hour)) // or redisstore.New(client)
	middleware := throttled.HTTPRateLimiterCtx{
		RateLimiter: compat.Throttled(limiter),
		VaryBy:      &throttled.VaryBy{RemoteAddr: true},
	}
	handler := middleware.RateLimit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}
