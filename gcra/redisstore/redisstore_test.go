package redisstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// A wire is a client's network. It counts script calls, and can lose their replies.
type wire struct {
	scripts atomic.Int64
	lossy   atomic.Bool
}

func (w *wire) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &wireConn{Conn: conn, wire: w}, nil
}

type wireConn struct {
	net.Conn
	wire   *wire
	doomed atomic.Bool
}

func (c *wireConn) Write(p []byte) (int, error) {
	n := bytes.Count(p, []byte("\r\neval"))
	c.wire.scripts.Add(int64(n))
	c.doomed.Store(n > 0 && c.wire.lossy.Load())
	return c.Conn.Write(p)
}

func (c *wireConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed.Load() {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

// A kind is one of go-redis's clients, with its default retries.
type kind struct {
	name    string
	masters []*testredis.Server
	connect func(*wire) redis.UniversalClient
}

func (k kind) open(t *testing.T, w *wire) gcra.Store {
	client := k.connect(w)
	t.Cleanup(func() { _ = client.Close() })
	return redisstore.New(client)
}

// wrapped hides a client's type, as instrumentation does.
type wrapped struct{ redis.UniversalClient }

func TestEveryClient(t *testing.T) {
	t.Parallel()
	a, b := testredis.Start(t), testredis.Start(t)
	sentinel, cluster := testredis.StartSentinel(t), testredis.StartCluster(t, 3, 0)
	clusterClient := func(w *wire) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: w.dial})
	}
	for _, k := range []kind{
		{"plain", []*testredis.Server{a}, func(w *wire) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: a.Addr, Dialer: w.dial})
		}},
		{"failover", []*testredis.Server{sentinel.Master}, func(w *wire) redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: sentinel.MasterName, SentinelAddrs: sentinel.Addrs(), Dialer: w.dial})
		}},
		{"ring", []*testredis.Server{a, b}, func(w *wire) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}, Dialer: w.dial})
		}},
		{"cluster", cluster.Nodes, clusterClient},
		{"wrapped cluster", cluster.Nodes, func(w *wire) redis.UniversalClient { return wrapped{clusterClient(w)} }},
	} {
		t.Run(k.name, func(t *testing.T) {
			store := k.open(t, new(wire))
			storetest.Run(t, func(*testing.T) gcra.Store { return store })
			storetest.RunEngine(t, store)
			t.Run("concurrent calls share script calls", k.sharesScriptCalls)
			t.Run("a lost reply never charges twice", k.chargesOnce)
			t.Run("an ended context returns at once", k.honoursContext)
		})
	}
	t.Run("a slot migrates under load", func(t *testing.T) { migrateUnderLoad(t, cluster) })
}

func inParallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { do(i) })
	}
	wg.Wait()
}

func remaining(t *testing.T, l *gcra.Limiter, key string) int64 {
	t.Helper()
	res, err := l.AllowN(t.Context(), key, 0)
	if err != nil {
		t.Fatal(err)
	}
	return res.Remaining
}

func (k kind) sharesScriptCalls(t *testing.T) {
	const callers, each = 64, 10
	w := new(wire)
	l := gcra.New(k.open(t, w), storetest.Hourly(each)).WithPrefix("{" + t.Name() + "}")
	inParallel(callers, func(i int) {
		for left := int64(each - 1); left >= 0; left-- {
			if res, err := l.Allow(t.Context(), fmt.Sprint(i)); err != nil || res.Remaining != left {
				t.Errorf("%+v, %v; want %d remaining", res, err, left)
			}
		}
	})
	if n := w.scripts.Load(); n == 0 || n > callers*each/2 {
		t.Errorf("%d script calls for %d decisions", n, callers*each)
	}
}

func (k kind) chargesOnce(t *testing.T) {
	// One caller makes a lone command. Many, with both scripts, make pipelines.
	for _, callers := range []int{1, 16} {
		w := new(wire)
		l := gcra.New(k.open(t, w), storetest.Hourly(10)).WithPrefix(fmt.Sprint(t.Name(), callers))
		charge := func(i int) error {
			buckets := []gcra.Bucket{l.Bucket(fmt.Sprintf("{%d}a", i)), l.Bucket(fmt.Sprintf("{%d}b", i))}
			_, err := gcra.AllowAll(t.Context(), l.Store(), 1, buckets[:1+i%2]...)
			return err
		}
		for i := range callers {
			if err := charge(i); err != nil {
				t.Fatal(err)
			}
		}
		w.lossy.Store(true)
		inParallel(callers, func(i int) {
			if err := charge(i); !errors.Is(err, io.EOF) {
				t.Errorf("a call whose reply was lost returned %v", err)
			}
		})
		w.lossy.Store(false)
		charged := 0
		for i := range callers {
			switch left := remaining(t, l, fmt.Sprintf("{%d}a", i)); left {
			case 8:
				charged++
			case 9: // the connection was cut before Redis read this one
			default:
				t.Errorf("two calls left %d of 10", left)
			}
		}
		if charged == 0 {
			t.Error("no call ran, so no reply was lost")
		}
	}
}

