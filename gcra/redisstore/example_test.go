package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
)

// This needs a Redis on port 6379. It shares its key's state with
// CL.THROTTLE user123 15 30 60.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	limiter := gcra.New(redisstore.New(client), gcra.Per(30, time.Minute).WithBurst(16))

	res, err := limiter.Allow(context.Background(), "user123")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Allowed, res.Remaining)
}

// A store connects only when it has a valid request to send.
func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()

	_, err := gcra.New(redisstore.New(client), gcra.Per(0, time.Minute)).Allow(context.Background(), "user123")
	fmt.Println(err)
	// Output: gcra: invalid request: limit of 0 per 1m0s, burst 0: the count and the period must be positive
}
