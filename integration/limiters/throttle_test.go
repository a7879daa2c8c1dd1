package limiters

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// routes send a command in each of the ways that take it down another path.
var routes = map[string]func(w *harness.Wire, args ...string) string{
	"alone": (*harness.Wire).Do,
	"behind another command": func(w *harness.Wire, args ...string) string {
		w.Send("PING", strings.Join(args, " "))
		w.Reply()
		return w.Reply()
	},
	"in a transaction": func(w *harness.Wire, args ...string) string {
		w.Expect("MULTI", "OK", strings.Join(args, " "), "QUEUED")
		reply := w.Do("EXEC")
		return reply[1 : len(reply)-1]
	},
}

func TestThrottleAnswersWhereTheModuleFails(t *testing.T) {
	tests := []struct{ args, want, exists string }{
		{"15 30 60", "[0 16 15 -1 2]", "1"},
		{"+15 030 60 1", "[0 16 15 -1 2]", "1"},
		{"6000 6000 1", "[0 6001 6000 -1 0]", "..."},
		{"10 2000000 1", "[0 11 10 -1 0]", "..."},
		{"4 1 60 -1", "[0 5 5 -1 0]", "0"},
		{"4 1 60 -9223372036854775808", "[0 5 5 -1 0]", "0"},
		{"4 1 60 0", "[0 5 5 -1 0]", "0"},
		{"5 1 60 9223372036854775807", "[1 6 6 -1 0]", "0"},
		{"-1 1 60", "[1 0 0 -1 0]", "0"},
		{"1000000 1 86400", harness.CellError + "...200 years", "0"},
		{"1 0 60", harness.CellError + "Zero rates are not supported", "0"},
		{"1 1 60.0", harness.CellError + "Couldn't parse as integer: 60.0", "0"},
		{"1 1", harness.CellError + "Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]", "0"},
	}
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		w := harness.Dial(t, p.Address)
		for route, do := range routes {
			for i, tt := range tests {
				key := fmt.Sprintf("\xff\xfe\x00%d.%d", len(route), i) // not UTF-8
				got := do(w, append([]string{"cl.THROTTLE", key}, strings.Fields(tt.args)...)...)
				if exists := w.Do("EXISTS", key); !harness.Matches(got, tt.want) || !harness.Matches(exists, tt.exists) {
					t.Errorf("%s, %s: got %s and EXISTS %s, want %s and %s", tt.args, route, got, exists, tt.want, tt.exists)
				}
			}
		}
	})
}

func TestAForeignValueFailsOnlyItsOwnCall(t *testing.T) {
	_, p := harness.StartPair(t)
	w := harness.Dial(t, p.Address)
	w.Expect("RPUSH list a", "1", "SET text hello", "OK")
	for _, quantity := range []string{"1", "0", "-1", "99"} {
		w.Expect(
			"CL.THROTTLE before"+quantity+" 4 1 60", "[0 5 4 -1 60]",
			"CL.THROTTLE list 4 1 60 "+quantity, "-WRONGTYPE ...",
			"CL.THROTTLE text 4 1 60 "+quantity, harness.CellError+"the key's value is not an arrival time...",
			"CL.THROTTLE after"+quantity+" 4 1 60", "[0 5 4 -1 60]")
	}
	w.Expect("LRANGE list 0 -1", "[a]", "GET text", "hello", "TTL list", "-1", "TTL text", "-1")
}

func TestIntervalsUnderAMillisecondHoldTheirRate(t *testing.T) {
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		w, allowed, start := harness.Dial(t, p.Address), 0, time.Now()
		for range 500 {
			w.WriteRaw([]byte(strings.Repeat("CL.THROTTLE k 1 8000 1\r\n", 16)))
			for range 16 {
				if reply := w.Reply(); strings.HasPrefix(reply, "[0 ") {
					allowed++
				} else if !strings.HasPrefix(reply, "[1 ") {
					t.Fatal(reply)
				}
			}
		}
		if bound := 2 + 8000*time.Since(start).Seconds(); float64(allowed) > bound || allowed <= 2 {
			t.Errorf("allowed %d, want more than the burst and at most %.0f", allowed, bound)
		}
	})
}

