package gcra_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
)

func ExampleLog() {
	// No 15 minutes may hold more than two attempts.
	limiter := gcra.New(gcra.NewMemory(), gcra.Log(2, 15*time.Minute))
	for range 3 {
		res, err := limiter.Allow(context.Background(), "ada")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(res.Allowed, res.Remaining, res.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 15m0s
}

func ExampleCalendar() {
	// This customer's month begins on the 17th.
	quota := gcra.Calendar(10_000, "1mo", time.UTC).Since(2026, time.March, 17)
	res, err := gcra.New(gcra.NewMemory(), quota).Allow(context.Background(), "customer:7")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Remaining, "left of", quota)
	// Output: 9999 left of 10000 per 1mo in UTC since 2026-03-17, calendar
}

func ExampleChargeAll() {
	store := gcra.NewMemory()
	requests := gcra.New(store, gcra.Per(60, time.Hour)).WithPrefix("requests:")
	tokens := gcra.New(store, gcra.Sliding(1000, time.Hour)).WithPrefix("tokens:")

	res, err := gcra.ChargeAll(context.Background(), store,
		gcra.Charge{Bucket: requests.Bucket("ada"), Cost: 1},
		gcra.Charge{Bucket: tokens.Bucket("ada"), Cost: 980})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("allowed: %v; charge %d is the tightest, with %d left\n", res.Allowed, res.Index, res.Remaining)
	// Output: allowed: true; charge 1 is the tightest, with 20 left
}

func ExampleLimiter_Force() {
	ctx := context.Background()
	tokens := gcra.New(gcra.NewMemory(), gcra.Counters(1000, time.Hour))

	// The work is done, and took more than the budget had.
	if _, err := tokens.Force(ctx, "ada", 1200); err != nil {
		log.Fatal(err)
	}
	res, err := tokens.Allow(ctx, "ada")
	fmt.Println(res.Allowed, err)
	// Output: false <nil>
}

func ExampleLimiter_Refund() {
	ctx := context.Background()
	tokens := gcra.New(gcra.NewMemory(), gcra.Log(1000, time.Hour))

	started := time.Now()
	if _, err := tokens.AllowN(ctx, "ada", 500); err != nil {
		log.Fatal(err)
	}
	// The work took only 300 of the estimated 500.
	if err := tokens.Refund(ctx, "ada", 200, started); err != nil {
		log.Fatal(err)
	}
	res, err := tokens.AllowN(ctx, "ada", 0)
	fmt.Println(res.Remaining, err)
	// Output: 700 <nil>
}