func (k kind) honoursContext(t *testing.T) {
	used := gcra.New(k.open(t, new(wire)), storetest.Hourly(10))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := used.Allow(cancelled, t.Name()); !errors.Is(err, context.Canceled) || remaining(t, used, t.Name()) != 10 {
		t.Errorf("a cancelled call returned %v, or was charged", err)
	}
	if k.name == "failover" {
		return // its sentinel would replace a frozen master
	}
	unused := gcra.New(k.open(t, new(wire)), storetest.Hourly(10))
	for _, master := range k.masters {
		master.Freeze(t)
		defer master.Thaw(t)
	}
	for _, l := range []*gcra.Limiter{used, unused} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(20*time.Millisecond, cancel)
		// A call that waited for the client's read timeout would take three seconds or more.
		start := time.Now()
		if _, err := l.Allow(ctx, t.Name()); !errors.Is(err, context.Canceled) || time.Since(start) > 2500*time.Millisecond {
			t.Errorf("a call to a frozen server returned %v after %v", err, time.Since(start))
		}
	}
}

func migrateUnderLoad(t *testing.T, cluster *testredis.Cluster) {
	const callers, burst = 12, 1_000_000
	l := gcra.New(redisstore.New(cluster.Client(t)), storetest.Hourly(burst)).WithPrefix("{moving}")
	var calls atomic.Int64
	var stop atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop.Store(true)
	for i := range callers {
		wg.Go(func() {
			own, second := l.Bucket(fmt.Sprint(i)), l.Bucket(fmt.Sprint(i, "b"))
			for n := int64(1); !stop.Load(); n++ {
				// A batch then has keys that are here, keys that have moved, and absent ones.
				buckets, want := []gcra.Bucket{own}, burst-n
				switch i % 3 {
				case 1:
					buckets = append(buckets, second)
				case 2:
					buckets, want = []gcra.Bucket{l.Bucket(fmt.Sprint(i, "new", n))}, burst-1
				}
				if res, err := gcra.AllowAll(t.Context(), l.Store(), 1, buckets...); err != nil || res.Remaining != want {
					t.Errorf("call %d of caller %d: %+v, %v; want %d remaining", n, i, res, err, want)
					return
				}
				calls.Add(1)
			}
		})
	}
	load := func() {
		for until := calls.Load() + 10*callers; calls.Load() < until && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
	}
	slot := cluster.Slot(t, "{moving}")
	to := cluster.Nodes[0]
	if cluster.Owner(t, slot) == to {
		to = cluster.Nodes[1]
	}
	load()
	migration := cluster.BeginMigration(t, slot, to)
	load()
	migration.MoveKeys(t, "{moving}0", "{moving}1", "{moving}4", "{moving}4b")
	load()
	migration.Finish(t)
	load()
}

func TestFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, 3, 1)
	// The client's own periodic look at the cluster must not be what finds the new master.
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ClusterStateReloadInterval: time.Hour})
	defer client.Close()
	l := gcra.New(redisstore.New(client), storetest.Hourly(10))
	remaining(t, l, "k")
	slot := cluster.Slot(t, "k")
	cluster.Owner(t, slot).Kill(t)
	cluster.Owner(t, slot)
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		_, err := l.Allow(t.Context(), "k")
		if err == nil {
			return
		}
		if time.Since(start) > 20*time.Second {
			t.Fatalf("long after the failover: %v", err)
		}
	}
}

func TestKeysThatHoldSomethingElseAreLeftAlone(t *testing.T) {
	client, ctx := testredis.Start(t).Client(t), t.Context()
	if err := errors.Join(client.Set(ctx, "text", "hello", 0).Err(), client.RPush(ctx, "list", "x").Err()); err != nil {
		t.Fatal(err)
	}
	l := gcra.New(redisstore.New(client), storetest.Hourly(10))
	for key, want := range map[string]string{"text": "not an arrival time", "list": "WRONGTYPE"} {
		before := client.Dump(ctx, key).Val()
		_, layered := gcra.AllowAll(ctx, l.Store(), 1, l.Bucket("good"), l.Bucket(key))
		_, single := l.Allow(ctx, key)
		for _, err := range []error{layered, single, l.Reset(ctx, key)} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v, want %s", key, err, want)
			}
		}
		if client.Dump(ctx, key).Val() != before || remaining(t, l, "good") != 10 {
			t.Errorf("%s: a failed call wrote", key)
		}
	}
}
