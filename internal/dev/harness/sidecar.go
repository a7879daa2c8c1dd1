package harness

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/forwarder"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A Sidecar is a proxy in the test's own process.
type Sidecar struct {
	*proxy.Server
	Address string
	Logs    *Logs
}

// StartProxy listens on a free loopback port. Unless config sets one, the
// timeout is long enough that a busy machine is not taken for an outage.
func StartProxy(t testing.TB, config proxy.Config) *Sidecar {
	t.Helper()
	p := &Sidecar{Logs: new(Logs)}
	config.Log = slog.New(slog.NewTextHandler(p.Logs, nil))
	if config.Listen == "" {
		config.Listen = "127.0.0.1:0"
	}
	if config.Timeout == 0 {
		config.Timeout = Patience
	}
	var err error
	if p.Server, err = proxy.Start(config); err != nil {
		t.Fatal(err)
	}
	p.Address = p.Addr().String()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = p.Shutdown(ctx) // a test may leave clients busy
		if t.Failed() || strings.Contains(p.Logs.String(), "after a panic") {
			t.Errorf("the proxy's log:\n%s", p.Logs)
		}
	})
	return p
}

// StartPair starts a Redis with the given arguments, and a proxy before it.
func StartPair(t testing.TB, args ...string) (*testredis.Server, *Sidecar) {
	t.Helper()
	server := testredis.Start(t, args...)
	return server, StartProxy(t, proxy.Config{Upstream: server.Addr})
}

// OnBothStores runs test against a proxy on Redis, and against the embedded store.
func OnBothStores(t *testing.T, config proxy.Config, test func(t *testing.T, p *Sidecar)) {
	t.Run("redis", func(t *testing.T) {
		config := config
		config.Upstream = testredis.Start(t).Addr
		test(t, StartProxy(t, config))
	})
	t.Run("embedded", func(t *testing.T) { test(t, StartProxy(t, config)) })
}

// Get returns the status and body of one of the proxy's HTTP routes.
func (p *Sidecar) Get(path string) (int, string) {
	w := httptest.NewRecorder()
	p.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// Metric adds up the series of a name whose lines contain every one of labels,
// such as `outcome="denied"`.
func (p *Sidecar) Metric(name string, labels ...string) float64 {
	_, text := p.Get("/metrics")
	return SumSeries(text, name, labels...)
}

// SumSeries is Metric for the text of a scrape.
func SumSeries(text, name string, labels ...string) (sum float64) {
series:
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue series
			}
		}
		value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		sum += value
	}
	return sum
}

// StartForwarder returns an address that leads to target until it is repointed.
func StartForwarder(t testing.TB, target string) *forwarder.Forwarder {
	t.Helper()
	f, err := forwarder.Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

// StartRecorder returns a forwarder, and all that is sent to target through it.
func StartRecorder(t testing.TB, target string) (*forwarder.Forwarder, *Logs) {
	t.Helper()
	f, requests := StartForwarder(t, target), new(Logs)
	f.SetFilter(func() forwarder.Filter {
		return forwarder.Filter{Request: func(piece []byte) bool {
			_, _ = requests.Write(piece)
			return true
		}}
	})
	return f, requests
}
