package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/proxy"
)

func TestALimitersKeyLooksTheSameOnBothStores(t *testing.T) {
	t.Parallel()
	onBothStores(t, proxy.Config{}, func(t *testing.T, p *sidecar) {
		w := dial(t, p.addr)
		number := func(args ...string) int64 {
			n, err := strconv.ParseInt(w.do(args...), 10, 64)
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		livesFor := func(seconds int64) {
			t.Helper()
			least := seconds - int64(patience.Seconds())
			if ttl, pttl := number("TTL", "k"), number("PTTL", "k"); ttl > seconds || ttl < least || pttl > seconds*1000+1 || pttl < least*1000 {
				t.Errorf("TTL %d and PTTL %d, want %d seconds", ttl, pttl, seconds)
			}
		}
		w.expect("CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
		livesFor(3600)
		arrival := number("GET", "k")
		w.expect("CL.THROTTLE k 4 1 3600", "[0 5 3 ...]", "GET k", strconv.FormatInt(arrival+3600e9, 10), "EXPIRE k 100", "1")
		livesFor(100)
		w.expect("INFO keyspace", "...db0:keys=1,expires=1,...", "EXPIRE k 0", "1", "CL.THROTTLE k 4 1 3600 0", "[0 5 5 -1 0]", "DBSIZE", "0")
		w.expect("CL.LIMIT hash 5 1h USING counters", "[0 ...]", "GET hash", "-WRONGTYPE ...", "CL.THROTTLE hash 4 1 3600", "-WRONGTYPE ...")
	})
}

func TestTheEmbeddedStorePointsToUpstreamForWhatItLacks(t *testing.T) {
	t.Parallel()
	w := dial(t, startProxy(t, proxy.Config{}).addr)
	for _, command := range []string{"SET k v", "EVAL return 0", "WATCH k", "SUBSCRIBE a", "CLIENT LIST", "CLIENT TRACKING on", "MODULE LOAD x", "CLUSTER SLOTS"} {
		w.expect(command, "-ERR ...--upstream...")
	}
	w.expect("MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED", "CLIENT LIST", "-ERR ...", "EXEC", "-EXECABORT ...", "EXISTS k", "0")
}

func TestTheEmbeddedStoreRefusesAnOversizeTransactionWhole(t *testing.T) {
	t.Parallel()
	w := dial(t, startProxy(t, proxy.Config{}).addr)
	w.expect("MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED")
	large := strings.Repeat("x", 1_000_000)
	for range 16 {
		w.expect("ECHO "+large, "QUEUED")
	}
	w.expect("ECHO "+large, "-ERR the transaction is over cellproxy's limit of 16 MiB...", "EXEC", "-EXECABORT ...", "EXISTS k", "0")
}

func TestTheEmbeddedStoresResetSignsOut(t *testing.T) {
	t.Parallel()
	dial(t, startProxy(t, proxy.Config{Password: "secret"}).addr).expect(
		"AUTH secret", "OK", "SELECT 1", "OK", "CL.THROTTLE k 4 1 3600", "[0 ...]", "MULTI", "OK", "RESET", "RESET",
		"CL.THROTTLE k 4 1 3600", "-NOAUTH ...", "AUTH secret", "OK", "EXISTS k", "0")
}
