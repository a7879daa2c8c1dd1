package limiters

import (
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestALimitersKeyLooksTheSameOnBothStores(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		w := harness.Dial(t, p.Address)
		number := func(args ...string) int64 {
			n, err := strconv.ParseInt(w.Do(args...), 10, 64)
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		livesFor := func(seconds int64) {
			t.Helper()
			least := seconds - int64(harness.Patience.Seconds())
			if ttl, pttl := number("TTL", "k"), number("PTTL", "k"); ttl > seconds || ttl < least || pttl > seconds*1000+1 || pttl < least*1000 {
				t.Errorf("TTL %d and PTTL %d, want %d seconds", ttl, pttl, seconds)
			}
		}
		w.Expect("CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
		livesFor(3600)
		arrival := number("GET", "k")
		w.Expect("CL.THROTTLE k 4 1 3600", "[0 5 3 ...]", "GET k", strconv.FormatInt(arrival+3600e9, 10), "EXPIRE k 100", "1")
		livesFor(100)
		w.Expect("INFO keyspace", "...db0:keys=1,expires=1,...", "EXPIRE k 0", "1", "CL.THROTTLE k 4 1 3600 0", "[0 5 5 -1 0]", "DBSIZE", "0")
		w.Expect("CL.LIMIT hash 5 1h USING counters", "[0 ...]", "GET hash", "-WRONGTYPE ...", "CL.THROTTLE hash 4 1 3600", "-WRONGTYPE ...")
	})
}

func TestTheEmbeddedStorePointsToUpstreamForWhatItLacks(t *testing.T) {
	t.Parallel()
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{}).Address)
	for _, command := range []string{"SET k v", "EVAL return 0", "WATCH k", "SUBSCRIBE a", "CLIENT LIST", "CLIENT TRACKING on", "MODULE LOAD x", "CLUSTER SLOTS"} {
		w.Expect(command, "-ERR ...--upstream...")
	}
	w.Expect("MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED", "CLIENT LIST", "-ERR ...", "EXEC", "-EXECABORT ...", "EXISTS k", "0")
}

func TestTheEmbeddedStoreRefusesAnOversizeTransactionWhole(t *testing.T) {
	t.Parallel()
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{}).Address)
	w.Expect("MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED")
	large := strings.Repeat("x", 1_000_000)
	for range 16 {
		w.Expect("ECHO "+large, "QUEUED")
	}
	w.Expect("ECHO "+large, "-ERR the transaction is over cellproxy's limit of 16 MiB...", "EXEC", "-EXECABORT ...", "EXISTS k", "0")
}

func TestTheEmbeddedStoresResetSignsOut(t *testing.T) {
	t.Parallel()
	harness.Dial(t, harness.StartProxy(t, proxy.Config{Password: "secret"}).Address).Expect(
		"AUTH secret", "OK", "SELECT 1", "OK", "CL.THROTTLE k 4 1 3600", "[0 ...]", "MULTI", "OK", "RESET", "RESET",
		"CL.THROTTLE k 4 1 3600", "-NOAUTH ...", "AUTH secret", "OK", "EXISTS k", "0")
}
