package proxy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/proxy"
)

// With no Upstream the server answers from memory, which suits an application's tests.
func Example() {
	ctx := context.Background()
	server, err := proxy.Start(proxy.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr().String()})
	fmt.Println(client.Do(ctx, "CL.THROTTLE", "user123", 15, 30, 60).Int64Slice())

	_ = client.Close()
	if err := server.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: [0 16 15 -1 2] <nil>
}
