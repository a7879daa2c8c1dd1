package httplimit_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
)

// A sink is a ResponseWriter that costs next to nothing.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header         { return s.header }
func (s *sink) Write(p []byte) (int, error) { return len(p), nil }
func (s *sink) WriteHeader(status int)      { s.status = status }

// BenchmarkMiddleware serves allowed requests from one address, which stays in debt.
func BenchmarkMiddleware(b *testing.B) {
	const rate, burst = 1000, 1_000_000_000
	limit := gcra.Per(rate, time.Second).WithBurst(burst)
	store, err := memstore.NewCtx(0) // With no cap it keeps no LRU list, and is fastest.
	if err != nil {
		b.Fatal(err)
	}
	peer, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerSec(rate), MaxBurst: burst - 1})
	if err != nil {
		b.Fatal(err)
	}
	theirs := throttled.HTTPRateLimiterCtx{RateLimiter: peer, VaryBy: &throttled.VaryBy{RemoteAddr: true}}
	for _, bb := range []struct {
		name    string
		handler http.Handler
	}{
		{"bare", app},
		{"ours", httplimit.Middleware(inMemory(limit))(app)},
		{"ours-no-headers", httplimit.Options{Headers: httplimit.NoHeaders}.Middleware(inMemory(limit))(app)},
		{"throttled", theirs.RateLimit(app)},
	} {
		b.Run(bb.name, func(b *testing.B) {
			w, r := &sink{header: http.Header{}}, request("192.0.2.1", "/")
			b.ReportAllocs()
			for b.Loop() {
				clear(w.header)
				if bb.handler.ServeHTTP(w, r); w.status != served {
					b.Fatalf("status %d", w.status)
				}
			}
		})
	}
}
