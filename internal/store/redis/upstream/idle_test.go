package upstream

import (
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestSafeIdleGrowsUntilRedisClosesASilentConnection(t *testing.T) {
	server := testredis.Start(t)
	n := unstarted(t, Config{URL: server.Addr}).node(server.Addr)
	await := func(want time.Duration) {
		t.Helper()
		for start := time.Now(); n.SafeIdle(start.Add(time.Hour)) != want; time.Sleep(5 * time.Millisecond) {
			if time.Since(start) > 30*time.Second {
				t.Fatalf("SafeIdle never came to %v", want)
			}
		}
	}
	await(minIdle)
	n.LearnIdle()
	await(maxIdle)
	if got := n.SafeIdle(n.idleProbe.since.Load().Add(32 * time.Second)); got != 2*time.Second {
		t.Errorf("after 32 s of silence: %v", got)
	}
	if err := server.Client(t).ConfigSet(t.Context(), "timeout", "1").Err(); err != nil {
		t.Fatal(err)
	}
	await(minIdle)
}
