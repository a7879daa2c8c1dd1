package rules

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

const siteSources = "sources: {ip: client, path: Path, verb: method, site: header host, account: header x-account, user: query user, sid: cookie sid}\n"

func keysOf(set *Set, r Request) string {
	var c engine.Call
	set.ApplyRequest(&c, "d", &r, 1)
	var keys []string
	for _, charge := range c.Charges {
		keys = append(keys, strings.TrimPrefix(charge.Key, "cl:fixed:d:"))
	}
	return strings.Join(keys, " ")
}

func TestAnHTTPRequestMeetsEveryLimitOnItsWay(t *testing.T) {
	set := mustCompile(t, siteSources+domain(
		"key: ip, "+daily(1),
		"key: ip, cidr: '2001:db8::/32', "+daily(2),
		"key: ip, cidr: 10.0.0.0/8",
		"key: verb, value: POST, "+daily(3)+", descriptors: [{key: account, "+daily(4)+"}, {key: user, "+daily(5)+"}]",
		"key: site, "+daily(6),
		"key: sid, "+daily(7),
		"key: plan, "+daily(8),
		"key: path, value: /x",
	))
	for name, c := range map[string]struct {
		Request
		want string
	}{
		"nothing":              {Request{}, ""},
		"an address":           {Request{Client: "192.0.2.1"}, "ip=192.0.2.1"},
		"an exempt network":    {Request{Client: "10.1.2.3"}, ""},
		"an IPv6 client":       {Request{Client: "2001:db8::/64"}, "ip=2001%3Adb8%3A%3A/64"},
		"a parent and a leaf":  {Request{Method: "post", Header: http.Header{"X-Account": {"a b"}}}, "verb=POST verb=POST:account=a%20b"},
		"a query":              {Request{Method: "POST", Target: "/?a=%zz;&user=&%75ser=x+y%21"}, "verb=POST verb=POST:user=x%20y!"},
		"a # in a query":       {Request{Method: "POST", Target: "/?user=x#z"}, "verb=POST verb=POST:user=x verb=POST:user=x#z"},
		"a repeated parameter": {Request{Method: "POST", Target: "/?user=x&user=y&user=z"}, "verb=POST verb=POST:user=x verb=POST:user=z"},
		"a repeated header":    {Request{Method: "POST", Header: http.Header{"X-Account": {"", "a"}}}, "verb=POST verb=POST:account=a"},
		"a repeated cookie":    {Request{Header: http.Header{"Cookie": {"sid=1; sid=2", "sid=3"}}}, "sid=1 sid=3"},
		"a host":               {Request{Host: "Example.COM.:8443"}, "site=example.com"},
		"a cookie":             {Request{Header: http.Header{"Cookie": {"a=1", `b=é; sid="7"`}}}, "sid=7"},
		"a key with no source": {Request{Other: func(key string) string { return key + "!" }}, "plan=plan!"},
	} {
		if got := keysOf(set, c.Request); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	var c engine.Call
	if set.ApplyRequest(&c, "d", &Request{Client: "2001:db8::/64"}, 1); c.Charges[0].Limit.Capacity != 2 {
		t.Errorf("an IPv6 client missed its cidr: %+v", c.Charges[0].Limit)
	}
}

func TestRespellingAPathChangesNothing(t *testing.T) {
	set := mustCompile(t, "sources: {path: path}\n"+domain(
		"key: path, value: /login, "+daily(1),
		"key: path, value: /admin/, "+daily(2),
		"key: path, value: /api/*, share_threshold: true, "+daily(3),
		"key: path, value: /*, share_threshold: true, "+daily(4),
	))
	for want, targets := range map[string]string{
		"path=/login": "/login /login/ //login /%6cogin /%6C%6Fgin /login?a=/../b http://h/login HTTP://h:1//login?x http:/login http:///login a:http://h/login",
		// Applications differ on these, so each meets the rules of two readings.
		"path=/login path~/*":  "/a%2f..%2flogin /a/../login /./login /../login /login#x /%zz/%2e%2e/login",
		"path=/admin/ path~/*": "/admin/.",
		"path~/* path=/login":  "/#/../login",
		"path~/* path~/api/*":  "/api/items/..%2F..%2Fx /api/.. /api/%2e%2e/x",
		"path=/admin/":         "/admin /admin/ /admin//",
		"path~/api/*":          "/api /api/ /api/x //api//x/",
		"path~/*":              "/ /login% /login%2 /%256cogin /apis http://h http: http:?a ?a",
		"":                     "* host:443",
	} {
		for target := range strings.FieldsSeq(targets) {
			if got := keysOf(set, Request{Target: target}); got != want {
				t.Errorf("%s: got %q, want %q", target, got, want)
			}
		}
	}
}

func TestAnotherReadingOnlyAddsLimits(t *testing.T) {
	set := mustCompile(t, "sources: {path: path, ip: client}\n"+domain(
		"key: ip, rate_limit: {name: usual, unit: day, requests_per_unit: 1}",
		"key: path, value: /cheap, rate_limit: {unit: day, requests_per_unit: 9, replaces: [{name: usual}]}",
	))
	for _, target := range []string{"/cheap#/../dear", "/dear#/../cheap", "/dear/..%2fcheap"} {
		var c engine.Call
		set.ApplyRequest(&c, "d", &Request{Client: "192.0.2.1", Target: target}, 3)
		if usual := c.Find("cl:fixed:d:ip=192.0.2.1"); usual == nil || usual.Cost != 3 || len(c.Charges) != 2 {
			t.Errorf("%s is charged %+v", target, c.Charges)
		}
	}
}

func TestSlipsInSourcesAreNamed(t *testing.T) {
	var wide []string
	var sources strings.Builder
	for i := range MaxDescriptors + 1 {
		wide = append(wide, fmt.Sprintf("key: k%d, %s", i, daily(1)))
		fmt.Fprintf(&sources, "k%d: client, ", i)
	}
	k := domain("key: k, " + daily(1))
	for text, want := range map[string]string{
		"sources: [client]\n" + k:                                              ":1: sources must be a mapping",
		"sources: {k: address}\n" + k:                                          `:1: unknown source "address": use client,`,
		"sources: {k: header}\n" + k:                                           `:1: unknown source "header"`,
		"sources: {k: }\n" + k:                                                 `:1: unknown source ""`,
		"sources: {k: 'header X-Key:'}\n" + k:                                  `"X-Key:" cannot be the name of a header`,
		"sources: {k: client, k: path}\n" + k:                                  `key "k" has another source`,
		"sources: {k: client}\n" + domain("key: k, descriptors: [{key: pth}]"): `:4: key "pth" has no source`,
		"sources: {k: query 'a'}\n" + k:                                        "cannot be the name of a query",
		"sources: {K: client}\n" + k:                                           `no descriptor has the key "K"`,
		"sources: {k: method}\n" + domain("key: k, value: post"):               `write "POST"`,
		"sources: {k: host}\n" + domain("key: k, value: 'A.b:80'"):             `write "a.b"`,
		"sources: {k: path}\n" + domain("key: k, value: login"):                `write "/login"`,
		"sources: {k: path}\n" + domain("key: k, value: '/a%20b?c'"):           `write "/a b"`,
		"sources: {k: client}\n" + domain("key: k, cidr: '::1/128'"):           "an IPv6 client is a whole /64",
		"sources: {" + sources.String() + "}\n" + domain(wide...):              "could meet 257 descriptors",
	} {
		_, warnings, err := (Options{}).Load(ruleFile(t, text))
		if got := fmt.Sprint(warnings, err); !strings.Contains(got, want) {
			t.Errorf("%.60q: got %.300s, want %s", text, got, want)
		}
	}
}

func TestARequestIsUnmatchedOnlyIfNoDescriptorMeetsARule(t *testing.T) {
	set := mustCompile(t, domain("key: plan, value: free, "+daily(1), "key: plan, value: staff", "key: a, descriptors: [{key: b}]"))
	for text, want := range map[string]string{"plan=Free": "d", "a=1": "d", "plan=free": "", "plan=staff": "", "a=1 AND plan=free": ""} {
		var c engine.Call
		if set.Apply(&c, "d", request(text), []int64{1, 1}); c.Unmatched != want {
			t.Errorf("%s: got %q, want %q", text, c.Unmatched, want)
		}
	}
	var c engine.Call
	if set.Apply(&c, "typo", request("plan=free"), []int64{1}); c.Unmatched != UnknownDomain {
		t.Errorf("an unknown domain is %q", c.Unmatched)
	}
}

func TestEveryDoorComesToTheCounterOfAnHTTPRequest(t *testing.T) {
	set := mustCompile(t, "sources: {ip: client, path: path, verb: method}\n"+domain(
		"key: path, value: /login/, descriptors: [{key: verb, value: POST, descriptors: [{key: ip, "+daily(1)+"}]}]",
	))
	var auth, check, envoy engine.Call
	set.ApplyRequest(&auth, "d", &Request{Client: "2001:db8::/64", Method: "POST", Target: "/login"}, 1)
	for _, text := range []string{"path=//login?a verb=post ip=2001:db8::7", "path=/login/ verb=POST ip=2001:db8::/64"} {
		check.Reset()
		envoy.Reset()
		set.Apply(&check, "d", request(text), []int64{1})
		set.ApplyEach(&envoy, "d", []Descriptor{{Entries: request(text)[0]}})
		if limits := explain(set, "d", request(text)); check.Key() != auth.Key() || envoy.Key() != auth.Key() || limits[0].Key != auth.Key() {
			t.Errorf("%s: got %s, %s and %s, want %s", text, check.Key(), envoy.Key(), limits[0].Key, auth.Key())
		}
	}
	const want = `an HTTP request with these values is limited as "path=/login/" "verb=POST" "ip=192.0.2.1"`
	if got := explain(set, "d", request("ip=192.0.2.1 path=/login verb=POST"))[0].Reason; !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}
