package relay

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// Redis keeps nothing of a doomed transaction, so none of its own limits would end this one.
func TestCapOnTheKeysOfADoomedTransaction(t *testing.T) {
	const fit = 32 << 20 / 1_000_000
	p := harness.StartProcess(t, harness.Command(t, "--upstream", testredis.Start(t).Addr, "--timeout", "30s"))
	w, key := harness.Dial(t, p.Address), strings.Repeat("k", 1_000_000)
	w.Expect("MULTI", "OK", "NOSUCH", "-ERR ...")
	for queued := range 2 * fit {
		got := w.Do("CL.THROTTLE", key, "0", "1", "3600")
		if got == "QUEUED" {
			continue
		}
		if queued < fit-1 || !harness.Matches(got, "-ERR the transaction has over ...: split it") || !w.Closed() {
			t.Errorf("after %d MB of keys, got %.200s; want a refusal at 32 MiB, and a closed connection", queued, got)
		}
		return
	}
	t.Errorf("%d MB of keys were queued", 2*fit)
}

// queueSliding opens a transaction, and queues calls that together use up one limit.
func queueSliding(t *testing.T, w *harness.Wire, key string, calls int) {
	t.Helper()
	w.Expect("MULTI", "OK")
	call := fmt.Sprintf("CL.LIMIT %s %d 1h USING sliding AT 1800000000000", key, calls)
	if replies, err := w.Try(slices.Repeat([]string{call}, calls)...); harness.CountPrefixed(replies, "QUEUED") != calls {
		t.Fatalf("not every call was queued: %.200s, %v", strings.Join(replies, ", "), err)
	}
}

// execSliding checks that each call from queueSliding is charged, in order.
func execSliding(t *testing.T, w *harness.Wire, calls int) {
	t.Helper()
	w.Send("EXEC")
	reply := w.Value()
	if len(reply.Items) != calls {
		t.Fatalf("EXEC got %.200s", harness.Show(reply))
	}
	for i, item := range reply.Items {
		if got := harness.Show(item); !strings.HasPrefix(got, fmt.Sprintf("[0 %d %d ", calls, calls-1-i)) {
			t.Fatalf("call %d got %s", i+1, got)
		}
	}
}

func TestATransactionSendsAScriptsBodyOnce(t *testing.T) {
	t.Parallel()
	const calls = 1000
	link := harness.StartForwarder(t, testredis.Start(t).Addr)
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: link.Addr()}).Address)
	queueSliding(t, w, "k", calls)
	if each := link.Sent() / calls; each > 500 {
		t.Errorf("Redis holds %d bytes for each call", each)
	}
	execSliding(t, w, calls)
}

func TestATransactionNeverMeetsAMissingScript(t *testing.T) {
	t.Parallel()
	const calls = 3
	for name, test := range map[string]func(t *testing.T, w, admin *harness.Wire){
		"when scripts are flushed before EXEC": func(t *testing.T, w, admin *harness.Wire) {
			queueSliding(t, w, "k", calls)
			admin.Expect("SCRIPT FLUSH", "OK")
			execSliding(t, w, calls)
		},
		"when scripts are flushed inside it": func(_ *testing.T, w, _ *harness.Wire) {
			w.Expect("MULTI", "OK", harness.HourlyCall("k"), "QUEUED", "SCRIPT FLUSH", "QUEUED", harness.HourlyCall("k"), "QUEUED",
				"EXEC", "["+harness.HourlyAllowed+" OK "+harness.HourlyDenied+"]")
		},
		"after one that was discarded": func(t *testing.T, w, _ *harness.Wire) {
			queueSliding(t, w, "k", calls)
			w.Expect("DISCARD", "OK")
			queueSliding(t, w, "k", calls)
			execSliding(t, w, calls)
		},
		"for a user who may not run EVALSHA": func(t *testing.T, w, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann on >pw ~* +@all -evalsha", "OK")
			w.Expect("AUTH ann pw", "OK")
			queueSliding(t, w, "k", calls)
			execSliding(t, w, calls)
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, p := harness.StartPair(t)
			test(t, harness.Dial(t, p.Address), harness.Dial(t, server.Addr))
		})
	}
}
