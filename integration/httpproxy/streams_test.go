package httpproxy

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const streams = `{domain: d, sources: {k: constant all}, costs: {c: {before: 100, after: json usage.total_tokens}}, descriptors: [{key: k, rate_limits: [
	{name: tokens, algorithm: log, unit: year, requests_per_unit: 10000, cost: c}, {name: streams, concurrent: 3}]}]}`

const permitsKey = "cl:concurrent:d:k=all:streams"

func TestTwoProxiesShareThePermits(t *testing.T) {
	var inside, most atomic.Int64
	backend := startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			relay(nil)(w, r)
			return
		}
		if now := inside.Add(1); now > 3 {
			most.Store(now)
		}
		time.Sleep(time.Millisecond)
		inside.Add(-1)
		w.WriteHeader(http.StatusNotFound) // which costs nothing
	})
	config := onRedis(t)
	sites := []site{startBefore(t, streams, config, backend.URL), startBefore(t, streams, config, backend.URL)}
	for range 10 {
		if got := inParallel(20, func(i int) int { return sites[i%2].get("/").Status }); got[404] < 3 || got[404]+got[429] != 20 || most.Load() > 0 {
			t.Fatalf("the statuses are %v, and %d were served at once", got, most.Load())
		}
	}
	got := inParallel(20, func(i int) int {
		response, _ := open(t, sites[i%2].url+"/stream")
		return response.StatusCode
	})
	if got[200] != 3 || got[429] != 17 {
		t.Errorf("the statuses are %v", got)
	}
	if denial := sites[0].get("/"); denial.Limit() != "429 0/3" || denial.Header.Get("Retry-After") != "1" {
		t.Errorf("got %+v", denial)
	}
	// Only the open streams have been charged.
	harness.Dial(t, sites[0].Address).Expect("CL.EXPLAIN d k=all", "[[... remaining 9700 ... cost c before 100...] [... reason ...allows 3 at once...]]")
}

func TestADeniedRequestHoldsNoPermit(t *testing.T) {
	config := onRedis(t)
	s := start(t, streams, config, relay(nil))
	harness.Dial(t, s.Address).Expect("CL.CHECK d k=all SPEND c 10000", "[0 ...]")
	if got := s.get("/"); got.Limit() != "429 0/10000" {
		t.Errorf("got %+v", got)
	}
	if calls := harness.Dial(t, config.Upstream).Do("INFO", "commandstats"); strings.Contains(calls, "zadd") {
		t.Errorf("a permit was taken: %s", calls)
	}
}

func TestAPermitComesBackHoweverAStreamEnds(t *testing.T) {
	for _, end := range []string{"the client leaves", "the backend dies", "a WebSocket's client leaves"} {
		t.Run(end, func(t *testing.T) {
			backend, config := startBackend(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Upgrade") == "" {
					relay(nil)(w, r)
					return
				}
				conn, _, _ := w.(http.Hijacker).Hijack()
				t.Cleanup(func() { conn.Close() }) // and never before
				fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			}), onRedis(t)
			s, redis := startBefore(t, streams, config, backend.URL), harness.Dial(t, config.Upstream)
			var happen func()
			switch end {
			case "the client leaves":
				_, happen = open(t, s.url)
			case "the backend dies":
				open(t, s.url)
				happen = backend.CloseClientConnections
			default:
				conn, in := send(t, s.url, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				readResponse(t, in)
				happen = func() { conn.Close() }
			}
			expires := time.Now().Add(10 * time.Second)
			redis.Expect("EXISTS "+permitsKey, "1")
			happen()
			harness.Eventually(t, "the permit is free", func() bool { return redis.Do("EXISTS", permitsKey) == "0" })
			if time.Now().After(expires) {
				t.Error("the permit was left to expire")
			}
		})
	}
}

var proxying = regexp.MustCompile(`proxying HTTP" addr=(\S+)`)

func startProcess(t *testing.T, rules, backend string, args ...string) (p *harness.Process, url string) {
	args = append(args, "--rules", harness.FileHolding(t, "rules.yaml", rules), "--http-proxy", "127.0.0.1:0", "--backend", backend, "--timeout", "30s", "--drain-delay", "0")
	p = harness.StartProcess(t, harness.Command(t, args...))
	return p, "http://" + proxying.FindStringSubmatch(p.Logs.String())[1]
}

func TestAKilledProxysPermitsExpire(t *testing.T) {
	t.Parallel()
	config, backend := onRedis(t), startBackend(t, relay(nil))
	rules := strings.Replace(streams, "concurrent: 3", "concurrent: 1", 1)
	doomed, url := startProcess(t, rules, backend.URL, "--upstream", config.Upstream)
	open(t, url)
	if err := doomed.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	other := startBefore(t, rules, config, backend.URL)
	if got := other.get("/"); got.Status != 429 {
		t.Errorf("got %+v", got)
	}
	// Redis's own expiry is not waited for.
	if life, _ := strconv.Atoi(harness.Dial(t, config.Upstream).Do("PTTL", permitsKey)); life <= 0 || life > 30_000 {
		t.Errorf("the permit has %d ms left", life)
	}
}

func TestSIGTERMDrainsAndSettles(t *testing.T) {
	for name, timeout := range map[string]string{"the stream ends": "30s", "it is cut off": "100ms"} {
		t.Run(name, func(t *testing.T) {
			server, events := testredis.Start(t), make(chan string)
			backend := startBackend(t, relay(events))
			p, url := startProcess(t, streams, backend.URL, "--upstream", server.Addr, "--shutdown-timeout", timeout)
			response, _ := open(t, url)
			passEvents(t, events, response, usage(700))
			harness.BeginShutdown(t, p)
			want := 700
			if name == "the stream ends" {
				harness.Eventually(t, "new clients are refused", func() bool {
					conn, err := harness.TryDial(strings.TrimPrefix(url, "http://"))
					return err != nil || conn.Close() != nil
				})
				want = 900
				passEvents(t, events, response, usage(want))
				events <- ""
			}
			if _, err := io.ReadAll(response.Body); (err == nil) != (name == "the stream ends") {
				t.Errorf("the stream ended with %v", err)
			}
			harness.RequireCleanExit(t, p)
			next := startBefore(t, streams, proxy.Config{Upstream: server.Addr}, backend.URL)
			harness.Dial(t, next.Address).Expect("CL.EXPLAIN d k=all", fmt.Sprintf("[[... remaining %d ...]]", 10000-want), "EXISTS "+permitsKey, "0")
		})
	}
}

func TestABodyLargerThanTheProxysMemory(t *testing.T) {
	t.Parallel()
	const size = 256 << 20
	backend := startBackend(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"image":"`)
		piece := []byte(strings.Repeat("x", 1<<20))
		for range size / len(piece) {
			_, _ = w.Write(piece)
		}
		fmt.Fprint(w, `","usage":{"total_tokens":777}}`)
	})
	p, url := startProcess(t, budget(tokens), backend.URL)
	response, _ := open(t, url)
	if n, err := io.Copy(io.Discard, response.Body); err != nil || n < size {
		t.Fatal(n, err)
	}
	harness.Dial(t, p.Address).Expect("CL.EXPLAIN d k=all", "[[... remaining 9223 ...]]")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	if err != nil {
		t.Skip("only Linux tells a process's peak memory")
	}
	if kib, _ := strconv.Atoi(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(string(status))[1]); kib<<10 > size/4 {
		t.Errorf("the proxy took %d KiB", kib)
	}
}
