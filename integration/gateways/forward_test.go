package gateways

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const gatewayExamples = "../../examples/gateways/"

// example returns a shipped file with only its addresses changed, or other texts as given in pairs.
func example(t *testing.T, name string, pairs ...string) string {
	t.Helper()
	text, err := os.ReadFile(gatewayExamples + name)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(string(text), pairs[i]) {
			t.Fatalf("%s has no %q", name, pairs[i])
		}
	}
	return strings.NewReplacer(pairs...).Replace(string(text))
}

func startFront(t *testing.T, addr string, cmd *exec.Cmd) {
	t.Helper()
	log := new(harness.Logs)
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the gateway's log:\n%s", log)
		}
	})
	harness.Eventually(t, "the gateway listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// authAddrs are a proxy's --http and --metrics.
type authAddrs struct{ http, metrics string }

// An authProxy is a proxy that a gateway asks.
type authProxy struct {
	*harness.Sidecar
	authAddrs
	metricsServer *httptest.Server
}

// freeSocket is not in t.TempDir, whose paths can be too long for a socket.
func freeSocket(t *testing.T) (addr string) {
	dir, err := os.MkdirTemp("", "auth")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return "unix:" + filepath.Join(dir, "http.sock")
}

func freePort(*testing.T) (addr string) { return "127.0.0.1:0" }

func startAuth(t *testing.T, listen, rules string, config proxy.Config) authProxy {
	config = harness.WithGateways(t, rules, config)
	config.HTTP = listen
	p := harness.StartProxy(t, config)
	metrics := httptest.NewServer(p.Handler())
	t.Cleanup(metrics.Close)
	if p.HTTPAddr().Network() == "tcp" {
		listen = p.HTTPAddr().String()
	}
	return authProxy{p, authAddrs{listen, metrics.Listener.Addr().String()}, metrics}
}

// startNginx runs the shipped files beside some servers. edits change the snippet.
func startNginx(t *testing.T, cellproxy authAddrs, addr, servers string, edits ...string) {
	dir := t.TempDir()
	harness.SaveFile(t, filepath.Join(dir, "conf.d/cellproxy.conf"), example(t, "nginx/conf.d/cellproxy.conf",
		"unix:/run/cellproxy/http.sock", cellproxy.http, "127.0.0.1:9380", cellproxy.metrics))
	harness.SaveFile(t, filepath.Join(dir, "snippets/cellproxy.conf"), example(t, "nginx/snippets/cellproxy.conf", edits...))
	harness.SaveFile(t, filepath.Join(dir, "html/static/index.html"), "index")
	startNginxWith(t, dir, addr, servers)
}

// startNginxWith runs some servers, and any files in the folder's conf.d.
func startNginxWith(t *testing.T, dir, addr, servers string) {
	config := harness.SaveFile(t, filepath.Join(dir, "nginx.conf"), `
		daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
		http {
			access_log off;
			client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
			include conf.d/*.conf;
			`+servers+`
		}`)
	startFront(t, addr, exec.Command(harness.NeedProgram(t, "nginx"), "-e", "stderr", "-p", dir, "-c", config))
}

func startNginxSite(t *testing.T, cellproxy authAddrs, app string, edits ...string) (addr string) {
	addr = testredis.FreeAddr(t)
	startNginx(t, cellproxy, addr, fmt.Sprintf(`server {
		include snippets/cellproxy.conf;
		listen %s;
		if (!-e $request_filename) { rewrite ^(?!/private/) /app last; }
		location /app { proxy_pass %s; }
		location /static/ {}
		location /private/ { deny all; }
	}`, addr, app), edits...)
	return addr
}

// startCaddy runs the shipped file. edits change it.
func startCaddy(t *testing.T, cellproxy, app string, edits ...string) (addr string) {
	return startCaddyFrom(t, "Caddyfile", append(edits, "127.0.0.1:8380", cellproxy, "127.0.0.1:3000", app)...)
}

func startCaddyFrom(t *testing.T, file string, edits ...string) (addr string) {
	dir, addr := t.TempDir(), testredis.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	site := example(t, file, append(edits, "http://:8000", "http://:"+port)...)
	config := harness.SaveFile(t, filepath.Join(dir, "Caddyfile"), "{\nadmin off\ndefault_bind 127.0.0.1\n}\n"+site)
	cmd := exec.Command(harness.NeedProgram(t, "caddy"), "run", "--config", config)
	cmd.Env = append(cmd.Environ(), "HOME="+dir, "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir)
	startFront(t, addr, cmd)
	return addr
}

func TestTheShippedExamplesLimitARealGateway(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s", r.Method, body)
	}))
	defer app.Close()
	// The example's limits, but regained so slowly that a slow machine regains nothing.
	rules := example(t, "site.yaml", "unit: minute", "unit: year")
	nginx := func(t *testing.T, cellproxy authAddrs) string { return startNginxSite(t, cellproxy, app.URL) }
	for name, c := range map[string]struct {
		listen   func(t *testing.T) string
		start    func(t *testing.T, cellproxy authAddrs) string
		whenDown int
	}{
		"nginx":           {freeSocket, nginx, 200},
		"nginx, over TCP": {freePort, nginx, 200},
		"nginx, failing closed": {freeSocket, func(t *testing.T, cellproxy authAddrs) string {
			return startNginxSite(t, cellproxy, app.URL, "return 204;  # While it is down", "return 500;  #")
		}, 500},
		"caddy": {freePort, func(t *testing.T, cellproxy authAddrs) string { return startCaddy(t, cellproxy.http, app.URL) }, 502},
	} {
		t.Run(name, func(t *testing.T) {
			p := startAuth(t, c.listen(t), rules, proxy.Config{})
			site := "http://" + c.start(t, p.authAddrs)
			for i, path := range []string{"/login", "//login", "/a/../login?x=1", "/%6cogin", "/login/"} {
				got := harness.Fetch(t, http.MethodPost, site+path, "form", "X-Forwarded-For", "192.0.2."+strconv.Itoa(i), "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET")
				if want := fmt.Sprintf("200 %d/5", 4-i); got.Limit() != want || got.Body != "POST form" || got.Header.Get("X-RateLimit-Reset") == "" {
					t.Fatalf("%s: got %+v, want %s", path, got, want)
				}
			}
			// A client can ask a proxy to drop a header by naming it in Connection.
			got := harness.Fetch(t, http.MethodPost, site+"/login", "form", "Connection", "X-Forwarded-Uri, X-Forwarded-Method, X-Forwarded-For")
			if wait, _ := strconv.Atoi(got.Header.Get("Retry-After")); got.Limit() != "429 0/5" || wait < 1 {
				t.Errorf("past the limit: %+v", got)
			}
			if got := harness.Fetch(t, http.MethodGet, site+"/login", ""); got.Limit() != "200 54/60" || len(got.Header["Retry-After"]) > 0 {
				t.Errorf("under the other limit: %+v", got)
			}
			if name == "nginx" {
				if got := harness.Fetch(t, http.MethodGet, site+"/static/", ""); got.Limit() != "200 53/60" || got.Body != "index" {
					t.Errorf("an index file is counted once, but: %+v", got)
				}
				if got := harness.Fetch(t, http.MethodGet, site+"/private/", ""); got.Status != 403 {
					t.Errorf("the site's own 403 became %+v", got)
				}
			}

			if err := p.Shutdown(context.Background()); err != nil {
				t.Fatal(err)
			}
			p.metricsServer.Close()
			if got := harness.Fetch(t, http.MethodPost, site+"/login", "form"); got.Status != c.whenDown || c.whenDown == 200 && got.Body != "POST form" {
				t.Errorf("with cellproxy down: %+v", got)
			}
		})
	}
}

