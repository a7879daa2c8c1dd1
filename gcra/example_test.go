package gcra_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
)

func Example() {
	limiter := gcra.New(gcra.NewMemory(), gcra.Per(30, time.Hour).WithBurst(2))
	for range 3 {
		res, err := limiter.Allow(context.Background(), "user123")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(res.Allowed, res.Remaining, res.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 2m0s
}

func ExampleAllowAll() {
	store := gcra.NewMemory()
	perTeam := gcra.New(store, gcra.Per(1000, time.Hour)).WithPrefix("team:")
	perUser := gcra.New(store, gcra.Per(10, time.Hour)).WithPrefix("user:")

	res, err := gcra.AllowAll(context.Background(), store, 4, perTeam.Bucket("red"), perUser.Bucket("123"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("allowed: %v; bucket %d is the tightest, with %d left\n", res.Allowed, res.Index, res.Remaining)
	// Output: allowed: true; bucket 1 is the tightest, with 6 left
}

func ExampleLimiter_Wait() {
	limiter := gcra.New(gcra.NewMemory(), gcra.Per(1, time.Hour))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(limiter.Wait(ctx, "crawler"))
	fmt.Println(limiter.Wait(ctx, "crawler"))
	// Output:
	// <nil>
	// gcra: the wait would outlast the deadline: context deadline exceeded
}

func ExampleObserve() {
	store := gcra.Observe(gcra.NewMemory(), func(_ context.Context, e gcra.Event) {
		fmt.Println(e.Kind, e.Key, e.Cost, e.Result.Allowed, e.Err)
	})
	tokens := gcra.New(store, gcra.Sliding(1000, time.Hour))
	if _, err := tokens.Force(context.Background(), "ada", 1200); err != nil {
		log.Fatal(err)
	}
	// Output: force ada 1200 false <nil>
}

func ExampleDecide() {
	limit := gcra.Per(1, time.Second)
	var arrival int64
	for _, now := range []time.Duration{0, 400 * time.Millisecond, time.Second} {
		res, next, err := gcra.Decide(limit, 1, arrival, int64(now))
		if err != nil {
			log.Fatal(err)
		}
		arrival = next
		fmt.Println(res.Allowed, res.RetryAfter)
	}
	// Output:
	// true 0s
	// false 600ms
	// true 0s
}
