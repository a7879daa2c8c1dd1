package gateways

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

const authRules = `
domain: site
sources: {ip: client, path: path, method: method, account: header X-Account}
descriptors:
  - {key: ip, rate_limit: {unit: year, requests_per_unit: 9}}
  - {key: account, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 1, algorithm: gcra}}
  - {key: path, value: /login, descriptors: [{key: method, value: POST, rate_limit: {unit: year, requests_per_unit: 2}}]}
---
domain: no-sources
descriptors:
  - {key: ip, rate_limit: {unit: year, requests_per_unit: 9}}
`

func TestAuthBelievesOnlyATrustedProxy(t *testing.T) {
	ask := func(p *harness.Sidecar, route string, headers ...string) string {
		return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+route, "", headers...).Limit()
	}
	login := []string{"X-Forwarded-Method", "POST", "X-Forwarded-Uri", "/a/..//%6cogin?x=1"}
	trusting := harness.StartProxy(t, harness.WithGateways(t, authRules, proxy.Config{}))
	wary := harness.StartProxy(t, harness.WithGateways(t, authRules, proxy.Config{TrustedProxies: "10.0.0.0/8, 192.0.2.7"}))
	for i, c := range [][2]string{
		{ask(trusting, "/auth/site", "X-Forwarded-For", "192.0.2.1"), "200 8/9"},
		// What a client sends comes before what the gateway adds.
		{ask(trusting, "/auth/site", "X-Forwarded-For", "192.0.2.9, 192.0.2.1", "X-Real-Ip", "192.0.2.8"), "200 7/9"},
		{ask(trusting, "/auth/site", slices.Concat([]string{"X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/"}, login)...), "200 1/2"},
		{ask(trusting, "/auth/site?domain=other&path=/", slices.Concat(login, []string{"X-Original-Uri", "/", "X-Http-Method-Override", "GET"})...), "200 0/2"},
		{ask(trusting, "/auth/site", login...), "429 0/2"},
		{ask(trusting, "/auth-403/site", login...), "403 0/2"},
		{ask(trusting, "/auth-403/site"), "200 6/9"},
		{ask(trusting, "/auth/Site"), "404 /"},
		{ask(trusting, "/auth/"), "404 /"},
		{ask(trusting, "/auth-403/no-sources"), "404 /"},

		{ask(wary, "/auth/site", "X-Forwarded-For", "192.0.2.1"), "200 8/9"},
		{ask(wary, "/auth/site", append(login, "X-Forwarded-For", "192.0.2.2")...), "200 7/9"},
	} {
		if c[0] != c[1] {
			t.Errorf("request %d: got %s, want %s", i+1, c[0], c[1])
		}
	}
	if _, err := proxy.Start(harness.WithGateways(t, authRules, proxy.Config{TrustedProxies: "10.0.0.0/8;nginx"})); err == nil {
		t.Error("a list that is not of networks was taken")
	}
	if !strings.Contains(wary.Logs.String(), "add it to --trusted-proxies") {
		t.Error("a gateway that is not trusted went unremarked")
	}
}

func TestAuthAnswersAsTheMiddlewareDoes(t *testing.T) {
	p := harness.StartProxy(t, harness.WithGateways(t, authRules, proxy.Config{}))
	limiter := gcra.New(gcra.NewMemory(), gcra.Per(1, 365*24*time.Hour))
	site := httptest.NewServer(httplimit.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer site.Close()
	const account = `<b>"x"</b>{a} %0d%0aSet-Cookie: a=b ` + "\xff"
	for _, status := range []int{200, 429} {
		got, want := harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/site", "", "X-Account", account), harness.Fetch(t, http.MethodGet, site.URL, "")
		// The two may be a second or more apart, which changes only last digits.
		for name, values := range want.Header {
			if name != "Date" && len(got.Header.Get(name)) != len(values[0]) {
				t.Errorf("%s is %q, and the middleware's %q", name, got.Header.Get(name), values)
			}
		}
		wantBody := want.Body
		if wait := want.Header.Get("Retry-After"); wait != "" {
			wantBody = strings.Replace(strings.Replace(wantBody, "in "+wait, "in "+got.Header.Get("Retry-After"), 1), `r":`+wait, `r":`+got.Header.Get("Retry-After"), 1)
		}
		if got.Status != status || got.Limit() != want.Limit() || len(got.Header) != len(want.Header) || got.Body != wantBody {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
	harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/%3Cb%3E%0a", "")
	if status, metrics := p.Get("/metrics"); status != 200 || strings.Contains(metrics+p.Logs.String(), "<b>") {
		t.Errorf("the request's text reached the metrics or the log: %d", status)
	}
}

func TestAReplayPredictsWhatAuthAnswers(t *testing.T) {
	config := harness.WithGateways(t, authRules, proxy.Config{})
	p := harness.StartProxy(t, config)
	rng := rand.New(rand.NewPCG(1, 7))
	var log []byte
	denied := 0
	for range 100 {
		client := []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "2001:db8:1::1"}[rng.IntN(5)]
		method, target := []string{"GET", "POST"}[rng.IntN(2)], []string{"/", "/login", "//login?a", "/x/../login/"}[rng.IntN(4)]
		log = fmt.Appendf(log, "%s - - [05/Jan/2026:10:00:00 +0000] \"%s %s HTTP/1.1\" 200 1\n", client, method, target)
		got := harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/site", "", "X-Forwarded-For", client, "X-Forwarded-Method", method, "X-Forwarded-Uri", target)
		if got.Status == http.StatusTooManyRequests {
			denied++
		}
	}
	if got := replayJSON(t, log, "--rules", config.Rules, "--domain", "site"); got.Denied != denied || denied == 0 {
		t.Errorf("/auth denied %d, and the replay %+v", denied, got)
	}
}
