package gateways

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// This file is what visitors are told, on every HTTP door.

func startApp(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	app := httptest.NewServer(handler)
	t.Cleanup(app.Close)
	return app
}

func rulesMiddleware(t *testing.T, text string) func(http.Handler) http.Handler {
	limiter, err := rules.Open(gcra.NewMemory(), harness.SaveFile(t, filepath.Join(t.TempDir(), "rules.yaml"), text))
	if err != nil {
		t.Fatal(err)
	}
	limit, err := limiter.Middleware("site", httplimit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return limit
}

// startGoSite puts middleware around a reverse proxy.
func startGoSite(t *testing.T, limit func(http.Handler) http.Handler, app string) (addr string) {
	target, _ := url.Parse(app)
	return startApp(t, limit(httputil.NewSingleHostReverseProxy(target)).ServeHTTP).Listener.Addr().String()
}

// ruleDoors put some rules before an application, and return the address for visitors.
var ruleDoors = map[string]func(t *testing.T, rules, app string) string{
	"nginx": func(t *testing.T, rules, app string) string {
		return startNginxSite(t, startAuth(t, freeSocket(t), rules, proxy.Config{}).authAddrs, app)
	},
	"Caddy": func(t *testing.T, rules, app string) string {
		return startCaddy(t, startAuth(t, freePort(t), rules, proxy.Config{}).http, app)
	},
	"Go": func(t *testing.T, rules, app string) string { return startGoSite(t, rulesMiddleware(t, rules), app) },
	"--http-proxy": func(t *testing.T, rules, app string) string {
		return harness.StartHTTPProxy(t, rules, app, proxy.Config{}).HTTPProxyAddr().String()
	},
}

func TestEachRateLimitHeaderHasOneValue(t *testing.T) {
	app := startApp(t, func(w http.ResponseWriter, r *http.Request) {
		if remaining := r.Header.Get("Own"); remaining != "" {
			w.Header().Set("X-RateLimit-Limit", "500")
			w.Header().Set("X-RateLimit-Remaining", remaining)
			w.Header().Set("X-RateLimit-Reset", "1")
		}
	})
	check := func(t *testing.T, addr string, wants ...string) {
		for i, own := range []string{"", "2", "400"} {
			got := harness.Fetch(t, http.MethodGet, "http://"+addr+"/app", "", "Own", own)
			for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
				if len(got.Header.Values(name)) != 1 || got.Limit() != wants[i] {
					t.Fatalf("beside the application's %q: got %+v, want %s", own, got, wants[i])
				}
			}
		}
	}
	const rules = "{domain: site, sources: {method: method}, descriptors: [{key: method, value: GET, rate_limit: {unit: year, requests_per_unit: 9}}]}"
	for name, start := range ruleDoors {
		t.Run(name, func(t *testing.T) {
			addr := start(t, rules, app.URL)
			if name == "nginx" || name == "Caddy" { // which cannot compare numbers
				check(t, addr, "200 8/9", "200 2/500", "200 400/500")
			} else {
				check(t, addr, "200 8/9", "200 2/500", "200 6/9")
			}
			if got := harness.Fetch(t, http.MethodPut, "http://"+addr+"/app", ""); got.Limit() != "200 /" || got.Header["X-Ratelimit-Limit"] != nil {
				t.Errorf("an exempt request got %+v", got)
			}
		})
	}
	check(t, startGoSite(t, httplimit.Middleware(gcra.New(gcra.NewMemory(), gcra.Log(9, time.Hour))), app.URL), "200 8/9", "200 2/500", "200 6/9")
}

func TestNginxDeniesWithTheSitesOwnPage(t *testing.T) {
	const oneRequest = "{domain: site, sources: {ip: client}, descriptors: [{key: ip, rate_limit: {unit: year, requests_per_unit: 1}}]}"
	for page, want := range map[string]string{
		"/static/index.html": "text/html index",
		"@cellproxy_json":    `application/problem+json {"type":"about:blank","title":"Too Many Requests","status":429}` + "\n",
	} {
		addr, p := testredis.FreeAddr(t), startAuth(t, freeSocket(t), oneRequest, proxy.Config{})
		startNginx(t, p.authAddrs, addr, fmt.Sprintf(`server {
			include snippets/cellproxy.conf;
			listen %s;
			error_page 429 %s;
			location /static/ {}
		}`, addr, page))
		harness.Fetch(t, http.MethodGet, "http://"+addr+"/static/", "")
		got := harness.Fetch(t, http.MethodPost, "http://"+addr+"/static/a.gif", "form")
		if got.Limit() != "429 0/1" || got.Header.Get("Retry-After") == "" || got.Header.Get("Content-Type")+" "+got.Body != want {
			t.Errorf("%s: got %+v", page, got)
		}
	}
}

