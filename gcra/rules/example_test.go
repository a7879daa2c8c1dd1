package rules_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/rules"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	limiter, err := rules.Open(gcra.NewMemory(), "testdata/site.yaml")
	if err != nil {
		log.Fatal(err)
	}
	go limiter.Watch(ctx)

	d, err := limiter.Allow(ctx, "site", rules.For("user", "ada"), rules.For("path", "/login").With("ip", "192.0.2.1"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Allowed, d.Remaining, d.Rule)
	// Output: true 1 path_/login.ip
}

func ExampleLimiter_Override() {
	ctx := context.Background()
	limiter, err := rules.Open(gcra.NewMemory(), "testdata/site.yaml")
	if err != nil {
		log.Fatal(err)
	}
	for _, o := range []rules.Override{
		{Descriptor: rules.For("user", "ada"), Count: new(int64(5000)), Note: "ticket 4711"},
		{Descriptor: rules.For("ip", "198.51.100.0/24"), Ban: true, Until: time.Now().Add(time.Hour)},
	} {
		if err := limiter.Override(ctx, "site", o); err != nil {
			log.Fatal(err)
		}
	}
	for _, d := range []rules.Descriptor{rules.For("user", "ada"), rules.For("ip", "198.51.100.7")} {
		decision, err := limiter.Allow(ctx, "site", d)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(decision.Allowed, decision.Limit, decision.Rule)
	}
	// Output:
	// true 5000 user
	// false 0 (ban)
}

func ExampleLimiter_Explain() {
	limiter, err := rules.Open(gcra.NewMemory(), "testdata/site.yaml")
	if err != nil {
		log.Fatal(err)
	}
	found, err := limiter.Explain(context.Background(), "site", rules.For("user", "ada"), rules.For("path", "/about"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(found[0].Key, "has", found[0].Remaining)
	fmt.Println(found[1].Reason)
	// Output:
	// cl:log:site:user=ada has 100
	// matching stopped at "path=/about": no rule has that value for "path"
}

func ExampleLimiter_Middleware() {
	limiter, err := rules.Open(gcra.NewMemory(), "testdata/site.yaml")
	if err != nil {
		log.Fatal(err)
	}
	limit, err := limiter.Middleware("site", httplimit.Options{})
	if err != nil {
		log.Fatal(err)
	}
	handler := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, path := range []string{"/login", "/login", "/login", "/about"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /login 200
	// /login 200
	// /login 429
	// /about 200
}
