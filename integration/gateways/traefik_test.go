//go:build traefik

package gateways

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const balancer = "127.0.0.2"

func init() {
	fronts["Traefik"] = func(t *testing.T, redisAddr string, app *httptest.Server) string {
		return startTraefik(t, startOddAuth(t, freePort(t), redisAddr).http, app.URL, "")
	}
}

// startTraefik runs the shipped file, with the binary that TRAEFIK names.
func startTraefik(t *testing.T, cellproxy, app, token string) (addr string) {
	if os.Getenv("TRAEFIK") == "" {
		t.Fatal("set TRAEFIK to the path of Traefik's binary")
	}
	addr = testredis.FreeAddr(t)
	config := harness.SaveFile(t, filepath.Join(t.TempDir(), "traefik.yaml"), example(t, "traefik.yaml", "127.0.0.1:8380", cellproxy, "http://127.0.0.1:3000", app,
		"  routers:\n", "  routers:\n    probe: {rule: 'Header(`X-Probe`, `1`)', service: noop@internal}\n"))
	cmd := exec.Command(os.Getenv("TRAEFIK"), "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--providers.file.filename="+config,
		"--entryPoints.web.address="+addr, "--entryPoints.web.forwardedHeaders.trustedIPs="+balancer)
	cmd.Env = []string{"CELLPROXY_TOKEN=" + token}
	startFront(t, addr, cmd)
	harness.Eventually(t, "Traefik has its routes", func() bool {
		return harness.Fetch(t, http.MethodGet, "http://"+addr, "", "X-Probe", "1").Status != http.StatusNotFound
	})
	return addr
}

// postFrom sends a login from a loopback address, with headers that lie about what it is.
func postFrom(t *testing.T, source, addr, forwardedFor string) *http.Response {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+addr+"/login", nil)
	request.Header = http.Header{
		"X-Forwarded-For": {forwardedFor}, "X-Forwarded-Uri": {"/"}, "X-Forwarded-Method": {"GET"},
		"Connection": {"X-Forwarded-For, X-Cellproxy-Token"},
	}
	response, err := (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	return response
}

func TestTraefikLimitsEachVisitorBehindABalancer(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("X-Cellproxy-Token"); token != "" {
			t.Errorf("the application got the token %q", token)
		}
	}))
	defer app.Close()
	p := startAuth(t, freePort(t), example(t, "site.yaml", "unit: minute", "unit: year"), proxy.Config{TrustedProxies: "127.0.0.1," + balancer})
	recorder, asked := harness.StartRecorder(t, p.http)
	addr := startTraefik(t, recorder.Addr(), app.URL, "secret")

	for name, post := range map[string]func(i int) *http.Response{
		"a visitor": func(i int) *http.Response {
			return postFrom(t, balancer, addr, fmt.Sprintf("203.0.113.%d, 192.0.2.1", i))
		},
		"another":               func(int) *http.Response { return postFrom(t, balancer, addr, "192.0.2.2") },
		"one past the balancer": func(i int) *http.Response { return postFrom(t, "127.0.0.3", addr, fmt.Sprintf("203.0.113.%d", i)) },
	} {
		for i, want := range []int{200, 200, 200, 200, 200, 429} {
			if got := post(i); got.StatusCode != want || (got.Header.Get("Retry-After") != "") != (want == 429) {
				t.Errorf("%s, login %d: %d with %v", name, i, got.StatusCode, got.Header)
			}
		}
	}
	if !strings.Contains(asked.String(), "X-Cellproxy-Token: secret") {
		t.Error("Traefik sent cellproxy no token")
	}

	if err := p.Shutdown(context.Background()); err != nil {
		t.Fatal(err)
	}
	if got := postFrom(t, balancer, addr, "192.0.2.3"); got.StatusCode != http.StatusInternalServerError {
		t.Errorf("with cellproxy down: %d", got.StatusCode)
	}
}
