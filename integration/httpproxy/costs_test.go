package httpproxy

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// budget is rules with one limit of 10,000 on all requests, whose cost is 100 at first.
func budget(after string) string {
	return `{domain: d, sources: {k: constant all}, costs: {c: {before: 100, after: ` + after + `}},
		descriptors: [{key: k, rate_limit: {algorithm: log, unit: year, requests_per_unit: 10000, cost: c}}]}`
}

const tokens = "json usage.total_tokens"

// A site is a proxy and its backend.
type site struct {
	*harness.Sidecar
	t   *testing.T
	url string
}

func startBackend(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	backend := httptest.NewServer(handler)
	t.Cleanup(func() {
		backend.CloseClientConnections()
		backend.Close()
	})
	return backend
}

func start(t *testing.T, rules string, config proxy.Config, handler http.HandlerFunc) site {
	return startBefore(t, rules, config, startBackend(t, handler).URL)
}

func startBefore(t *testing.T, rules string, config proxy.Config, backend string) site {
	p := harness.StartHTTPProxy(t, rules, backend, config)
	return site{p, t, "http://" + p.HTTPProxyAddr().String()}
}

func onRedis(t *testing.T) proxy.Config { return proxy.Config{Upstream: testredis.Start(t).Addr} }

func (s site) get(path string, headers ...string) harness.Fetched {
	return harness.Fetch(s.t, http.MethodGet, s.url+path, "", headers...)
}

// expectCharged waits for one request to be settled since the last call, and checks what it cost.
func (s site) expectCharged(settledBefore float64, want int) {
	s.t.Helper()
	harness.Eventually(s.t, "the request is settled", func() bool { return s.settled() > settledBefore })
	harness.Dial(s.t, s.Address).Expect("CL.EXPLAIN d k=all", fmt.Sprintf("[[... remaining %d ...]]", 10000-want), "FLUSHALL", "OK")
}

func (s site) settled() float64 { return s.Metric("cellproxy_settlements_total") }

// open returns a response as soon as it has begun, and a way to leave.
func open(t *testing.T, url string) (response *http.Response, leave func()) {
	t.Helper()
	ctx, leave := context.WithTimeout(context.Background(), harness.Patience)
	t.Cleanup(leave)
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Error(err)
		return &http.Response{Body: http.NoBody}, leave
	}
	return response, leave
}

// relay is a backend that sends each event that it is given, and ends its response at an empty one.
func relay(events <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				if event == "" {
					return
				}
				fmt.Fprintf(w, "data: %s\n\n", event)
			case <-r.Context().Done():
				return
			}
		}
	}
}

