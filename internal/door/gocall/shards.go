package gocall

import (
	"context"
	"sync"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// Shards describes a store whose keys are on several servers, which can fail one by one.
type Shards interface {
	// Server is the address of the key's server, or empty while that is not known. It does not wait.
	Server(key string) string
	// Together reports whether the store decides the call in one piece.
	Together(c *engine.Call) bool
}

// Split is engine.Split, with the parts decided side by side.
func Split(ctx context.Context, decide func(context.Context, *engine.Call), whole *engine.Call) {
	engine.Split(whole, func(parts []*engine.Call) {
		var wg sync.WaitGroup
		for _, part := range parts {
			wg.Go(func() { decide(ctx, part) })
		}
		wg.Wait()
	})
}
