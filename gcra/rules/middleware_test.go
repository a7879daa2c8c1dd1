package rules_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

const site = `domain: d
sources: {ip: client, path: path, host: host, method: method, account: header X-Account, trial: query trial}
descriptors:
  - {key: path, value: /login, descriptors: [{key: ip, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 2}}]}
  - {key: host, value: shop.example, descriptors: [{key: method, value: GET, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 7}}]}
  - {key: account, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 10}}
  - {key: trial, shadow_mode: true, rate_limit: {algorithm: log, unit: hour, requests_per_unit: 1}}
`

func (f *fixture) handler(o httplimit.Options) http.Handler {
	f.t.Helper()
	limit, err := f.Middleware("d", o)
	if err != nil {
		f.t.Fatal(err)
	}
	return limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
}

// get checks a response, written as "204 1/2". headers are names and values in turn.
func (f *fixture) get(h http.Handler, want, target string, headers ...string) http.Header {
	f.t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	h.ServeHTTP(w, r)
	if got := fmt.Sprintf("%d %s/%s", w.Code, w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("X-RateLimit-Limit")); got != want {
		f.t.Fatalf("%s: got %s, want %s", target, got, want)
	}
	return w.Header()
}

func TestMiddlewareReadsTheSources(t *testing.T) {
	f := open(t, gcra.NewMemory(), site)
	h := f.handler(httplimit.Options{})
	f.get(h, "204 /", "/about")
	f.get(h, "204 6/7", "http://SHOP.example:8080/")
	f.get(h, "204 1/2", "/login?next=1", "X-Account", "7")
	f.get(http.StripPrefix("/a", h), "204 0/2", "/a/..//%6cogin", "X-Forwarded-For", "198.51.100.1")
	if header := f.get(h, "429 0/2", "/login/", "X-Account", "7"); header.Get("Retry-After") == "" {
		t.Errorf("the denial has no Retry-After: %v", header)
	}
	f.get(h, "204 8/10", "/", "X-Account", "7")

	behindProxy := f.handler(httplimit.Options{Key: httplimit.ByIP(httplimit.IPOptions{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})})
	f.get(behindProxy, "204 1/2", "/login", "X-Forwarded-For", "198.51.100.1")
}

func TestMiddlewareFollowsItsOptions(t *testing.T) {
	f := open(t, gcra.NewMemory(), site)
	var seen []string
	h := f.handler(httplimit.Options{
		Cost:    func(r *http.Request) int64 { return int64(len(r.URL.Path)) },
		Headers: httplimit.XRateLimit | httplimit.IETFDraft10,
		Denied:  func(w http.ResponseWriter, _ *http.Request, _ httplimit.Decision) { w.WriteHeader(http.StatusTeapot) },
		Observe: func(_ *http.Request, d httplimit.Decision, _ error) {
			seen = append(seen, fmt.Sprintf("%v,%s,%s,%s", d.Allowed, d.Policy.Name, d.Policy.Key, d.Shadowed))
		},
	})
	if policy := f.get(h, "204 3/10", "/sixsix", "X-Account", "7").Get("RateLimit-Policy"); policy != `"account";q=10;w=86400` {
		t.Errorf("RateLimit-Policy: %s", policy)
	}
	f.get(h, "418 3/10", "/sixsix", "X-Account", "7")
	f.get(h, "204 /", "/")
	f.get(h, "204 /", "/?trial=x")
	f.get(h, "204 /", "/?trial=x")
	if want := []string{"true,account,cl:gcra:d:account=7,", "false,account,cl:gcra:d:account=7,", "true,,,", "true,,,trial"}; !slices.Equal(seen, want) {
		t.Errorf("observed %q, want %q", seen, want)
	}
	f.get(f.handler(httplimit.Options{ObserveOnly: true, Cost: func(*http.Request) int64 { return 9 }}), "204 3/10", "/", "X-Account", "7")
}

func TestMiddlewareWithoutADecision(t *testing.T) {
	f := open(t, gcra.NewMemorySize(0), site)
	quiet := func(*http.Request, httplimit.Decision, error) {}
	failOpen := f.handler(httplimit.Options{Observe: quiet, FailOpen: true})
	f.get(f.handler(httplimit.Options{Observe: quiet}), "503 /", "/login")
	f.get(failOpen, "204 /", "/login")

	f.save(strings.Replace(site, "domain: d", "domain: renamed", 1))
	if err := f.Reload(); err != nil {
		t.Fatal(err)
	}
	f.get(failOpen, "500 /", "/login")
}

func TestOnOutageOutranksFailOpen(t *testing.T) {
	server := testredis.Start(t)
	f := open(t, redisstore.New(server.Client(t)), strings.Replace(site, "unit: 2}", "unit: 2, on_outage: deny}", 1))
	h := f.handler(httplimit.Options{Observe: func(*http.Request, httplimit.Decision, error) {}, FailOpen: true, Timeout: 50 * time.Millisecond})
	server.Freeze(t)
	defer server.Thaw(t)
	f.get(h, "429 0/2", "/login")
	f.get(h, "204 /", "/", "X-Account", "7")
}

func TestMiddlewareRefusesBadSetup(t *testing.T) {
	f := open(t, gcra.NewMemory(), site+"---\n{domain: plain, descriptors: [{key: k}]}\n")
	for _, c := range []struct {
		domain  string
		options httplimit.Options
	}{
		{"unknown", httplimit.Options{}},
		{"plain", httplimit.Options{}},
		{"d", httplimit.Options{Headers: httplimit.NoHeaders | httplimit.XRateLimit}},
		{"d", httplimit.Options{Policies: func(*http.Request) []httplimit.Policy { return nil }}},
	} {
		if _, err := f.Middleware(c.domain, c.options); !errors.Is(err, gcra.ErrInvalid) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// Visitors can fill a memory store, and can then make any request fail by inventing an account.
func TestFailOpenWaivesOnlyTheLimitThatFailed(t *testing.T) {
	f := open(t, gcra.NewMemorySize(1), site)
	h := f.handler(httplimit.Options{FailOpen: true})
	f.get(h, "204 1/2", "/login")
	f.get(h, "204 /", "/login", "X-Account", "invented")
	f.get(h, "429 0/2", "/login", "X-Account", "another")
}

func TestFailOpenWaivesOnlyTheLimitsOfADeadNode(t *testing.T) {
	cluster := testredis.StartCluster(t, 3, 0)
	f := open(t, redisstore.New(cluster.Client(t)), site)
	h := f.handler(httplimit.Options{FailOpen: true, Timeout: time.Minute})
	f.get(h, "204 1/2", "/login")
	live := cluster.Nodes[0]
	for _, node := range cluster.Nodes {
		if node.Client(t).DBSize(t.Context()).Val() > 0 {
			live = node // it has the login limit's key
		}
	}
	account, dead := "", live
	for dead == live {
		account += "a"
		dead = cluster.Owner(t, cluster.Slot(t, "cl:gcra:d:account="+account))
	}
	dead.Kill(t)
	f.get(h, "204 /", "/login", "X-Account", account)
	f.get(h, "429 0/2", "/login", "X-Account", account)
}
