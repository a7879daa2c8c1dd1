package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// BenchmarkRedis makes allowed decisions on 10,000 keys, with a connection to
// spare for every goroutine.
func BenchmarkRedis(b *testing.B) {
	const burst = 1_000_000
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: testredis.StartLocal(b).Addr, PoolSize: 64})
	defer client.Close()
	ours := func(limit gcra.Limit) func(key string) (bool, error) {
		limiter := gcra.New(redisstore.New(client), limit)
		return func(key string) (bool, error) {
			res, err := limiter.Allow(ctx, key)
			return res.Allowed, err
		}
	}
	ululeStore, err := ululeredis.NewStore(client)
	if err != nil {
		b.Fatal(err)
	}
	ululeFixed := ulule.New(ululeStore, ulule.Rate{Limit: burst, Period: time.Hour})
	theirs, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: 1, Period: time.Minute, Burst: burst}

	for _, peer := range []struct {
		name  string
		allow func(key string) (bool, error)
	}{
		{"ours", ours(gcra.Per(1, time.Minute).WithBurst(burst))},
		{"fixed", ours(gcra.Fixed(burst, time.Hour))},
		{"sliding", ours(gcra.Sliding(burst, time.Hour))},
		{"ulule", func(key string) (bool, error) {
			res, err := ululeFixed.Get(ctx, key)
			return err == nil && !res.Reached, err
		}},
		{"redis_rate", func(key string) (bool, error) {
			res, err := theirs.Allow(ctx, key, limit)
			return err == nil && res.Allowed == 1, err
		}},
	} {
		for _, goroutines := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/goroutines=%d", peer.name, goroutines), func(b *testing.B) {
				if err := client.FlushAll(ctx).Err(); err != nil {
					b.Fatal(err)
				}
				drive(b, goroutines, peer.allow)
			})
		}
	}
}

func drive(b *testing.B, goroutines int, allow func(key string) (bool, error)) {
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	var next atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for range goroutines {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
				if allowed, err := allow(keys[i%len(keys)]); !allowed {
					b.Errorf("a call within the limit was not allowed: %v", err)
					return
				}
			}
		})
	}
	wg.Wait()
}
