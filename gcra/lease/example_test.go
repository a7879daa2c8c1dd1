package lease_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
)

// counted counts the calls that reach a store.
type counted struct {
	gcra.Store
	calls int
}

func (c *counted) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	c.calls++
	return c.Store.Take(ctx, req)
}

func Example() {
	shared := &counted{Store: gcra.NewMemory()} // in a fleet, redisstore.New(client)
	limiter := gcra.New(lease.New(shared, time.Minute), gcra.Per(1, time.Hour).WithBurst(1000))

	admitted := 0
	for range 10_000 {
		res, err := limiter.Allow(context.Background(), "hot")
		if err != nil {
			log.Fatal(err)
		}
		if res.Allowed {
			admitted++
		}
	}
	fmt.Println(admitted, "admitted, with", shared.calls, "calls to the store")
	// Output: 1000 admitted, with 29 calls to the store
}
