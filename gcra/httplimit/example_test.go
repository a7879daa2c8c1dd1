package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
)

func ExampleMiddleware() {
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	limiter := gcra.New(gcra.NewMemory(), gcra.Per(2, time.Hour))
	handler = httplimit.Middleware(limiter)(handler)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleOptions_tiers() {
	plans := map[string]httplimit.Policy{"ada": {Name: "pro", Key: "ada", Limit: gcra.Per(1000, time.Hour)}}
	site := httplimit.Policy{Name: "site", Key: "all", Limit: gcra.Per(5000, time.Second)}
	handler := httplimit.Options{
		Policies: func(r *http.Request) []httplimit.Policy {
			user, _, _ := r.BasicAuth() // checked by an earlier handler
			// The zero Policy is the limiter's own limit, by address.
			return []httplimit.Policy{plans[user], site}
		},
		Cost:    func(*http.Request) int64 { return 5 },
		Headers: httplimit.IETFDraft10,
	}.Middleware(gcra.New(gcra.NewMemory(), gcra.Per(60, time.Hour)))(http.NotFoundHandler())

	for _, user := range []string{"ada", "guest"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil)
		r.SetBasicAuth(user, "")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Header().Get("RateLimit"))
	}
	// Output:
	// "pro";r=995;t=4
	// "default";r=55;t=60
}

func ExampleByIP() {
	key := httplimit.ByIP(httplimit.IPOptions{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})

	r := httptest.NewRequest("GET", "/", nil)
	r.RemoteAddr = "10.0.0.1:4000"
	r.Header.Set("X-Forwarded-For", "198.51.100.9, 2001:db8::7, 10.0.0.2")
	fmt.Println(key(r))
	// Output: 2001:db8::/64
}

func ExampleTransport() {
	statuses := make(chan int, 2)
	statuses <- http.StatusTooManyRequests
	statuses <- http.StatusOK
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-statuses) }))
	defer server.Close()

	client := &http.Client{Transport: &httplimit.Transport{
		Limiter: gcra.New(gcra.NewMemory(), gcra.Per(10, time.Second)),
		Backoff: 20 * time.Millisecond,
	}}
	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}
