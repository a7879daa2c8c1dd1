// Package overrides tests overrides, bans and usage, through every door and on every store.
package overrides

import (
	"log/slog"
	"net/http"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// No window of these rules ends while a test runs.
const testRules = `
domain: d
descriptors:
  - key: account
    rate_limits:
      - {name: rate, algorithm: gcra, unit: day, requests_per_unit: 100}
      - {name: quota, algorithm: calendar, period: 100y, requests_per_unit: 10}
  - key: user
    rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 2}
  - key: login
    rate_limit: {period: 36500d, requests_per_unit: 1, ban_for: 1h}
  - key: guess
    rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 1, ban_for: 1h}
  - key: trial
    shadow_mode: true
    rate_limit: {period: 36500d, requests_per_unit: 1, ban_for: 1h}
  - key: staff
    rate_limit: {unlimited: true}
  - key: every
    rate_limits:
      - {name: gcra, algorithm: gcra, period: 36500d, requests_per_unit: 10}
      - {name: fixed, period: 36500d, requests_per_unit: 10}
      - {name: sliding, algorithm: sliding, period: 36500d, requests_per_unit: 10}
      - {name: counters, algorithm: counters, period: 36500d, requests_per_unit: 10}
      - {name: log, algorithm: log, period: 36500d, requests_per_unit: 10}
      - {name: calendar, algorithm: calendar, period: 100y, requests_per_unit: 10}
---
domain: site
sources: {ip: client, path: path}
descriptors:
  - key: path
    value: /login
    descriptors:
      - key: ip
        rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 1, ban_for: 1h}
`

// Replies to CL.CHECK.
const (
	unlimited = "[0 -1 -1 0 0 -1]"
	// bannedAnHour allows for 100 seconds to have passed.
	bannedAnHour = "[1 0 0 3... 3... ...]"
)

func withRules(t *testing.T, config proxy.Config) proxy.Config {
	return harness.WithGateways(t, testRules, config)
}

func startOn(t *testing.T, upstream string) *harness.Sidecar {
	return harness.StartProxy(t, withRules(t, proxy.Config{Upstream: upstream}))
}

func onBothStores(t *testing.T, test func(t *testing.T, p *harness.Sidecar, w *harness.Wire)) {
	t.Parallel()
	harness.OnBothStores(t, withRules(t, proxy.Config{}), func(t *testing.T, p *harness.Sidecar) { test(t, p, harness.Dial(t, p.Address)) })
}

func openInGo(t *testing.T, client redis.UniversalClient) *rules.Limiter {
	t.Cleanup(func() { _ = client.Close() })
	options := rules.Options{Log: slog.New(slog.DiscardHandler)}
	limiter, err := options.Open(redisstore.New(client), harness.FileHolding(t, "rules.yaml", testRules))
	must(t, err)
	return limiter
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await repeats a command until it has the reply.
func await(w *harness.Wire, command, want string) {
	w.T.Helper()
	harness.Eventually(w.T, command+" gives "+want, func() bool {
		w.Send(command)
		return harness.Matches(w.Reply(), want)
	})
}

func auth(t *testing.T, p *harness.Sidecar, client, target string) harness.Fetched {
	return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/site", "", "X-Forwarded-For", client, "X-Forwarded-Uri", target)
}

// readAll follows a command's cursor, and returns each map as harness.Show writes it.
func readAll(w *harness.Wire, command, domain, options string) (maps []string) {
	w.T.Helper()
	for cursor, more := "0", true; more; more = cursor != "0" {
		w.Send(command + " " + domain + " " + cursor + " " + options)
		reply := w.Value()
		if len(reply.Items) != 2 {
			w.T.Fatalf("%s: %s", command, harness.Show(reply))
		}
		cursor = reply.Items[0].Text
		for _, item := range reply.Items[1].Items {
			maps = append(maps, harness.Show(item))
		}
	}
	return maps
}