// passEvents gives the backend each event only once the client has the one before.
func passEvents(t *testing.T, backend chan<- string, response *http.Response, events ...string) {
	t.Helper()
	for _, event := range events {
		backend <- event
		want := "data: " + event + "\n\n"
		got := make([]byte, len(want))
		if _, err := io.ReadFull(response.Body, got); err != nil || string(got) != want {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
}

func usage(total any) string { return fmt.Sprintf(`{"choices":[],"usage":{"total_tokens":%v}}`, total) }

const delta = `{"choices":[{"delta":{"content":"\"usage\":{\"total_tokens\":1}"}}],"usage":null}`

func TestEventsArriveAtOnceAndTheTotalIsCharged(t *testing.T) {
	for _, c := range []struct {
		name   string
		events []string
		leaves bool
		want   int
	}{
		{"under the estimate", []string{delta, delta, usage(42), "[DONE]"}, false, 42},
		{"over it", []string{usage(5), delta, usage(4200), "[DONE]"}, false, 4200},
		{"no usage", []string{delta, "[DONE]"}, false, 100},
		{"leaving before the usage", []string{delta}, true, 100},
		{"leaving after a small running total", []string{usage(5)}, true, 100},
		{"leaving after a large one", []string{usage(500)}, true, 500},
		{"hanging up at the last event", []string{usage(42), "[DONE]"}, true, 42},
	} {
		t.Run(c.name, func(t *testing.T) {
			events := make(chan string)
			s := start(t, budget(tokens), onRedis(t), relay(events))
			response, leave := open(t, s.url)
			passEvents(t, events, response, c.events...)
			if c.leaves {
				leave()
			} else {
				events <- ""
			}
			s.expectCharged(0, c.want)
			if missing := s.Metric("cellproxy_settlements_total", `outcome="no_amount"`, `cost="c"`); (missing == 1) != (c.events[0] == delta && c.want == 100) {
				t.Errorf("%v responses are counted as having no amount", missing)
			}
		})
	}
}

// obliging is a backend that does all that a request asks of it.
func obliging(w http.ResponseWriter, r *http.Request) {
	body := usage(r.FormValue("total"))
	w.Header().Set("Content-Type", "application/json")
	switch accepted := r.Header.Get("Accept-Encoding"); {
	case strings.Contains(accepted, "br") || accepted == "*":
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "what the proxy cannot read")
	case strings.Contains(accepted, "gzip"):
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		fmt.Fprint(zipped, body)
		zipped.Close()
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	}
}

func TestAClientCannotHideTheAmount(t *testing.T) {
	s := start(t, budget(tokens), onRedis(t), obliging)
	for _, c := range []struct{ header, value, encoding string }{
		{"Accept-Encoding", "identity", ""},
		{"Accept-Encoding", "gzip", "gzip"},
		{"Accept-Encoding", "br, GZIP;q=0.5, zstd", "gzip"},
		{"Accept-Encoding", "br, gzip;q=0", ""},
		{"Accept-Encoding", "*", ""},
		{"Range", "bytes=0-12", ""},
	} {
		before := s.settled()
		if got := s.get("/?total=700", c.header, c.value); got.Status != 200 || got.Header.Get("Content-Encoding") != c.encoding {
			t.Errorf("%v: got %+v", c, got)
		}
		s.expectCharged(before, 700)
	}
	before := s.settled()
	harness.Fetch(t, http.MethodHead, s.url+"/?total=1", "")
	s.expectCharged(before, 100)
}

func TestAWildAmountIsBounded(t *testing.T) {
	s := start(t, strings.Replace(budget(tokens), "log, unit: year", "gcra, unit: day", 1), onRedis(t), obliging)
	for total, days := range map[string]float64{"1e300": 10, "99999999999999999999": 10, "-5000": 0.01, `"many"`: 0.01, "NaN": 0.01} {
		s.get("/?total=" + total)
		w := harness.Dial(t, s.Address)
		var debt float64
		_, standing, _ := strings.Cut(w.Do("CL.EXPLAIN", "d", "k=all"), "reset_ms ")
		if _, err := fmt.Sscan(standing, &debt); err != nil || debt > days*86_400_000 || debt < days*80_000_000 {
			t.Errorf("%s leaves a debt of %v ms, want %v days", total, debt, days)
		}
		w.Expect("FLUSHALL", "OK")
	}
}

func TestHeadersTrailersBytesAndErrorsGiveAmounts(t *testing.T) {
	backend := startBackend(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/header":
			w.Header().Set("X-Used", "7")
		case "/trailer":
			w.Header().Set("Trailer", "X-Used")
			fmt.Fprint(w, "body")
			w.Header().Set("X-Used", "700")
		case "/unannounced":
			w.(http.Flusher).Flush()
			if r.Header.Get("Te") == "trailers" {
				w.Header().Set(http.TrailerPrefix+"X-Used", "8")
			}
		case "/error":
			w.WriteHeader(http.StatusInternalServerError)
		case "/broken":
			fmt.Fprint(w, "a start")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, strings.Repeat("x", 5000))
		}
	})
	for after, costs := range map[string]map[string]int{
		"header x-used": {"/header": 7, "/trailer": 700, "/unannounced": 8, "/error": 0, "/": 100, "/broken": 100},
		"bytes":         {"/": 5000, "/trailer": 4, "/error": 0, "/broken": 100},
	} {
		s := startBefore(t, budget(after), proxy.Config{}, backend.URL)
		for path, want := range costs {
			before := s.settled()
			s.get(path)
			s.expectCharged(before, want)
		}
	}
}

const logins = `{domain: d, sources: {ip: client}, costs: {failures: {before: 1, after: status 401 403}},
	descriptors: [{key: ip, rate_limit: {algorithm: log, unit: year, requests_per_unit: 5, cost: failures}}]}`

func login(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/right" {
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func TestFiveFailedLoginsCloseTheDoor(t *testing.T) {
	for _, algorithm := range []string{"gcra", "fixed", "sliding", "counters", "log", "calendar"} {
		t.Run(algorithm, func(t *testing.T) {
			s := start(t, strings.Replace(logins, "log", algorithm, 1), onRedis(t), login)
			for i := range 5 {
				for range 3 {
					if got := s.get("/right"); got.Status != 200 {
						t.Fatalf("after %d failures: %+v", i, got)
					}
				}
				if got := s.get("/wrong").Limit(); got != fmt.Sprintf("401 %d/5", 4-i) {
					t.Fatalf("failure %d: %s", i+1, got)
				}
			}
			if got := s.get("/right"); got.Status != 429 {
				t.Errorf("after five failures: %+v", got)
			}
		})
	}
}

// inParallel counts the statuses of some requests that are made at once.
func inParallel(n int, request func(i int) (status int)) map[int]int {
	statuses := make(chan int, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { statuses <- request(i) })
	}
	all.Wait()
	counts := map[int]int{}
	for range n {
		counts[<-statuses]++
	}
	return counts
}

