package gateways

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestAGatewayAuthenticatesAndTheProxyLimits(t *testing.T) {
	program, app := filepath.Join(t.TempDir(), "llm"), testredis.FreeAddr(t)
	if out, err := exec.Command("go", "build", "-o", program, harness.CheckoutRoot+"/examples/llm").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	startFront(t, app, exec.Command(program, "-listen", app))
	for name, start := range map[string]func(t *testing.T, addresses ...string) string{
		"nginx": func(t *testing.T, addresses ...string) string {
			addr := testredis.FreeAddr(t)
			startNginxWith(t, t.TempDir(), addr, example(t, "../llm/nginx.conf", append(addresses, "listen 8000", "listen "+addr)...))
			return addr
		},
		"Caddy": func(t *testing.T, addresses ...string) string {
			return startCaddyFrom(t, "../llm/Caddyfile", addresses...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := harness.StartHTTPProxy(t, example(t, "../llm/rules.yaml", "unit: minute", "unit: year", "unit: month", "unit: year"), "http://"+app, proxy.Config{})
			url := "http://" + start(t, "127.0.0.1:3000", app, "127.0.0.1:8001", p.HTTPProxyAddr().String()) + "/v1/chat/completions"
			asAda := []string{"X-Account", "ada", "X_Account", "ada", "X-Plan", "pro", "Connection", "X-Account, X-Plan"}
			for i, c := range []struct {
				body    string
				headers []string
				want    string
			}{
				{`{}`, asAda, "401 /"},
				{`{}`, append(asAda, "Authorization", "Bearer key-bob"), "200 59/60"},
				{`{"stream":true}`, []string{"Authorization", "Bearer key-bob", "Cookie", strings.Repeat("c", 7000)}, "200 58/60"},
				{`{}`, []string{"Authorization", "Bearer key-ada"}, "200 599/600"},
			} {
				if got := harness.Fetch(t, http.MethodPost, url, c.body, c.headers...); got.Limit() != c.want {
					t.Fatalf("request %d: got %+v, want %s", i+1, got, c.want)
				}
			}
			harness.Dial(t, p.Address).Expect(
				"CL.EXPLAIN llm plan=free account=bob", fmt.Sprintf("[... remaining %d ...]", 100_000-2*42),
				"CL.EXPLAIN llm plan=pro account=ada", fmt.Sprintf("[... remaining %d ...]", 5_000_000-42))
		})
	}
}
