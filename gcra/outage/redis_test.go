package outage_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/permit"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

func do(t *testing.T, client *redis.Client, command ...any) {
	t.Helper()
	if err := client.Do(t.Context(), command...).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestConformsOnRedis(t *testing.T) {
	store := outage.New(redisstore.New(testredis.Start(t).Client(t)), outage.Error, time.Minute, nil)
	storetest.Run(t, func(*testing.T) gcra.Store { return store })
}

func TestRedisFaults(t *testing.T) {
	type action func(*testredis.Server, testing.TB)
	command := func(args ...any) action {
		return func(s *testredis.Server, tb testing.TB) { do(tb.(*testing.T), s.Client(tb), args...) }
	}
	for _, tt := range []struct {
		name, cause string
		start, end  action
	}{
		{"killed", "", (*testredis.Server).Kill, (*testredis.Server).Restart},
		{"frozen", "no answer within", (*testredis.Server).Freeze, (*testredis.Server).Thaw},
		{"full", "OOM", command("CONFIG", "SET", "maxmemory", 1), command("CONFIG", "SET", "maxmemory", 0)},
		{"read-only", "READONLY", func(s *testredis.Server, tb testing.TB) {
			host, port, _ := strings.Cut(testredis.Start(tb).Addr, ":")
			command("REPLICAOF", host, port)(s, tb)
		}, command("REPLICAOF", "NO", "ONE")},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			var cause error
			store := outage.New(redisstore.New(server.Client(t)), outage.Local, timeout, func(err error) { cause = err })
			l := gcra.New(store, storetest.Hourly(3))
			awaitRedis := func() {
				for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
					cause = nil
					if _, err := gcra.New(store, storetest.Hourly(1e6)).Allow(t.Context(), "other"); err == nil && cause == nil {
						return
					} else if time.Since(start) > 30*time.Second {
						t.Fatalf("Redis is up, but: %v, %v", err, cause)
					}
				}
			}
			awaitRedis()
			tt.start(server, t)
			for i := range 5 {
				cause = nil
				res, err := l.Allow(t.Context(), "k")
				if err != nil || res.Allowed != (i < 3) || cause == nil || !strings.Contains(cause.Error(), tt.cause) {
					t.Fatalf("call %d: %+v, %v, because of %v", i, res, err, cause)
				}
			}
			tt.end(server, t)
			awaitRedis()
			// Only the call that met the frozen server can have reached it.
			if res, err := l.AllowN(t.Context(), "k", 0); err != nil || res.Remaining < 2 {
				t.Errorf("after recovery: %+v, %v", res, err)
			}
		})
	}
}

func TestRedisRefusingACallerIsNoOutage(t *testing.T) {
	server := testredis.Start(t, "--requirepass", "secret")
	admin := server.Client(t)
	do(t, admin, "ACL", "SETUSER", "narrow", "on", ">pw", "~mine", "+@all")
	do(t, admin, "RPUSH", "list", "x")
	do(t, admin, "SET", "text", "hello")
	for _, tt := range []struct{ user, password, key, want string }{
		{"", "", "k", "NOAUTH"},
		{"narrow", "wrong", "k", "WRONGPASS"},
		{"narrow", "pw", "k", "NOPERM"},
		{"", "secret", "list", "WRONGTYPE"},
		{"", "secret", "text", "not an arrival time"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: tt.user, Password: tt.password})
			defer client.Close()
			l := gcra.New(outage.New(redisstore.New(client), outage.Allow, time.Minute, nil), storetest.Hourly(3))
			// Redis treats a long command from a stranger differently from a short one.
			for _, other := range []string{"b", strings.Repeat("b", 20_000), strings.Repeat("b", 1<<20)} {
				_, layered := gcra.AllowAll(t.Context(), l.Store(), 1, l.Bucket(tt.key), l.Bucket(other))
				_, single := l.Allow(t.Context(), tt.key)
				for _, err := range []error{layered, single} {
					if err == nil || !strings.Contains(err.Error(), tt.want) {
						t.Errorf("beside a key of %d bytes: %v", len(other), err)
					}
				}
			}
		})
	}
}

// A full Redis refuses charges, but takes a refund or a release that finds nothing to change.
func TestWhatIsGivenBackReachesTheLocalCount(t *testing.T) {
	client := testredis.Start(t).Client(t)
	do(t, client, "CONFIG", "SET", "maxmemory", "1")
	store := outage.New(redisstore.New(client), outage.Local, time.Minute, nil)
	budget := gcra.New(store, gcra.Log(1000, time.Hour))
	for i, want := range []bool{true, true, false} {
		res, err := budget.AllowN(t.Context(), "k", 500)
		if err != nil || res.Allowed != want {
			t.Fatalf("charge %d: %+v, %v", i+1, res, err)
		}
		if err := budget.Refund(t.Context(), "k", 1, time.Now()); err != nil {
			t.Fatal(err)
		}
	}
	if res, err := budget.AllowN(t.Context(), "k", 0); err != nil || res.Remaining != 1000 {
		t.Fatalf("a look writes nothing, so Redis answers it: %+v, %v", res, err)
	}
	if res, err := budget.AllowN(t.Context(), "k", 3); err != nil || !res.Allowed || res.Remaining != 0 {
		t.Errorf("after three refunds of 1: %+v, %v", res, err)
	}

	permits := permit.New(store, 1, time.Hour)
	for _, id := range []string{"a", "b"} {
		res, err := permits.Acquire(t.Context(), "p", id)
		held, releaseErr := permits.Release(t.Context(), "p", id)
		if !res.Allowed || !held {
			t.Errorf("%s: %+v, %v, and then %v, %v", id, res, err, held, releaseErr)
		}
	}
}

func TestDenyAsksForARetrySoonWhateverTheWindow(t *testing.T) {
	client := testredis.Start(t).Client(t)
	do(t, client, "CONFIG", "SET", "maxmemory", "1")
	store := outage.New(redisstore.New(client), outage.Deny, time.Minute, nil)
	if res, err := gcra.New(store, gcra.Fixed(10, 24*time.Hour)).Allow(t.Context(), "k"); err != nil || res.Allowed || res.RetryAfter != time.Second {
		t.Errorf("got %+v, %v", res, err)
	}
}
