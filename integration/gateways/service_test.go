package gateways

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// The windows are a year long, so that none ends in a test.
const serviceRules = `
domain: d
sources: {two: client}
descriptors:
  - {key: one, rate_limit: {name: usual, unit: year, requests_per_unit: 1}}
  - {key: two, rate_limit: {unit: year, requests_per_unit: 2}, metadata: {model: {name: big}, tier: 1}}
  - {key: ten, rate_limit: {unit: year, requests_per_unit: 10}, metadata: {model: {name: small, 7: seven}}}
  - {key: vip, rate_limit: {unit: year, requests_per_unit: 3, replaces: [{name: usual}]}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: shut, rate_limit: {unit: year, requests_per_unit: 0}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: quota, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: tokens, rate_limit: {unit: year, requests_per_unit: 10, charge: always}}
  - {key: gcra, rate_limit: {unit: year, requests_per_unit: 2, algorithm: gcra}}
  - {key: sliding, rate_limit: {unit: year, requests_per_unit: 2, algorithm: sliding}}
  - {key: counters, rate_limit: {unit: year, requests_per_unit: 2, algorithm: counters}}
  - {key: log, rate_limit: {unit: year, requests_per_unit: 2, algorithm: log}}
  - {key: calendar, rate_limit: {unit: year, requests_per_unit: 2, algorithm: calendar}}
  - {key: quarter, rate_limit: {period: 15m, requests_per_unit: 5000000000}}
  - key: both
    rate_limits:
      - {name: trial, unit: year, requests_per_unit: 1, shadow_mode: true}
      - {name: wide, unit: year, requests_per_unit: 9}
      - {name: narrow, unit: year, requests_per_unit: 3}
`

func TestEnvoysServiceGivesAStatusForEachDescriptor(t *testing.T) {
	harness.OnBothStores(t, harness.WithGateways(t, serviceRules, proxy.Config{}), func(t *testing.T, p *harness.Sidecar) {
		harness.OnBothServiceDoors(t, p, func(_ *testing.T, s harness.Service) {
			s.Expect(
				"none=a AND free=a AND one=a AND two=a", "OK: OK -, OK 4294967295, OK 0/1 YEAR, OK 1/2 YEAR",
				// A denial charges nothing, except where a rule says so.
				"one=a AND two=a AND tokens=a hits:4", "OVER: OVER 0/1 YEAR, OK 1/2 YEAR, OK 6/10 YEAR",
				"two=a hits:0 AND tokens=a hits:0", "OK: OK 1/2 YEAR, OK 6/10 YEAR",
				"tokens=a hits:7 AND tokens=b hits:18446744073709551615", "OVER: OVER 0/10 YEAR, OVER 0/10 YEAR",
				"tokens=a hits:0", "OVER: OVER 0/10 YEAR",
				"tokens=a hits:3 refund AND one=a refund", "OK: OK 2/10 YEAR, OK 1/1 YEAR",
				"one=b AND vip=b", "OK: OK -, OK 2/3 YEAR",
				"shut=a", "OVER: OVER 0/0 YEAR",
				"trial=a", "OK: OK 0/1 YEAR",
				"trial=a AND ten=a", "OK: OK 0/1 YEAR, OK 9/10 YEAR",
				"ten=twice AND ten=twice hits:2", "OK: OK 7/10 YEAR, OK 7/10 YEAR",
				"both=a hits:2", "OK: OK 1/3 YEAR",
				"quarter=a", "OK: OK 4294967295/4294967295 MINUTE*15",

				// Quotas deny only together, and then nothing else is charged.
				"quota=a", "OK: OK 0/1 YEAR",
				"quota=a AND quota=b AND ten=q", "OK: OVER 0/1 YEAR, OK 0/1 YEAR, OK 9/10 YEAR",
				"quota=a AND quota=b AND ten=q", "OVER: OVER 0/1 YEAR, OVER 0/1 YEAR, OK 9/10 YEAR",
				"quota=c AND shut=a", "OVER: OK 1/1 YEAR, OVER 0/0 YEAR",
				"quota=c hits:0 AND ten=q hits:0", "OK: OK 1/1 YEAR, OK 9/10 YEAR",

				// An override shares the rule's counter only if their windows are alike.
				"none=a limit:5/YEAR", "OK: OK 4/5 YEAR",
				"ten=a limit:5/YEAR", "OK: OK 3/5 YEAR",
				"ten=a limit:5/SECOND", "OK: OK 4/5 SECOND",
				"ten=a hits:0", "OK: OK 8/10 YEAR",
				"ten=a limit:5/UNKNOWN", "-...has no known unit...",
			)
			for _, algorithm := range []string{"gcra", "sliding", "counters", "log", "calendar"} {
				s.Expect(algorithm+"=a hits:2", "OK: OK 0/2 YEAR", algorithm+"=a", "OVER: OVER 0/2 YEAR", algorithm+"=a refund", "OK: OK 1/2 YEAR")
				// Hits may come from a visitor's header, so no number of them is an error.
				s.Expect(algorithm+"=a hits:18446744073709551615", "OVER: OVER 0/2 YEAR", algorithm+"=a hits:18446744073709551615 refund", "OK: OK 2/2 YEAR")
			}
		})
		// CL.CHECK shares the counters, and keeps to its own terms.
		harness.Dial(t, p.Address).Expect("CL.CHECK d quota=a AND quota=new", "[1 1 0 ...]", "CL.CHECK d ten=c AND ten=c", "[0 10 9 ...]")
		for _, door := range []string{"grpc", "json"} {
			if n := p.Metric("cellproxy_decisions_total", `command="`+door+`"`, `outcome="denied"`); n != 16 {
				t.Errorf("%s counted %v denials", door, n)
			}
		}
		if n := p.Metric("cellproxy_rule_decisions_total", `rule="trial"`, `outcome="shadow_denied"`); n != 2 {
			t.Errorf("the shadow rule counted %v denials", n)
		}
	})
}