func TestNginxAdmitsNothingWhileCellproxyIsBusy(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer app.Close()
	expectRefusal := func(t *testing.T, cellproxy authAddrs, edits ...string) {
		if got := harness.Fetch(t, http.MethodGet, "http://"+startNginxSite(t, cellproxy, app.URL, edits...)+"/app", ""); got.Status != http.StatusInternalServerError {
			t.Errorf("got %+v", got)
		}
	}
	t.Run("it is slow", func(t *testing.T) {
		server := testredis.Start(t)
		p := startAuth(t, freeSocket(t), authRules, proxy.Config{Upstream: server.Addr})
		server.Freeze(t)
		defer server.Thaw(t)
		expectRefusal(t, p.authAddrs, "proxy_read_timeout 2s", "proxy_read_timeout 100ms")
	})
	t.Run("it hangs up", func(t *testing.T) {
		rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		defer rude.Close()
		expectRefusal(t, authAddrs{rude.Listener.Addr().String(), rude.Listener.Addr().String()})
	})
	t.Run("it has all the connections that it may", func(t *testing.T) {
		p := startAuth(t, freeSocket(t), authRules, proxy.Config{MaxClients: 1})
		conn, err := net.Dial("unix", p.HTTPAddr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		harness.Eventually(t, "the connection is counted", func() bool { return p.Metric("cellproxy_clients") == 1 })
		expectRefusal(t, p.authAddrs)
	})
	t.Run("its socket's queue is full", func(t *testing.T) {
		p := startAuth(t, freeSocket(t), authRules, proxy.Config{})
		expectRefusal(t, authAddrs{fullSocket(t), p.metrics})
	})
	t.Run("nginx cannot open its socket", func(t *testing.T) {
		p := startAuth(t, freeSocket(t), authRules, proxy.Config{})
		expectRefusal(t, authAddrs{freeSocket(t), p.metrics})
	})
}

// fullSocket accepts nothing, and has no room for another connection to wait.
func fullSocket(t *testing.T) (addr string) {
	addr = freeSocket(t)
	path := strings.TrimPrefix(addr, "unix:")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	// A connection keeps its place in the queue after it is closed.
	for range 1 << 17 {
		conn, err := net.Dial("unix", path)
		if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ECONNREFUSED) { // on Linux, and on the BSDs
			return addr
		} else if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
	}
	t.Fatal("the socket's queue never filled")
	return ""
}
