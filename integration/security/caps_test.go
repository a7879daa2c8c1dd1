package security

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

func awaitSeries(t *testing.T, p *harness.Process, series string) {
	t.Helper()
	harness.Eventually(t, "the metrics have "+series, func() bool { return strings.Contains(harness.ScrapeProcess(t, p), "\ncellproxy_"+series) })
}

func TestCapOnClients(t *testing.T) {
	harness.CappedOnBothStores(t, func(t *testing.T, p *harness.Process) {
		last := harness.Dial(t, p.Address)
		last.Expect("PING", "PONG")
		for range 20 {
			w := harness.Dial(t, p.Address)
			if w.Expect("PING", "-ERR max number of clients reached: ...--max-clients"); !w.Closed() {
				t.Fatal("a refused client stays connected")
			}
		}
		awaitSeries(t, p, `clients_closed_total{reason="max_clients"} 20`)
		if n := strings.Count(p.Logs.String(), "reason=max_clients"); n != 1 {
			t.Errorf("20 refusals are logged in %d lines, want 1", n)
		}
		_ = last.Close()
		awaitSeries(t, p, "clients 1\n")
		harness.Dial(t, p.Address).Expect("PING", "PONG")
	}, "--max-clients", "2")
}

func TestCapsOnARequest(t *testing.T) {
	const refusal = "-...over cellproxy's limit of 1 MiB or 65536 arguments: send less"
	harness.CappedOnBothStores(t, func(t *testing.T, p *harness.Process) {
		w := harness.Dial(t, p.Address)
		if got := w.Do("CL.THROTTLE", strings.Repeat("k", resp.MaxHeld-100), "0", "1", "3600"); got != harness.HourlyAllowed {
			t.Errorf("a request just within the limit: %.200s", got)
		}
		if got := w.Do(append([]string{"CL.LIMIT"}, make([]string, resp.MaxArgs)...)...); !harness.Matches(got, refusal) {
			t.Errorf("too many arguments: %.200s", got)
		}

		// The refusal comes before the argument does, and the argument is not kept.
		mebibyte := make([]byte, 1<<20)
		w.WriteRaw(fmt.Appendf(nil, "*2\r\n$11\r\nCL.THROTTLE\r\n$%d\r\n", harness.MemoryCapMiB<<20))
		if got := w.Reply(); !harness.Matches(got, refusal) {
			t.Errorf("too long an argument: %.200s", got)
		}
		for range harness.MemoryCapMiB {
			w.WriteRaw(mebibyte)
		}
		w.WriteRaw([]byte("\r\n"))
		w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)

		for request, want := range map[string]string{
			"*99999999999999999999\r\n":       "invalid multibulk length",
			"*1\r\n$9223372036854775807\r\n":  "invalid bulk length",
			"*1\r\n$-2\r\n":                   "invalid bulk length",
			strings.Repeat("*1\r\n", 1000):    "expected '$', got '*'",
			strings.Repeat("x", 70_000):       "too big inline request",
			"*" + strings.Repeat("1", 70_000): "too big mbulk count string",
		} {
			w := harness.Dial(t, p.Address)
			w.WriteRaw([]byte(request))
			if got := w.Reply(); got != "-ERR Protocol error: "+want || !w.Closed() {
				t.Errorf("%.40q: got %s, want %s and a closed connection", request, got, want)
			}
		}
	})
}

func TestAnAnnouncedSizeReservesNothing(t *testing.T) {
	harness.CappedOnBothStores(t, func(t *testing.T, p *harness.Process) {
		// Each is within the limits, and together they announce twice the cap.
		for range 2 * harness.MemoryCapMiB {
			w := harness.Dial(t, p.Address)
			w.WriteRaw([]byte("PING\r\n*2000000000\r\n$11\r\nCL.THROTTLE\r\n$1048000\r\nk"))
			if got := w.Reply(); got != "PONG" {
				t.Fatal(got)
			}
		}
	})
}

func TestADeeplyNestedReplyIsRelayed(t *testing.T) {
	t.Parallel()
	const depth = 10 * resp.MaxDepth
	w := harness.Dial(t, harness.StartCapped(t, "--upstream", testredis.Start(t).Addr).Address)
	w.WriteRaw(resp.AppendCommand(nil, "EVAL", fmt.Sprintf("local t = 7 for i = 1, %d do t = {t} end return t", depth), "0"))
	if frame, err := w.Frame(); frame != strings.Repeat("*1\r\n", depth)+":7\r\n" {
		t.Errorf("got %.100q, %v", frame, err)
	}
}

