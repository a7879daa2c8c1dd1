package permit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/permit"
)

func Example() {
	ctx := context.Background()
	// Each customer may run one export at a time, for up to ten minutes.
	exports := permit.New(gcra.NewMemory(), 1, 10*time.Minute)
	start := func(job string) {
		res, err := exports.Acquire(ctx, "exports:customer7", job)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(job, res.Allowed)
	}

	start("job-1")
	start("job-2")
	if _, err := exports.Release(ctx, "exports:customer7", "job-1"); err != nil {
		log.Fatal(err)
	}
	start("job-2")
	// Output:
	// job-1 true
	// job-2 false
	// job-2 true
}
