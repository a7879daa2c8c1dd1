package outage_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
)

// frozen stands for redisstore.New(client), on a Redis that does not answer.
type frozen struct{}

func (frozen) Take(ctx context.Context, _ gcra.Request) (gcra.Result, error) {
	<-ctx.Done()
	return gcra.Result{}, ctx.Err()
}

func Example() {
	store := outage.New(frozen{}, outage.Local, 10*time.Millisecond, func(err error) { fmt.Println(err) })
	limiter := gcra.New(store, gcra.Per(1, time.Hour))
	for range 2 {
		res, err := limiter.Allow(context.Background(), "user123")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("allowed:", res.Allowed)
	}
	// Output:
	// outage: the store is unavailable: no answer within 10ms
	// allowed: true
	// outage: the store is unavailable: no answer within 10ms
	// allowed: false
}
