package topology

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A clusterFront is a proxy before a cluster.
type clusterFront struct {
	*harness.Sidecar
	cluster *testredis.Cluster
	// ports has the proxy's address for each node that the cluster had at the start.
	ports map[*testredis.Server]string
}

// startClusterFront names the first node as the upstream, unless config has one.
func startClusterFront(t testing.TB, c *testredis.Cluster, config proxy.Config) *clusterFront {
	t.Helper()
	if config.Upstream == "" {
		config.Upstream = c.Nodes[0].Addr
	}
	if config.Listen == "" {
		config.Listen = harness.PortBlock(t)
	}
	f := &clusterFront{Sidecar: harness.StartProxy(t, config), cluster: c, ports: map[*testredis.Server]string{}}
	sorted := slices.Sorted(slices.Values(c.Addrs()))
	for _, node := range c.Nodes {
		f.ports[node] = harness.PortAfter(f.Address, 1+slices.Index(sorted, node.Addr))
	}
	return f
}

// awaitPorts is for a proxy that may ask for the cluster's map.
func (f *clusterFront) awaitPorts(t testing.TB) *clusterFront {
	t.Helper()
	for _, addr := range f.ports {
		harness.Eventually(t, "a node's port opens", func() bool { return harness.AcceptsConnections(addr) })
	}
	return f
}

// isOwn reports whether addr is one of the proxy's.
func (f *clusterFront) isOwn(addr string) bool {
	for offset := range len(f.cluster.Nodes) + 1 {
		if addr == harness.PortAfter(f.Address, offset) {
			return true
		}
	}
	return false
}

// A throttleLoad is plain clients that throttle keys in turn, and never retry.
type throttleLoad struct {
	admitted              []atomic.Int64 // by key
	calls, denied, failed atomic.Int64
	firstError            atomic.Pointer[error]
	stop                  func()
}

func startThrottleLoad(t testing.TB, addr string, clients, capacity int, keys ...string) *throttleLoad {
	l := &throttleLoad{admitted: make([]atomic.Int64, len(keys))}
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: clients, MaxRetries: -1, ReadTimeout: 2 * harness.Patience})
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for first := range clients {
		wg.Go(func() {
			for i := first; !stopped.Load(); i++ {
				reply, err := client.Do(t.Context(), "CL.THROTTLE", keys[i%len(keys)], capacity-1, 1, 3600).Int64Slice()
				switch l.calls.Add(1); {
				case err != nil:
					l.failed.Add(1)
					l.firstError.CompareAndSwap(nil, &err)
					time.Sleep(10 * time.Millisecond)
				case reply[0] == 0:
					l.admitted[i%len(keys)].Add(1)
				default:
					l.denied.Add(1)
				}
			}
		})
	}
	l.stop = sync.OnceFunc(func() {
		stopped.Store(true)
		wg.Wait()
		_ = client.Close()
	})
	t.Cleanup(l.stop)
	return l
}

// advance waits for so many more calls.
func (l *throttleLoad) advance(t testing.TB, calls int64) {
	t.Helper()
	target := l.calls.Load() + calls
	harness.Eventually(t, "the load goes on", func() bool { return l.calls.Load() >= target })
}

func (l *throttleLoad) requireNoError(t testing.TB) {
	t.Helper()
	if err := l.firstError.Load(); err != nil {
		t.Fatalf("%d of %d calls failed, the first with: %v", l.failed.Load(), l.calls.Load(), *err)
	}
}

// measureFailover kills the key's master under load, and logs how many admitted
// calls its successor has not heard of. docs/reference/scaling.md quotes that line.
func measureFailover(t *testing.T, addr, key string, master *testredis.Server) {
	t.Helper()
	const capacity = 1_000_000
	// For up to a second after its first sync, a replica may be sent nothing.
	harness.Dial(t, master.Addr).Expect("SET {"+key+"}mark 1", "OK", "WAIT 1 0", "1")
	load, began := startThrottleLoad(t, addr, 16, capacity, key), time.Now()
	load.advance(t, 3000)
	load.requireNoError(t)
	rate := float64(load.calls.Load()) / time.Since(began).Seconds()
	master.Kill(t)
	killed := time.Now()
	harness.Eventually(t, "the master is missed", func() bool { return load.failed.Load() > 0 })
	before := load.admitted[0].Load()
	harness.Eventually(t, "decisions resume", func() bool { return load.admitted[0].Load() > before+100 })
	pause := time.Since(killed)
	load.stop()

	w := harness.Dial(t, addr)
	harness.AwaitDecision(t, w, "{"+key+"}other")
	w.Send(fmt.Sprint("CL.THROTTLE ", key, " ", capacity-1, " 1 3600 0"))
	remaining, _ := strconv.ParseInt(w.Value().Items[2].Text, 10, 64)
	admitted, charged := load.admitted[0].Load(), capacity-remaining
	t.Logf("at %.0f calls a second: %d admitted, %d charged, %d forgotten; decisions resumed after %v",
		rate, admitted, charged, admitted-charged, pause.Round(100*time.Millisecond))
	// Only the calls in flight, one for each client, can be charged with no reply.
	if charged > admitted+16 || charged < admitted-before {
		t.Errorf("%d calls were charged, of %d admitted, %d of them before the failover", charged, admitted, before)
	}
}
