package lease

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
)

func hourly(key string, burst int64) *engine.Call {
	c := &engine.Call{Leasable: true}
	c.Add(key, cell.Limit{Interval: int64(time.Hour), Burst: burst}.General(), 1)
	return c
}

// A bucket is a store of one key, whose clock stands still.
type bucket struct{ arrival int64 }

func (b *bucket) decide(calls []*engine.Call) {
	for _, c := range calls {
		var res cell.Result
		charge := c.GCRA(0)
		b.arrival = charge.Decide(b.arrival, 0, &res)
		res.SetVerdict(&c.Charges[0].Verdict)
	}
}

func userIn(name string, db int) engine.Identity {
	return engine.Identity{Credentials: engine.Credentials{Given: true, User: name}, DB: db}
}

func decide(t *Table, scope engine.Identity, c *engine.Call, store func([]*engine.Call)) (local bool) {
	t.Decide(scope, []*engine.Call{c}, store, nil)
	return c.Source == engine.Lease
}

func TestTokensAndDenialsAreForOneUserDatabaseKeyAndLimit(t *testing.T) {
	for _, burst := range []int64{2, 1000} { // eight calls leave a denial, and tokens
		table, store, ada := New(time.Hour), new(bucket), userIn("ada", 0)
		for range hotCalls {
			decide(table, ada, hourly("k", burst), store.decide)
		}
		for _, test := range []struct {
			scope engine.Identity
			call  *engine.Call
			local bool
		}{
			{userIn("bob", 0), hourly("k", burst), false},
			{userIn("ada", 1), hourly("k", burst), false},
			{ada, hourly("other", burst), false},
			{ada, hourly("k", burst+1), false},
			{ada, hourly("k", burst), true},
		} {
			if local := decide(table, test.scope, test.call, new(bucket).decide); local != test.local {
				t.Errorf("%+v, key %s, burst %d: local is %v", test.scope, test.call.Key(), test.call.GCRA(0).Burst, local)
			}
		}
	}
}

func TestStateIsBoundedAndKeepsAHotKey(t *testing.T) {
	table, hot := New(time.Hour), new(bucket)
	for i := range 3 * maxKeys {
		decide(table, engine.Identity{}, hourly(strconv.Itoa(i), 5), new(bucket).decide)
		if i%1000 == 0 {
			if local := decide(table, engine.Identity{}, hourly("hot", 1), hot.decide); local != (i >= 2000) {
				t.Fatalf("after %d other keys, local is %v", i, local)
			}
		}
		if held := len(table.young.byKey) + len(table.old.byKey); held > 2*maxKeys {
			t.Fatalf("%d keys are held", held)
		}
	}
	if Covers(hourly(strings.Repeat("k", maxKeyLength+1), 5)) {
		t.Error("a long key would be held")
	}
}

func TestIdleKeysAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New(time.Second)
		for _, key := range []string{"idle", "busy", "busy"} {
			decide(table, engine.Identity{}, hourly(key, 5), new(bucket).decide)
			time.Sleep(3 * time.Second)
		}
		idle := dbKey{key: "idle"}
		if table.young.byKey[idle].first != nil || table.old.byKey[idle].first != nil {
			t.Error("the idle key is still held")
		}
	})
}

func TestAPipelineIsAdmittedInOrderUpToTheCapacity(t *testing.T) {
	table, store := New(time.Hour), new(bucket)
	for round := range 10 {
		calls := make([]*engine.Call, 30)
		for i := range calls {
			calls[i] = hourly("k", 200)
		}
		table.Decide(engine.Identity{}, calls, store.decide, nil)
		for i, c := range calls {
			if n := round*len(calls) + i; c.Result().Allowed != (n < 200) || c.Extra != 0 {
				t.Errorf("call %d: %+v, %+v", n, c.Charges, c.Result())
			}
		}
	}
}

func TestADenialDoesNotStrandABlockOnItsWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, store := New(time.Hour), new(bucket)
		for range hotCalls - 1 {
			decide(table, engine.Identity{}, hourly("k", 80), store.decide)
		}
		go decide(table, engine.Identity{}, hourly("k", 80), func(calls []*engine.Call) {
			store.decide(calls)
			time.Sleep(time.Second)
		})
		synctest.Wait()
		// Others empty the bucket, and a caller who will not wait is denied.
		store.arrival = int64(80 * time.Hour)
		impatient := make(chan struct{})
		close(impatient)
		table.Decide(engine.Identity{}, []*engine.Call{hourly("k", 80)}, store.decide, impatient)

		c := hourly("k", 80)
		if decide(table, engine.Identity{}, c, store.decide); !c.Result().Allowed {
			t.Errorf("got %+v, though tokens were paid for", c.Result())
		}
	})
}

func TestALocalAnswerDoesNotAllocate(t *testing.T) {
	table, calls, store := New(time.Hour), []*engine.Call{hourly("k", 1)}, new(bucket).decide
	if n := testing.AllocsPerRun(100, func() { table.Decide(engine.Identity{}, calls, store, nil) }); n > 0 || calls[0].Source != engine.Lease {
		t.Errorf("%v allocations, and the source is %v", n, calls[0].Source)
	}
}