func TestAnOverrideHonoursItsMultiplier(t *testing.T) {
	p := harness.StartProxy(t, harness.WithGateways(t, serviceRules, proxy.Config{}))
	harness.OnBothServiceDoors(t, p, func(t *testing.T, s harness.Service) {
		// This is a year of seconds, so it has the rule's windows and counter.
		const twoAYear = "ten=a limit:2/SECOND*31536000"
		s.Expect(
			twoAYear, "OK: OK 1/2 YEAR", twoAYear, "OK: OK 0/2 YEAR", twoAYear, "OVER: OVER 0/2 YEAR", "ten=a", "OK: OK 7/10 YEAR",
			// Periods of one unit do not share a counter, or each would wipe the other's.
			"none=a limit:2/YEAR*2", "OK: OK 1/2 YEAR*2", "none=a limit:2/YEAR*3", "OK: OK 1/2 YEAR*3", "none=a limit:2/YEAR*2", "OK: OK 0/2 YEAR*2",
			"none=b limit:2/SECOND*30", "OK: OK 1/2 SECOND*30",
			"none=c limit:2/YEAR*0", "OK: OK 1/2 YEAR",
			"none=d limit:2/YEAR*4294967295", "OK: OK 1/2 YEAR*100",
		)
		harness.Dial(t, p.Address).Expect("EXISTS cl:fixed:d:none=a:~2year cl:fixed:d:none=c:~year", "2")
	})
}

