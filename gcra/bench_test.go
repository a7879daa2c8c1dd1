package gcra_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/cellproxy/cellproxy/gcra"
)

// BenchmarkMemory makes allowed decisions on 100,000 keys that each limiter
// already holds. The limit refills so slowly that none expires.
func BenchmarkMemory(b *testing.B) {
	const burst, day = 1_000_000, 24 * time.Hour
	ctx := context.Background()
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	run := func(b *testing.B, allow func(key string) bool) {
		for _, key := range keys {
			allow(key)
		}
		b.ReportAllocs()
		for i := 0; b.Loop(); i = (i + 7919) % len(keys) {
			if !allow(keys[i]) {
				b.Fatal("a call within the limit was not allowed")
			}
		}
	}

	for name, limit := range map[string]gcra.Limit{
		"ours":    gcra.Per(1, time.Minute).WithBurst(burst),
		"fixed":   gcra.Fixed(burst, day),
		"sliding": gcra.Sliding(burst, day),
	} {
		b.Run(name, func(b *testing.B) {
			limiter := gcra.New(gcra.NewMemory(), limit)
			run(b, func(key string) bool {
				res, err := limiter.Allow(ctx, key)
				return err == nil && res.Allowed
			})
		})
	}
	b.Run("ulule", func(b *testing.B) { // a fixed window
		limiter := ulule.New(ululememory.NewStore(), ulule.Rate{Limit: burst, Period: day})
		run(b, func(key string) bool {
			res, err := limiter.Get(ctx, key)
			return err == nil && !res.Reached
		})
	})
	b.Run("httprate", func(b *testing.B) { // a sliding window
		// Its only call that decides takes a response, so it is told to set no headers.
		limiter := httprate.NewRateLimiter(burst, day, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		run(b, func(key string) bool { return !limiter.OnLimit(w, r, key) })
	})
	// With no cap, throttled's store is a plain map that never drops a key.
	for name, maxKeys := range map[string]int{"throttled": 2 * len(keys), "throttled-uncapped": 0} {
		b.Run(name, func(b *testing.B) {
			store, err := memstore.NewCtx(maxKeys)
			if err != nil {
				b.Fatal(err)
			}
			limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerMin(1), MaxBurst: burst - 1})
			if err != nil {
				b.Fatal(err)
			}
			run(b, func(key string) bool {
				limited, _, err := limiter.RateLimitCtx(ctx, key, 1)
				return err == nil && !limited
			})
		})
	}
	b.Run("xtime", func(b *testing.B) {
		// x/time/rate has no keys, so its users keep a locked map.
		var mu sync.Mutex
		limiters := map[string]*rate.Limiter{}
		run(b, func(key string) bool {
			mu.Lock()
			limiter := limiters[key]
			if limiter == nil {
				limiter = rate.NewLimiter(rate.Every(time.Minute), burst)
				limiters[key] = limiter
			}
			mu.Unlock()
			return limiter.Allow()
		})
	})
}
