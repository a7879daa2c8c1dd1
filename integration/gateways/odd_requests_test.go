package gateways

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const oddRules = `
domain: site
sources: {ip: client, path: path, method: method, host: host, account: header X-Account, user: query user, sid: cookie sid}
descriptors:
  - {key: ip, rate_limit: &plenty {unit: year, requests_per_unit: 1000}}
  - {key: path, value: /login, descriptors: [{key: method, value: POST, rate_limit: *plenty}]}
  - {key: path, value: /api/*, share_threshold: true, rate_limit: *plenty}
  - {key: host, value: admin.example, rate_limit: *plenty}
  - {key: account, value: ada, rate_limit: *plenty}
  - {key: user, value: ada, rate_limit: *plenty}
  - {key: sid, value: ada, rate_limit: *plenty}
---
domain: lenient
sources: {ip: client}
descriptors: [{key: ip, rate_limit: {unlimited: true}}]
`

// fronts are the ways to put oddRules before an application. Each counts in the
// Redis that it is given, and returns the address for visitors.
var fronts = map[string]func(t *testing.T, redisAddr string, app *httptest.Server) string{
	"nginx": func(t *testing.T, redisAddr string, app *httptest.Server) string {
		addr := testredis.FreeAddr(t)
		startNginx(t, startOddAuth(t, freeSocket(t), redisAddr), addr, fmt.Sprintf(`server {
			include snippets/cellproxy.conf;
			listen %s;
			location / { proxy_pass %s; proxy_set_header Host $http_host; }
			location /api/ { proxy_pass %[2]s/api/; proxy_set_header Host $host; }
		}`, addr, app.URL))
		return addr
	},
	"--http-proxy": func(t *testing.T, redisAddr string, app *httptest.Server) string {
		// Visitors are on loopback here, which would be trusted.
		config := proxy.Config{Upstream: redisAddr, Domain: "site", TrustedProxies: "10.0.0.0/8"}
		return harness.StartHTTPProxy(t, oddRules, app.URL, config).HTTPProxyAddr().String()
	},
	"Caddy": func(t *testing.T, redisAddr string, app *httptest.Server) string {
		return startCaddy(t, startOddAuth(t, freePort(t), redisAddr).http, app.URL)
	},
	"Caddy's forward_auth": func(t *testing.T, redisAddr string, app *httptest.Server) string {
		cellproxy := startOddAuth(t, freePort(t), redisAddr).http
		return startCaddy(t, cellproxy, app.URL, "import cellproxy", "forward_auth "+cellproxy+" {\nuri /auth/site\n}")
	},
	"the Go middleware": func(t *testing.T, redisAddr string, app *httptest.Server) string {
		client := redis.NewClient(&redis.Options{Addr: redisAddr, ReadTimeout: harness.Patience})
		t.Cleanup(func() { _ = client.Close() })
		limiter, err := rules.Open(redisstore.New(client), harness.SaveFile(t, filepath.Join(t.TempDir(), "rules.yaml"), oddRules))
		if err != nil {
			t.Fatal(err)
		}
		limit, err := limiter.Middleware("site", httplimit.Options{})
		if err != nil {
			t.Fatal(err)
		}
		site := httptest.NewServer(limit(app.Config.Handler))
		t.Cleanup(site.Close)
		return site.Listener.Addr().String()
	},
}

func startOddAuth(t *testing.T, listen, redisAddr string) authAddrs {
	return startAuth(t, listen, oddRules, proxy.Config{Upstream: redisAddr}).authAddrs
}

// keysDue lists the counters of oddRules that some common kind of application would
// expect to be charged for a request. It shares no code with package rules.
func keysDue(r *http.Request) (keys []string) {
	due := func(key string, applies bool) {
		if applies {
			keys = append(keys, "cl:fixed:site:"+key)
		}
	}
	due("ip=127.0.0.1", true)
	host, _, _ := strings.Cut(r.Host, ":")
	due("host=admin.example", strings.EqualFold(strings.TrimSuffix(host, "."), "admin.example"))

	// Go's server takes # for an ordinary character, and url.Parse for the start of a fragment.
	urls := []*url.URL{r.URL}
	if withFragment, err := url.Parse(r.RequestURI); err == nil && withFragment.Host == r.URL.Host {
		urls = append(urls, withFragment)
	}
	for _, u := range urls {
		for _, p := range []string{u.Path, path.Clean(u.Path), u.EscapedPath(), path.Clean(u.EscapedPath())} {
			due("path=/login:method=POST", strings.TrimSuffix(p, "/") == "/login" && strings.EqualFold(r.Method, "POST"))
			due("path~/api/*", strings.HasPrefix(p, "/api/"))
		}
		due("user=ada", startsOrEndsWithAda(u.Query()["user"]))
	}
	due("account=ada", startsOrEndsWithAda(r.Header["X-Account"]))
	var sessions []string
	for _, cookie := range r.CookiesNamed("sid") {
		sessions = append(sessions, cookie.Value)
	}
	due("sid=ada", startsOrEndsWithAda(sessions))
	return keys
}

func startsOrEndsWithAda(values []string) bool {
	return len(values) > 0 && (values[0] == "ada" || values[len(values)-1] == "ada")
}