func TestEnvoysServiceAddsHeadersAndMetadata(t *testing.T) {
	p := harness.StartProxy(t, harness.WithGateways(t, serviceRules, proxy.Config{ResponseHeaders: true, DynamicMetadata: true}))
	harness.OnBothServiceDoors(t, p, func(t *testing.T, s harness.Service) {
		call := func(text string, hits uint32) (*rls.RateLimitResponse, map[string]string) {
			request := harness.LimitRequest(t, "d", text)
			request.HitsAddend = hits
			response, err := s.Call(request)
			if err != nil {
				t.Fatal(err)
			}
			headers := map[string]string{}
			for _, h := range response.ResponseHeadersToAdd {
				headers[h.Key] = h.Value
			}
			return response, headers
		}
		response, headers := call("two=a\r\nX:y AND ten=a hits:3", 2)
		reset := strconv.FormatInt(response.Statuses[0].DurationUntilReset.Seconds, 10)
		if got, want := fmt.Sprint(headers), "map[RateLimit-Limit:2 RateLimit-Remaining:0 RateLimit-Reset:"+reset+"]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		want := new(structpb.Struct)
		if err := want.UnmarshalJSON([]byte(`{"domain": "d", "hitsAddend": 2, "metadata": {"model": {"name": "big", "7": "seven"}, "tier": 1},
			"descriptors": [{"entries": ["two=a"]}, {"entries": ["ten=a"], "hitsAddend": 3}]}`)); err != nil || !proto.Equal(response.DynamicMetadata, want) {
			t.Errorf("got %v, want %v: %v", response.DynamicMetadata, want, err)
		}

		response, headers = call("two=a", 0)
		if reset := response.Statuses[0].DurationUntilReset; headers["Retry-After"] != strconv.FormatInt(reset.Seconds, 10) || reset.Nanos != 0 {
			t.Errorf("a denial has %v, and resets in %v", headers, reset)
		}
		if _, found := response.DynamicMetadata.Fields["metadata"]; found {
			t.Error("a rule that denied gave its metadata")
		}
		if _, headers = call("shut=a", 0); headers["Retry-After"] != "" {
			t.Errorf("a limit that never allows has %v", headers)
		}
		if response, _ = call("quarter=a hits:0", 0); response.Statuses[0].CurrentLimit.UnitMultiplier.GetValue() != 15 || response.Statuses[0].DurationUntilReset.Seconds < 1 {
			t.Errorf("an unused limit of 15m is %v", response)
		}
	})
	if got := harness.Fetch(t, http.MethodPost, "http://"+p.HTTPAddr().String()+"/json", `{"domain":"d","descriptors":[{"entries":[{"key":"two","value":"a"}]}]}`); got.Header.Get("Retry-After") == "" {
		t.Errorf("/json denied with %+v", got)
	}
}

func manyDescriptors(key string, n int) string {
	descriptors := make([]string, n)
	for i := range descriptors {
		descriptors[i] = key + "=" + strconv.Itoa(i)
	}
	return strings.Join(descriptors, " AND ")
}

func TestARequestMayHave256DescriptorsOf8LimitsEach(t *testing.T) {
	rules := "domain: d\ndescriptors:\n"
	for _, algorithm := range []string{"gcra", "fixed"} {
		rules += "- key: " + algorithm + "\n  rate_limits:\n"
		for i := range 8 {
			rules += fmt.Sprintf("  - {name: n%d, algorithm: %s, unit: year, requests_per_unit: %d}\n", i, algorithm, i+1)
		}
	}
	test := func(t *testing.T, p *harness.Sidecar) {
		for _, key := range []string{"gcra", "fixed"} {
			harness.OverGRPC(t, p.GRPCAddr().String()).Expect(
				manyDescriptors(key, 257), "-InvalidArgument: the request has too many parts: send at most 256 descriptors...",
				manyDescriptors(key, 256), "OK: OK 0/1 YEAR"+strings.Repeat(", OK 0/1 YEAR", 255),
				manyDescriptors(key, 256), "OVER: OVER 0/1 YEAR"+strings.Repeat(", OVER 0/1 YEAR", 255),
			)
		}
	}
	harness.OnBothStores(t, harness.WithGateways(t, rules, proxy.Config{}), test)
	t.Run("cluster", func(t *testing.T) {
		test(t, harness.StartProxy(t, harness.WithGateways(t, rules, proxy.Config{Upstream: testredis.StartCluster(t, 3, 0).Addrs()[0]})))
	})
}