func TestTwoProxiesAdmitExactlyTheCapacity(t *testing.T) {
	server, first := harness.StartPair(t)
	proxies := []*harness.Sidecar{first, harness.StartProxy(t, proxy.Config{Upstream: server.Addr})}
	var allowed, denied atomic.Int64
	var wg sync.WaitGroup
	for i := range 64 {
		w := harness.Dial(t, proxies[i%2].Address)
		wg.Go(func() {
			for range 40 {
				_, _ = w.Write([]byte("CL.THROTTLE k 999 1 86400\r\n"))
				switch frame, err := w.Frame(); {
				case strings.HasPrefix(frame, "*5\r\n:0"):
					allowed.Add(1)
				case strings.HasPrefix(frame, "*5\r\n:1"):
					denied.Add(1)
				default:
					t.Errorf("got %q, %v", frame, err)
					return
				}
			}
		})
	}
	wg.Wait()
	if allowed.Load() != 1000 || denied.Load() != 64*40-1000 {
		t.Errorf("allowed %d and denied %d", allowed.Load(), denied.Load())
	}
}

func TestAPipelineSharesOneScriptCall(t *testing.T) {
	_, p := harness.StartPair(t)
	var pairs []string
	for i := range 16 {
		pairs = append(pairs, fmt.Sprintf("CL.THROTTLE k%d 9 1 3600", i%4), fmt.Sprintf("[0 10 %d -1 ...]", 9-i/4))
	}
	harness.Dial(t, p.Address).Expect(pairs...)
	if runs, calls := p.Metric("cellproxy_batch_size_count"), p.Metric("cellproxy_batch_size_sum"); runs != 1 || calls != 16 {
		t.Errorf("%v calls went in %v script calls", calls, runs)
	}
}

func TestLanesKeepOrderUserAndDatabase(t *testing.T) {
	_, p := harness.StartPair(t)
	w := harness.Dial(t, p.Address)
	w.Expect(
		"CL.THROTTLE k 1 1 60", "[0 2 1 -1 60]",
		"DEL k", "1",
		"CL.THROTTLE k 1 1 60 2", "[0 2 0 -1 120]",
		"SELECT 3", "OK",
		"CL.THROTTLE k 1 1 60", "[0 2 1 -1 60]",
		"ACL SETUSER ann on >secret +@all ~ann:*", "OK")
	w.Expect("CL.THROTTLE k 1 1 60", "[0 2 0 -1 ...]")
	w.Expect("AUTH ann secret", "OK")
	w.Expect("CL.THROTTLE ann:1 1 1 60", "[0 2 1 -1 60]", "CL.THROTTLE k 1 1 60 -2", "-NOPERM ...")
	harness.Dial(t, p.Address).Expect("EXISTS ann:1", "0", "SELECT 3", "OK", "EXISTS ann:1 k", "2")
}

func TestAFlushedScriptCacheIsNeverSeen(t *testing.T) {
	_, p := harness.StartPair(t)
	w, admin := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	remaining := 100
	for range 5 {
		for route, do := range routes {
			admin.Expect("SCRIPT FLUSH", "OK")
			remaining--
			if got := do(w, "CL.THROTTLE", "k", "99", "1", "3600"); !harness.Matches(got, "[0 100 "+strconv.Itoa(remaining)+" ...") {
				t.Fatalf("%s: got %s, want %d remaining", route, got, remaining)
			}
		}
	}
}

func TestStartUpSaysWhereAndWhichStoreInOneLine(t *testing.T) {
	server := testredis.Start(t)
	for want, args := range map[string][]string{"embedded": nil, "Redis at " + server.Addr: {"--upstream", server.Addr}} {
		p := harness.StartProcess(t, harness.Command(t, args...))
		harness.Dial(t, p.Address).Expect("CL.THROTTLE user123 15 30 60", "[0 16 15 -1 2]")
		if log := p.Logs.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, want) {
			t.Errorf("want one line that names %q, got:\n%s", want, log)
		}
	}
}