// knownTricks are request lines that every run sends, before the random ones.
var knownTricks = []string{
	"POST http:/login", "POST /#/../login", "POST a:http://127.0.0.1/healthcheck", "POST a:http://127.0.0.1/auth/lenient",
	"GET http://other.example/", "GET /api/..", "GET /?a=#&user=ada", "GET /?user=eve&user=ada",
}

// oddRequest writes a request with no body.
func oddRequest(rng *rand.Rand) string {
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	some := func(most int, separator string, choices ...string) string {
		parts := make([]string, rng.IntN(most+1))
		for i := range parts {
			parts[i] = pick(choices...)
		}
		return strings.Join(parts, separator)
	}
	method := pick("POST", "POST", "POST", "POST", "POST", "post", "GET", "HEAD", "OPTIONS", "CONNECT", "PURGE")
	target := pick("/", "/", "/", "/", "/", "/", "/", "//", "http:/", "http:///", "http://admin.example/", "HTTP://other.example:81/", "a:", "a:/", "a:http://127.0.0.1/", "*", "")
	target += some(2, "", "x/../", "./", "../", "/", "#/../", "%23/../", "x/%2e%2E/", "x%2f..%2F", "api/", "api/../", "%3f/../", ";/../", `x\../`, "\xff/../", "%zz/../", "%00/../", "{http.request.host}/../")
	target += pick("login", "login", "login", "%6cogin", "%256cogin", "api/x", "%61pi/x", "api%2fx", "healthcheck", "auth/lenient", "_cellproxy", "")
	target += some(1, "", "/", "/.", "/..", "/%2e%2e", "/..%2f..", "#", "#/..", "%20", "\t")
	if rng.IntN(2) == 0 {
		target += "?" + some(3, "&", "user=ada", "user=eve", "%75ser=%61da", "user=", "a=#", "a=/../b", "a=%zz", "a;b")
	}
	headers := some(4, "",
		"X-Account: ada\r\n", "x-account:\tada \r\n", "X-Account: eve\r\n", "X-Account:\r\n", "X-Account:\r\n ada\r\n", "X-Account: caf\xe9\r\n",
		"Cookie: sid=ada\r\n", "Cookie: sid=eve; sid=\"ada\"\r\n", "Cookie: a=\xff;sid=ada\r\n", "Cookie: sid=eve\r\n",
		"X-Forwarded-For: 192.0.2.1\r\n", "X-Forwarded-Uri: /\r\n", "X-Forwarded-Method: GET\r\n", "X-Forwarded-Host: other.example\r\n", "Forwarded: for=192.0.2.1\r\n",
		"Connection: X-Forwarded-Uri, X-Forwarded-For, X-Forwarded-Host, X-Forwarded-Method\r\n", "Connection: X-Account, Cookie\r\n",
		"Connection: upgrade\r\nUpgrade: websocket\r\n", "Expect: 100-continue\r\n", "Content-Length: 0\r\n", "Range: bytes=0-0\r\n", "If-None-Match: *\r\n",
		"X-Cellproxy-Token: x\r\n", "X-Odd: \x01\x7f\r\n", "X Odd: 1\r\n", "X-Long: "+strings.Repeat("x", 7000)+"\r\n",
	)
	host := pick("other.example", "admin.example", "ADMIN.example:8000", "admin.example.", "admin.example.:")
	return fmt.Sprintf("%s %s %s\r\nHost: %s\r\n%s\r\n", method, target, pick("HTTP/1.1", "HTTP/1.1", "HTTP/1.0"), host, headers)
}

// visit sends a request as it is, and returns when it has been answered or hung up on.
func visit(t *testing.T, addr, request string) {
	conn := harness.Dial(t, addr)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	_, _ = io.WriteString(conn, request) // a front may hang up first
	responses := bufio.NewReader(conn)
	for {
		response, err := http.ReadResponse(responses, nil)
		if err != nil || response.StatusCode != http.StatusContinue {
			return
		}
	}
}

// Whatever reaches the application must have been charged to every limit that applies to what it
// saw. Another way to stand before an application is one more row of fronts.
func TestAllThatReachesTheApplicationWasCounted(t *testing.T) {
	for name, start := range fronts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			arrivals := make(chan []string, 1)
			app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrivals <- keysDue(r) }))
			defer app.Close()
			server := testredis.Start(t)
			addr, counters := start(t, server.Addr, app), harness.Dial(t, server.Addr)

			var requests []string
			for _, line := range knownTricks {
				requests = append(requests, line+" HTTP/1.1\r\nHost: admin.example\r\n\r\n")
			}
			rng := rand.New(rand.NewPCG(23, 4))
			for range 1000 {
				requests = append(requests, oddRequest(rng))
			}
			met := map[string]bool{}
			for _, request := range requests {
				visit(t, addr, request)
				counted := strings.Fields(strings.Trim(counters.Do("KEYS", "*"), "[]"))
				counters.Expect("FLUSHALL", "OK")
				if len(arrivals) == 0 {
					continue
				}
				for _, key := range <-arrivals {
					if met[key] = true; !slices.Contains(counted, key) {
						t.Errorf("%.300q reached the application, but is not counted in %s", request, key)
						break
					}
				}
			}
			if want := strings.Count(oddRules, "plenty"); len(met) != want {
				t.Errorf("of %d limits, the requests that reached the application met only %v", want, met)
			}
		})
	}
}