func TestASitesErrorPageCannotPassForPermission(t *testing.T) {
	rude := startApp(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }).Listener.Addr().String()
	app := startApp(t, func(http.ResponseWriter, *http.Request) { t.Error("the request was let through") })
	addr := testredis.FreeAddr(t)
	startNginx(t, authAddrs{rude, rude}, addr, fmt.Sprintf(`server {
		include snippets/cellproxy.conf;
		listen %s;
		error_page 500 = @sorry;
		location @sorry { return 200 sorry; }
		location / { proxy_pass %s; }
	}`, addr, app.URL))
	if got := harness.Fetch(t, http.MethodGet, "http://"+addr, ""); got.Body != "sorry" {
		t.Errorf("got %+v", got)
	}
}

func TestTheCORSRecipe(t *testing.T) {
	const origin = "https://app.example"
	allowOrigin := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Allow-Credentials", "true")
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After")
	}
	app, rules := startApp(t, allowOrigin), example(t, "cors/site.yaml", "unit: minute", "unit: year", "60}", "2}")
	for name, start := range map[string]func(t *testing.T) string{
		"nginx": func(t *testing.T) string {
			addr := testredis.FreeAddr(t)
			startNginx(t, startAuth(t, freeSocket(t), rules, proxy.Config{}).authAddrs, addr, example(t, "cors/nginx.conf", "8000", addr, "http://127.0.0.1:3000", app.URL))
			return addr
		},
		"Caddy": func(t *testing.T) string {
			return startCaddy(t, startAuth(t, freePort(t), rules, proxy.Config{}).http, app.URL, "import cellproxy", example(t, "cors/Caddyfile")+"import cellproxy")
		},
		"Go": func(t *testing.T) string {
			limited := rulesMiddleware(t, rules)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			return startApp(t, func(w http.ResponseWriter, r *http.Request) {
				allowOrigin(w, r)
				limited.ServeHTTP(w, r)
			}).Listener.Addr().String()
		},
		"--http-proxy": func(t *testing.T) string {
			return harness.StartHTTPProxy(t, rules, app.URL, proxy.Config{CORSOrigins: "https://other.example, https://APP.example/"}).HTTPProxyAddr().String()
		},
	} {
		t.Run(name, func(t *testing.T) {
			site := "http://" + start(t)
			for i, c := range [][2]string{{"PUT", "200 1/2"}, {"DELETE", "200 0/2"}, {"PUT", "429 0/2"}} {
				preflight := harness.Fetch(t, http.MethodOptions, site, "", "Origin", origin, "Access-Control-Request-Method", c[0])
				got := harness.Fetch(t, c[0], site, "", "Origin", origin)
				readable := strings.Join(got.Header["Access-Control-Allow-Origin"], ",") == origin &&
					strings.Join(got.Header["Access-Control-Allow-Credentials"], ",") == "true" &&
					strings.Contains(got.Header.Get("Access-Control-Expose-Headers"), "Retry-After")
				if preflight.Limit() != fmt.Sprintf("200 %d/600", 599-i) || got.Limit() != c[1] || !readable {
					t.Fatalf("the preflight got %+v, and the call %+v", preflight, got)
				}
			}
		})
	}
}

func TestASharedWildcardCoversAPathsParameters(t *testing.T) {
	app := startApp(t, func(http.ResponseWriter, *http.Request) {})
	for name, start := range ruleDoors {
		t.Run(name, func(t *testing.T) {
			addr := start(t, example(t, "site.yaml", "unit: minute", "unit: year"), app.URL)
			for i, path := range []string{"/login", "/login;a", "/login;b", "/login.json"} {
				if got := harness.Fetch(t, http.MethodPost, "http://"+addr+path, ""); got.Limit() != fmt.Sprintf("200 %d/5", 4-i) {
					t.Errorf("%s: got %+v", path, got)
				}
			}
		})
	}
}