func TestGatewaysUseTheUpstreamsCredentialsAndItsOutagePolicy(t *testing.T) {
	server := testredis.Start(t, "--requirepass", "secret")
	start := func(password, policy string) (grpc, json harness.Service, auth func() string) {
		p := harness.StartProxy(t, harness.WithGateways(t, serviceRules, proxy.Config{Upstream: "redis://:" + password + "@" + server.Addr, OnOutage: policy}))
		return harness.OverGRPC(t, p.GRPCAddr().String()), harness.OverJSON(t, p.HTTPAddr().String()), func() string {
			return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/d", "").Limit()
		}
	}
	grpc, _, _ := start("secret", "error")
	grpc.Expect("one=a", "OK: OK 0/1 YEAR")
	// A wrong password is no outage, so no policy hides it.
	grpc, _, _ = start("wrong", "allow")
	grpc.Expect("one=b", "-Unavailable: ...WRONGPASS...")
	for password, want := range map[string][2]int{"secret": {200, 200}, "wrong": {500, 503}, "": {500, 503}} {
		p := harness.StartProxy(t, harness.WithGateways(t, serviceRules, proxy.Config{Upstream: "redis://:" + password + "@" + server.Addr, OnOutage: "allow"}))
		harness.Eventually(t, "the health checks follow the password "+password, func() bool {
			ready, _ := p.Get("/readyz")
			return [2]int{harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/healthcheck", "").Status, ready} == want
		})
	}

	server.Kill(t)
	for policy, want := range map[string][3]string{
		"error": {"-Unavailable: Redis is unavailable...", "-503: ...Redis is unavailable...", "503 /"},
		"allow": {"OK: OK 1/2 YEAR", "OK: OK 1/2 YEAR", "200 1/2"},
		"deny":  {"OVER: OVER 0/2 YEAR", "OVER: OVER 0/2 YEAR", "429 0/2"},
		"local": {"OK: OK 1/2 YEAR", "OK: OK 0/2 YEAR", "429 0/2"},
	} {
		grpc, json, auth := start("secret", policy)
		grpc.Expect("two=127.0.0.1", want[0])
		json.Expect("two=127.0.0.1", want[1], "none=a", "OK: OK -")
		if got := auth(); got != want[2] {
			t.Errorf("under %s, /auth gave %s", policy, got)
		}
	}
}

func TestCallsFromAllDoorsShareALaneAndItsBatches(t *testing.T) {
	server := testredis.Start(t)
	p := harness.StartProxy(t, harness.WithGateways(t, serviceRules, proxy.Config{Upstream: server.Addr}))
	grpc, json, w := harness.OverGRPC(t, p.GRPCAddr().String()), harness.OverJSON(t, p.HTTPAddr().String()), harness.Dial(t, p.Address)
	w.Expect("CL.CHECK d ten=a", "[0 10 9 ...]")
	batches := p.Metric("cellproxy_batch_size_count")

	const each = 20
	server.Freeze(t)
	var calls sync.WaitGroup
	var mu sync.Mutex
	allowed := 0
	for range each {
		for _, allows := range []func() bool{
			func() bool { return strings.HasPrefix(grpc.Ask("two=127.0.0.1"), "OK") },
			func() bool { return strings.HasPrefix(json.Ask("two=127.0.0.1"), "OK") },
			func() bool {
				return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/d", "").Status == 200
			},
		} {
			calls.Go(func() {
				ok := allows()
				mu.Lock()
				defer mu.Unlock()
				if ok {
					allowed++
				}
			})
		}
	}
	harness.Eventually(t, "all have connected", func() bool { return p.Metric("cellproxy_clients") >= 2*each+2 })
	time.Sleep(100 * time.Millisecond) // for their requests to follow, which only makes batches larger
	server.Thaw(t)
	calls.Wait()
	w.Expect("CL.CHECK d two=127.0.0.1", "[1 2 0 ...]")
	if batches = p.Metric("cellproxy_batch_size_count") - batches; allowed != 2 || p.Metric("cellproxy_lanes") != 1 || batches >= 3*each {
		t.Errorf("%d calls were allowed, in %v batches on %v lanes", allowed, batches, p.Metric("cellproxy_lanes"))
	}
}
