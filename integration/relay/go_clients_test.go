package relay

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

// hasLua tells a proxy on Redis from the embedded store.
func hasLua(t *testing.T, p *harness.Sidecar) bool {
	return harness.Dial(t, p.Address).Do("EVAL", "return 1", "0") == "1"
}

// leaving returns a check that a throttle with a limit of 5 was allowed, and left so many.
func leaving(t *testing.T, remaining int) func([]int64, error) {
	return func(reply []int64, err error) {
		t.Helper()
		if err != nil || !harness.Matches(fmt.Sprint(reply), fmt.Sprintf("[0 5 %d -1 ...]", remaining)) {
			t.Errorf("got %v and %v, want %d remaining", reply, err, remaining)
		}
	}
}

func TestGoRedisWorksWithItsDefaults(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		ctx, client := t.Context(), redis.NewClient(&redis.Options{Addr: p.Address})
		defer client.Close()
		throttle := []any{"CL.THROTTLE", "k", 4, 1, 3600}
		leaving(t, 4)(client.Do(ctx, throttle...).Int64Slice())
		for i, pipeline := range []redis.Pipeliner{client.Pipeline(), client.TxPipeline()} {
			pipeline.Ping(ctx)
			reply := pipeline.Do(ctx, throttle...)
			_, _ = pipeline.Exec(ctx) // reply has the error too
			leaving(t, 3-i)(reply.Int64Slice())
		}
		if err := client.Do(ctx, "CL.THROTTLE", "k").Err(); !redis.HasErrorPrefix(err, "Cell error: Store error: Usage") {
			t.Errorf("got %v", err)
		}
		commands, err := client.Command(ctx).Result()
		if info := commands["cl.throttle"]; info == nil || info.FirstKeyPos != 1 || info.ReadOnly {
			t.Errorf("COMMAND: got %+v and %v", info, err)
		}
		if hasLua(t, p) {
			for i := range 2 { // by EVAL after NOSCRIPT, and then by EVALSHA
				leaving(t, 4-i)(redis.NewScript(harness.ThrottlingScript).Run(ctx, client, []string{"k"}, 3600).Int64Slice())
			}
		}
	})
}

func TestRueidisWorksWithItsDefaults(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		ctx := t.Context()
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.Address}})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		throttle := func() rueidis.Completed {
			return client.B().ClThrottle().Key("k").MaxBurst(4).CountPerPeriod(1).Period(3600).Build()
		}
		leaving(t, 4)(client.Do(ctx, throttle()).AsIntSlice())
		leaving(t, 3)(client.DoMulti(ctx, client.B().Ping().Build(), throttle())[1].AsIntSlice())
		inExec, err := client.DoMulti(ctx, client.B().Multi().Build(), throttle(), client.B().Exec().Build())[2].ToArray()
		if len(inExec) != 1 {
			t.Fatalf("EXEC: got %v and %v", inExec, err)
		}
		leaving(t, 2)(inExec[0].AsIntSlice())
		if !hasLua(t, p) {
			return
		}
		leaving(t, 4)(rueidis.NewLuaScript(harness.ThrottlingScript).Exec(ctx, client, []string{"k"}, []string{"3600"}).AsIntSlice())
		cached := func() int64 {
			arrival, _ := client.DoCache(ctx, client.B().Get().Key("k").Cache(), time.Hour).AsInt64()
			return arrival
		}
		before := cached()
		leaving(t, 1)(client.Do(ctx, throttle()).AsIntSlice())
		harness.Eventually(t, "the cached key is invalidated", func() bool { return cached() == before+3600e9 })
	})
}
