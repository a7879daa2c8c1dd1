package outage_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestAProgramThatIsShortOfCPUHasNoOutage(t *testing.T) {
	// Each goroutine that spins has the one CPU for at least 10 ms at a turn.
	const timeout, spinners = 400 * time.Millisecond, 30
	redis := redisstore.New(testredis.Start(t).Client(t))
	if _, err := gcra.New(redis, storetest.Hourly(1)).Allow(t.Context(), "k"); err != nil {
		t.Fatal(err)
	}
	l := gcra.New(outage.New(redis, outage.Allow, timeout, nil), storetest.Hourly(1))

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var stop atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer stop.Store(true)
	for range spinners {
		load.Go(func() {
			for !stop.Load() {
			}
		})
	}
	for i := range 2 {
		if res, err := l.Allow(t.Context(), "k"); res.Allowed {
			t.Errorf("call %d was admitted past a spent limit: %v", i, err)
		}
	}
}
