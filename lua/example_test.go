package lua_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/lua"
)

func ExampleLimit() {
	// A retry after a lost reply would charge the limits again.
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379", MaxRetries: -1})
	limit := redis.NewScript(lua.Limit())

	keys := []string{"ip:192.0.2.1", "user:7"}
	reply, err := limit.Run(context.Background(), client, keys, 100, "1m", "AND", 5000, "1d", "USING", "sliding").Int64Slice()
	if err != nil {
		log.Fatal(err)
	}
	if reply[0] == 1 {
		fmt.Printf("%s is over its limit for %d ms\n", keys[reply[5]], reply[3])
	}
}

func ExamplePermit() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	permit := redis.NewScript(lua.Permit())

	ctx, keys := context.Background(), []string{"exports"}
	reply, err := permit.Run(ctx, client, keys, "CL.ACQUIRE", 3, "30s", "job-17").Int64Slice()
	if err != nil {
		log.Fatal(err)
	}
	if reply[0] == 1 {
		fmt.Println("three exports are running already")
		return
	}
	defer permit.Run(ctx, client, keys, "CL.RELEASE", "job-17")
}

func ExampleLibrary() {
	for line := range strings.Lines(lua.Library()) {
		if rest, ok := strings.CutPrefix(line, "redis.register_function('"); ok {
			name, _, _ := strings.Cut(rest, "'")
			fmt.Println(name)
		}
	}
	// Output:
	// cl_throttle
	// cl_limit
	// rl
	// cl_permit
}
