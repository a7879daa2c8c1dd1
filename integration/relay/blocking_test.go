package relay

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

func TestRedisSeesABlockedClientLeaveBehindALongPipeline(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, p.Address)
	w.Send("BLPOP q 0")
	harness.AwaitBlocked(t, admin, "1")
	w.WriteRaw(bytes.Repeat(harness.Pipeline(harness.HourlyCall("k")), 4200))
	_ = w.Close()
	harness.AwaitBlocked(t, admin, "0")
	admin.Expect("RPUSH q job", "1", "LLEN q", "1")
}

func TestCapOnWhatWaitsBehindABlockedCommand(t *testing.T) {
	server, p := harness.StartPair(t)
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, p.Address)
	w.Send("BLPOP q 0")
	harness.AwaitBlocked(t, admin, "1")
	call := harness.Pipeline(harness.HourlyCall(strings.Repeat("k", 1_000_000)))
	_ = w.SetWriteDeadline(time.Now().Add(harness.Patience))
	for range 40 { // the cap is 32 MiB
		_, _ = w.Write(call) // fails once the client is closed
	}
	harness.AwaitBlocked(t, admin, "0")
	admin.Expect("RPUSH q job", "1", "LLEN q", "1")
}
