package operations

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestStateInMemoryIsWeighedBySize(t *testing.T) {
	t.Parallel()
	// The cap is worth 1 KiB, and each call adds 8 bytes or more to one key.
	const maxKeys, calls = 4, 2000
	gone := testredis.Start(t)
	gone.Kill(t)
	for store, config := range map[string]proxy.Config{
		"embedded": {MaxKeys: maxKeys},
		"local":    {MaxKeys: maxKeys, Upstream: gone.Addr, OnOutage: "local"},
	} {
		for state, format := range map[string]string{
			"settings of RL.REDUCE": "RL.REDUCE k 1%04d 3600",
			"entries of a log":      "CL.LIMIT k 100000 1h USING log AT 180000000%04d",
		} {
			t.Run(state+", "+store, func(t *testing.T) {
				w := harness.Dial(t, harness.StartProxy(t, config).Address)
				for i := range calls {
					got := w.Do(strings.Fields(fmt.Sprintf(format, i))...)
					if !harness.IsError(got) {
						continue
					}
					if i < maxKeys || !harness.Matches(got, "-...key cap...") {
						t.Errorf("call %d got %s", i+1, got)
					}
					return
				}
				t.Errorf("%d of them fit under a cap of %d keys", calls, maxKeys)
			})
		}
	}
}

func TestDeadSettingsAreDroppedWhenANewOneIsAdded(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		// A look into the past gets no refills. So it finds 4 tokens in a
		// setting that is still stored, and 5 in one that is gone.
		const lookAtBrief = "RL.PGET k 5 1 AT 1"
		w := harness.Dial(t, p.Address)
		w.Expect("RL.REDUCE k 5 3600", "5", "RL.PREDUCE k 5 1", "5")
		time.Sleep(20 * time.Millisecond) // the brief one is dead after 2 ms

		// A caller's own time says nothing of which settings are dead.
		w.Expect("RL.REDUCE k 6 3600 AT 2800000000", "6", lookAtBrief, "4")
		w.Expect("RL.REDUCE k 7 3600", "7", lookAtBrief, "5", "RL.GET k 5 3600", "4")
	})
}

// EXEC holds up every other client. If each of these commands visited the keys,
// a transaction would take minutes, far past the wait for its reply.
func TestCommandsOnTheWholeEmbeddedStoreDoNotVisitItsKeys(t *testing.T) {
	const keys, repeats = 400_000, 40_000
	var fill []byte
	for i := range keys {
		fill = fmt.Appendf(fill, "CL.THROTTLE %d 0 1 3600\r\n", i)
	}
	for _, tt := range []struct{ name, before, repeated, want string }{
		{"DBSIZE", "SELECT 0", "DBSIZE", fmt.Sprint(keys)},
		{"INFO keyspace", "SELECT 0", "INFO keyspace", fmt.Sprintf("...db0:keys=%d,...", keys)},
		{"FLUSHDB of another database", "SELECT 1", "FLUSHDB", "OK"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			w := harness.Dial(t, harness.StartProcess(t, harness.Command(t)).Address)
			w.WriteRaw(fill)
			harness.RequireRepeated(t, w, "*5\r\n:0\r\n:1\r\n:0\r\n:-1\r\n:3600\r\n", keys)
			w.Expect(tt.before, "OK", "MULTI", "OK")
			w.WriteRaw(bytes.Repeat(harness.Pipeline(tt.repeated), repeats))
			harness.RequireRepeated(t, w, "+QUEUED\r\n", repeats)
			w.Send("EXEC")
			replies := w.Value().Items
			if len(replies) != repeats {
				t.Fatalf("EXEC got %d replies", len(replies))
			}
			if got := harness.Show(replies[repeats-1]); !harness.Matches(got, tt.want) {
				t.Errorf("got %s, want %s", got, tt.want)
			}
			w.Expect("SELECT 0", "OK", "DBSIZE", fmt.Sprint(keys), "FLUSHALL", "OK", "DBSIZE", "0", harness.HourlyCall("0"), harness.HourlyAllowed)
		})
	}
}