func TestParallelGuessesGetFiveTries(t *testing.T) {
	var tries atomic.Int64
	s := start(t, logins, onRedis(t), func(w http.ResponseWriter, r *http.Request) {
		tries.Add(1)
		login(w, r)
	})
	if got := inParallel(50, func(int) int { return s.get("/wrong").Status }); got[401] != 5 || got[429] != 45 || tries.Load() != 5 {
		t.Errorf("%d tries, with the statuses %v", tries.Load(), got)
	}
	if allowed, denied := s.Metric("cellproxy_decisions_total", `outcome="allowed"`), s.Metric("cellproxy_rule_decisions_total", `outcome="denied"`); allowed != 5 || denied != 45 {
		t.Errorf("the metrics count %v allowed and %v denied", allowed, denied)
	}
}

func TestBansAndOverridesApply(t *testing.T) {
	events := make(chan string)
	rules := strings.Replace(logins, "rate_limit: {algorithm: log, unit: year, requests_per_unit: 5, cost: failures}",
		"rate_limits: [{name: guesses, unit: year, requests_per_unit: 5, cost: failures, ban_for: 1h}, {name: streams, concurrent: 9}]", 1)
	s := start(t, rules, onRedis(t), func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			relay(events)(w, r)
		} else {
			login(w, r)
		}
	})
	admin := harness.Dial(t, s.Address)
	admin.Expect("CL.OVERRIDE d ip=127.0.0.1 LIMIT guesses COUNT 2", "OK", "CL.OVERRIDE d ip=127.0.0.1 LIMIT streams COUNT 1", "OK")
	response, _ := open(t, s.url+"/stream")
	if got := s.get("/right").Limit(); got != "429 0/1" {
		t.Errorf("beside a stream: %s", got)
	}
	// A ban does not keep a response that has begun from being settled.
	admin.Expect("CL.BAN d ip=127.0.0.1 FOR 1h", "OK")
	events <- ""
	_, _ = io.ReadAll(response.Body)
	admin.Expect("CL.LIFT d ip=127.0.0.1", "3", "CL.OVERRIDE d ip=127.0.0.1 LIMIT guesses COUNT 2", "OK")
	for _, want := range []string{"401 1/2", "401 0/2", "429 0/2"} {
		if got := s.get("/wrong").Limit(); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	if got := s.get("/right"); got.Status != 429 || !strings.Contains(got.Body, "banned") {
		t.Errorf("after ban_for: %+v", got)
	}
}

func TestAGuessCountsIfItsClientLeaves(t *testing.T) {
	arrived := make(chan bool)
	s := start(t, budget("status 401"), proxy.Config{}, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- true
		<-r.Context().Done()
	})
	conn := harness.Dial(t, s.HTTPProxyAddr().String())
	conn.WriteRaw([]byte("GET / HTTP/1.1\r\nHost: h\r\n\r\n"))
	<-arrived
	conn.Close()
	s.expectCharged(0, 100)
	if errors := s.Metric("cellproxy_backend_errors_total"); errors != 0 {
		t.Error("the backend was blamed")
	}
}

func TestOutagePoliciesAnswerAndRefundNothingToRedis(t *testing.T) {
	for policy, want := range map[string]string{"error": "503 503 503", "deny": "429 429 429", "allow": "200 401 401", "local": "200 401 429"} {
		t.Run(policy, func(t *testing.T) {
			rules := strings.Replace(logins, "rate_limit: {algorithm: log, unit: year, requests_per_unit: 5, cost: failures}",
				"rate_limits: [{name: a, unit: year, requests_per_unit: 1, cost: failures}, {name: b, concurrent: 1}]", 1)
			server := testredis.Start(t)
			server.Kill(t)
			s := start(t, rules, proxy.Config{Upstream: server.Addr, OnOutage: policy}, login)
			if got := fmt.Sprint(s.get("/right").Status, s.get("/wrong").Status, s.get("/wrong").Status); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
	t.Run("Redis is back before the response ends", func(t *testing.T) {
		server, events := testredis.Start(t), make(chan string)
		server.Kill(t)
		s := start(t, budget(tokens), proxy.Config{Upstream: server.Addr, OnOutage: "allow"}, relay(events))
		response, _ := open(t, s.url)
		server.Restart(t)
		harness.Eventually(t, "Redis is charged", func() bool {
			harness.Dial(t, s.Address).Do("CL.CHECK", "d", "k=all", "SPEND", "c", "500")
			return harness.Dial(t, server.Addr).Do("DBSIZE") == "1"
		})
		passEvents(t, events, response, usage(1))
		events <- ""
		s.expectCharged(0, 500)
	})
}

func readResponse(t *testing.T, in *bufio.Reader) *http.Response {
	t.Helper()
	response, err := http.ReadResponse(in, nil)
	if err != nil {
		t.Fatal(err)
	}
	return response
}