func TestCapsOnBufferedReplies(t *testing.T) {
	echo := resp.AppendCommand(nil, "ECHO", strings.Repeat("x", 1<<19))
	// flood never reads, and returns how many MiB the proxy took before it closed the connection.
	flood := func(t *testing.T, p *harness.Process) (mib int) {
		w := harness.Dial(t, p.Address)
		_ = w.SetWriteDeadline(time.Now().Add(harness.Patience))
		for ; mib < 2*harness.MemoryCapMiB; mib++ {
			if _, err := w.Write(bytes.Repeat(echo, 2)); err != nil {
				break
			}
		}
		awaitSeries(t, p, `clients_closed_total{reason="buffered_replies"} 1`)
		awaitSeries(t, p, "buffered_reply_bytes 0\n")
		return mib
	}
	t.Run("one client", func(t *testing.T) {
		t.Parallel()
		if mib := flood(t, harness.StartCapped(t)); mib < 64 || mib > 128 {
			t.Errorf("closed after %d MiB, want 64 and what the sockets hold", mib)
		}
	})
	t.Run("all clients", func(t *testing.T) {
		t.Parallel()
		if mib := flood(t, harness.StartCapped(t, "--max-buffered-mb", "4")); mib < 4 || mib >= 64 {
			t.Errorf("closed after %d MiB, want 4 and what the sockets hold", mib)
		}
	})
}

func TestCapOnKeys(t *testing.T) {
	t.Parallel()
	w := harness.Dial(t, harness.StartCapped(t, "--max-keys", "2").Address)
	w.Expect(harness.HourlyCall("a"), harness.HourlyAllowed, harness.HourlyCall("b"), harness.HourlyAllowed, harness.HourlyCall("c"), "-Cell error: ...key cap...",
		harness.HourlyCall("a"), harness.HourlyDenied, "DEL a", "1", harness.HourlyCall("c"), harness.HourlyAllowed)
}

func TestCapsOnATransaction(t *testing.T) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		w, key := harness.Dial(t, harness.StartCapped(t).Address), strings.Repeat("k", 1_000_000)
		w.Expect("MULTI", "OK")
		for range 16 {
			w.Expect("GET "+key, "QUEUED")
		}
		w.Expect("GET "+key, "-ERR the transaction is over cellproxy's limit of 16 MiB: split it", "EXEC", "-EXECABORT ...")
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		w := harness.Dial(t, harness.StartCapped(t, "--upstream", testredis.Start(t).Addr).Address)
		w.Expect("MULTI", "OK", "SELECT 0", "QUEUED") // so that the one too many ends a write
		// Of the commands that the proxy keeps track of, this costs Redis the least.
		const step, queued = 1 << 14, "+QUEUED\r\n"
		requests, replies := bytes.Repeat([]byte("SELECT 0\r\n"), step), make([]byte, step*len(queued))
		_ = w.SetReadDeadline(time.Now().Add(2 * harness.Patience))
		for range 1 << 18 / step {
			w.WriteRaw(requests)
			if _, err := io.ReadFull(w, replies); err != nil {
				t.Fatal(err)
			}
		}
		if got := w.Reply(); !harness.Matches(got, "-ERR the transaction has over 262144 ...: split it") || !w.Closed() {
			t.Errorf("got %s, want a refusal and a closed connection", got)
		}
	})
}

func TestCapOnQueuedCalls(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartCapped(t, "--upstream", server.Addr)
	clients := make([]*harness.Wire, batch.MaxQueued/batch.MaxJobWeight+40) // two rounds in flight hold up to 32
	for i := range clients {
		clients[i] = harness.Dial(t, p.Address)
		clients[i].Expect("PING", "PONG")
	}
	server.Freeze(t)
	defer server.Thaw(t)
	firstReplies := make(chan string, len(clients))
	for _, w := range clients {
		w.WriteRaw(bytes.Repeat([]byte("CL.THROTTLE k 0 1 1\r\n"), batch.MaxJobWeight))
		go func() {
			frame, _ := w.Frame() // empty if none comes
			firstReplies <- frame
		}()
	}
	if got := <-firstReplies; !harness.Matches(got, "-Cell error: Store error: over 262144 calls are waiting for Redis: ...") {
		t.Errorf("the first reply is %q", got)
	}
}
