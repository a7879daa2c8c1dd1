package outage_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// keyOn returns a key on one of three masters.
func keyOn(master int, prefix string) string {
	for i := 0; ; i++ {
		if key := prefix + strconv.Itoa(i); slot.Of(key)*3/slot.Count == master {
			return key
		}
	}
}

func TestADeadNodeBehindAWrapperWaivesOnlyItsOwnLimits(t *testing.T) {
	cluster, ctx := testredis.StartCluster(t, 3, 0), t.Context()
	redis := redisstore.New(cluster.Client(t))
	dead := gcra.Bucket{Key: keyOn(2, "dead"), Limit: gcra.Per(100, day)}
	if _, err := gcra.AllowAll(ctx, redis, 0, dead); err != nil {
		t.Fatal(err)
	}
	cluster.Nodes[2].Kill(t)
	for name, wrapped := range map[string]gcra.Store{
		"foreign": storeFunc(redis.Take),
		"lease":   lease.New(redis, time.Hour),
		"Observe": gcra.Observe(redis, func(context.Context, gcra.Event) {}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name != "foreign" && gocall.DeciderOf(wrapped).Traits().Shards == nil {
				t.Error("it hides the cluster's servers, so they would share one breaker")
			}
			store, live := outage.New(wrapped, outage.Allow, time.Minute, nil), gcra.Bucket{Key: keyOn(0, name), Limit: gcra.Per(2, day)}
			for i, want := range []string{"true", "true", "false"} {
				if got := outcome(gcra.AllowAll(t.Context(), store, 1, dead, live)); got != want {
					t.Errorf("call %d: %s, want %s", i, got, want)
				}
			}
			roomy := gcra.Bucket{Key: keyOn(1, name), Limit: gcra.Per(5, day)}
			if got := outcome(gcra.AllowAll(t.Context(), store, 1, dead, roomy, live)); got != "false" {
				t.Errorf("beside a spent limit: %s", got)
			}
			if res, err := gcra.AllowAll(t.Context(), redis, 0, roomy); err != nil || res.Remaining != 5 {
				t.Errorf("the denied call has charged a limit that had room: %+v, %v", res, err)
			}
		})
	}
}

func TestAFrozenNodeBehindAWrapperWaivesOnlyItsOwnLimits(t *testing.T) {
	cluster, ctx := testredis.StartCluster(t, 3, 0), t.Context()
	redis := redisstore.New(cluster.Client(t))
	frozen := gcra.Bucket{Key: keyOn(2, "frozen"), Limit: gcra.Per(100, day)}
	live := gcra.Bucket{Key: keyOn(0, "live"), Limit: gcra.Per(1, day)}
	if _, err := gcra.AllowAll(ctx, redis, 0, frozen, live); err != nil {
		t.Fatal(err)
	}
	cluster.Nodes[2].Freeze(t)
	defer cluster.Nodes[2].Thaw(t)
	store := outage.New(storeFunc(redis.Take), outage.Allow, time.Second, nil)
	for i, want := range []string{"true", "false"} {
		if got := outcome(gcra.AllowAll(ctx, store, 1, frozen, live)); got != want {
			t.Errorf("call %d: %s, want %s", i, got, want)
		}
	}
}
