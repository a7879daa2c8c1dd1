package overrides

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestBansAndOverridesOnLimitsThatSeeTheResponse(t *testing.T) {
	t.Parallel()
	const rules = `
domain: d
sources: {account: header X-Account}
costs: {failures: {before: 1, after: status 401}}
descriptors:
  - key: account
    rate_limits:
      - {name: guesses, algorithm: log, unit: minute, requests_per_unit: 2, cost: failures, ban_for: 1h}
      - {name: streams, concurrent: 4}
`
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer backend.Close()
	config := proxy.Config{Rules: harness.FileHolding(t, "rules.yaml", rules), HTTPProxy: "127.0.0.1:0", Backend: backend.URL}
	harness.OnBothStores(t, config, func(t *testing.T, p *harness.Sidecar) {
		get := func(account string) harness.Fetched {
			return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPProxyAddr().String(), "", "X-Account", account)
		}
		for range 2 {
			if got := get("guesser"); got.Status != http.StatusUnauthorized {
				t.Fatalf("a guess gets %d", got.Status)
			}
		}
		requireBannedAnHour(t, get("guesser"))
		requireBannedAnHour(t, get("guesser"))

		harness.Dial(t, p.Address).Expect(
			"CL.OVERRIDE d account=closed LIMIT streams COUNT 0", "OK",
			"CL.BAN d account=owes FOR 1h", "OK",
			"CL.SETTLE d account=owes SPEND failures 5", "[...]",
			"CL.EXPLAIN d account=owes", "[[... kind ban ...] [... used 5 ...] [...]]",
			"CL.LIFT d account=owes", "1", // and the overdraft has brought on no other
		)
		if got := get("closed"); got.Status != http.StatusTooManyRequests {
			t.Errorf("with no streams, an account gets %d", got.Status)
		}
	})
}
