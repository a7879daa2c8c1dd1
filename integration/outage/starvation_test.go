package outage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// closedRules admit one request a year, in all.
const closedRules = `
domain: d
sources:
  method: method
descriptors:
  - key: method
    rate_limit: {unit: year, requests_per_unit: 1, algorithm: gcra}
`

var servingHTTP = regexp.MustCompile(`and /auth" addr=(\S+)`)

// startSpentAuth starts a proxy under the policy allow, and uses up its limit.
// It returns the address of /auth too.
func startSpentAuth(t *testing.T, upstream string, timeout time.Duration) (p *harness.Process, addr string) {
	cmd := harness.Command(t, "--upstream", upstream, "--on-outage", "allow", "--timeout", timeout.String(),
		"--rules", harness.FileHolding(t, "rules.yaml", closedRules), "--http", "127.0.0.1:0", "--metrics", "127.0.0.1:0")
	p = harness.StartProcess(t, cmd)
	addr = servingHTTP.FindStringSubmatch(p.Logs.String())[1]
	harness.Eventually(t, "the limit is spent", func() bool {
		return harness.Fetch(t, http.MethodGet, "http://"+addr+"/auth/d", "", "X-Forwarded-Method", "GET").Status == http.StatusTooManyRequests
	})
	return p, addr
}

// floodAuth asks /auth on many connections for as long as during runs, and
// requires that no request is admitted. Each has a header of so many bytes.
func floodAuth(t *testing.T, addr string, connections, padding int, during func()) {
	request := []byte("GET /auth/d HTTP/1.1\r\nHost: h\r\nX-Forwarded-Method: GET\r\nX-Pad: " + strings.Repeat("x", padding) + "\r\n\r\n")
	var statuses [600]atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	var flood sync.WaitGroup
	start := make(chan struct{})
	for range connections {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		flood.Go(func() {
			<-start
			for in := bufio.NewReader(conn); ; {
				_, _ = conn.Write(request) // a failure shows in the read
				response, err := http.ReadResponse(in, nil)
				if err != nil {
					return
				}
				_, _ = io.Copy(io.Discard, response.Body)
				statuses[response.StatusCode].Add(1)
			}
		})
	}
	close(start)
	during()
	harness.Eventually(t, "a request is denied", func() bool { return statuses[http.StatusTooManyRequests].Load() > 0 })
	stop()
	flood.Wait()
	t.Logf("%d requests were denied, and %d shed", statuses[http.StatusTooManyRequests].Load(), statuses[http.StatusServiceUnavailable].Load())
	if n := statuses[http.StatusOK].Load(); n > 0 {
		t.Errorf("%d requests were admitted past a spent limit", n)
	}
}

func TestAFloodThatStarvesTheProxyIsNoOutage(t *testing.T) {
	p, addr := startSpentAuth(t, testredis.Start(t).Addr, 250*time.Millisecond)
	floodAuth(t, addr, 4000, 8000, func() { time.Sleep(3 * time.Second) })
	harness.RequireBreakerNeverOpened(t, p.Logs)
}

// A pause stands for any wait for the CPU. It can fall between any two steps of a
// call, a check or a new connection.
func TestAPauseOfTheProxyIsNoOutage(t *testing.T) {
	const timeout = 500 * time.Millisecond
	link := harness.StartForwarder(t, testredis.Start(t).Addr)
	link.SetDelay(12 * time.Millisecond)
	p, addr := startSpentAuth(t, link.Addr(), timeout)
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("spent"), harness.HourlyAllowed)

	ctx, stop := context.WithCancel(t.Context())
	var newcomers sync.WaitGroup
	defer newcomers.Wait()
	defer stop()
	for range 8 {
		newcomers.Go(func() {
			for ctx.Err() == nil {
				w, err := harness.TryDial(p.Address)
				if err != nil {
					t.Error(err)
					return
				}
				replies, err := w.Try(harness.HourlyCall("spent"))
				_ = w.Close()
				if got := fmt.Sprint(replies); err != nil || !harness.Matches(replies[0], harness.HourlyDenied) && !strings.Contains(got, harness.OverloadedText) {
					t.Errorf("a new client got %s, %v", got, err)
					return
				}
			}
		})
	}
	floodAuth(t, addr, 200, 0, func() {
		for _, pause := range []time.Duration{timeout, timeout * 11 / 10, timeout, timeout * 21 / 10} {
			time.Sleep(100 * time.Millisecond)
			_ = p.Process.Signal(syscall.SIGSTOP)
			time.Sleep(pause)
			_ = p.Process.Signal(syscall.SIGCONT)
		}
		time.Sleep(100 * time.Millisecond)
	})
	harness.RequireBreakerNeverOpened(t, p.Logs)
}
