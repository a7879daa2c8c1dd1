package grpclimit_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/grpclimit"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
)

func serve(t *testing.T, limit func(http.Handler) http.Handler) grpc_health_v1.HealthClient {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(limit)), grpc.StreamInterceptor(grpclimit.Stream(limit)))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithAuthority("shop.example"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return grpc_health_v1.NewHealthClient(conn)
}

func TestTheMiddlewareSeesTheCall(t *testing.T) {
	seen := make(chan string, 1)
	byAddress := httplimit.ByIP(httplimit.IPOptions{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	client := serve(t, httplimit.Options{Key: func(r *http.Request) string {
		method, _ := grpc.Method(r.Context())
		seen <- fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.URL.Path == method, r.Header.Get("X-Account"), httplimit.ByRoute(nil, byAddress)(r))
		return "k"
	}}.Middleware(gcra.New(gcra.NewMemory(), gcra.Per(5, time.Hour))))

	ctx := metadata.AppendToOutgoingContext(t.Context(), "x-account", "7", "x-forwarded-for", "192.0.2.1")
	if _, err := client.Check(ctx, nil); err != nil {
		t.Fatal(err)
	}
	if got, want := <-seen, "POST shop.example /grpc.health.v1.Health/Check true 7 route:%2Fgrpc.health.v1.Health%2FCheck:192.0.2.1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAStreamIsChargedOnceAndADenialSaysWhenToRetry(t *testing.T) {
	client := serve(t, httplimit.Middleware(gcra.New(gcra.NewMemory(), gcra.Log(2, time.Hour))))
	watch := func() (metadata.MD, error) {
		stream, err := client.Watch(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		if _, err = stream.Recv(); err != nil {
			return stream.Trailer(), err
		}
		return nil, nil
	}
	check := func() (trailer metadata.MD, err error) {
		_, err = client.Check(t.Context(), nil, grpc.Trailer(&trailer))
		return trailer, err
	}
	if _, err := watch(); err != nil {
		t.Fatal(err)
	}
	if trailer, err := check(); err != nil || fmt.Sprint(trailer["x-ratelimit-remaining"]) != "[0]" {
		t.Fatalf("the second call: %v, %v", trailer, err)
	}
	for _, call := range []func() (metadata.MD, error){watch, check} {
		trailer, err := call()
		details := status.Convert(err).Details()
		if status.Code(err) != codes.ResourceExhausted || len(details) != 1 {
			t.Fatalf("%v, with %v", err, details)
		}
		wait := details[0].(*errdetails.RetryInfo).RetryDelay.Seconds
		if wait < 3500 || wait > 3600 || fmt.Sprint(trailer["retry-after"]) != fmt.Sprint([]int64{wait}) {
			t.Errorf("a wait of %d s, with the trailers %v", wait, trailer)
		}
	}
}

// silent is a store that never answers.
type silent struct{}

func (silent) Take(ctx context.Context, _ gcra.Request) (gcra.Result, error) {
	<-ctx.Done()
	return gcra.Result{}, ctx.Err()
}

func TestCodes(t *testing.T) {
	limit := gcra.Per(1, time.Hour)
	ignore := func(http.ResponseWriter, *http.Request, httplimit.Decision) {}
	for name, c := range map[string]struct {
		store   gcra.Store
		limit   gcra.Limit
		options httplimit.Options
		want    codes.Code
	}{
		"no wait would help":          {gcra.NewMemorySize(1), limit.WithBurst(0), httplimit.Options{}, codes.ResourceExhausted},
		"Denied writes nothing":       {gcra.NewMemorySize(1), limit.WithBurst(0), httplimit.Options{Denied: ignore}, codes.ResourceExhausted},
		"ObserveOnly":                 {gcra.NewMemorySize(1), limit.WithBurst(0), httplimit.Options{ObserveOnly: true}, codes.OK},
		"an invalid limit":            {gcra.NewMemorySize(1), gcra.Limit{}, httplimit.Options{FailOpen: true}, codes.Internal},
		"the store fails":             {silent{}, limit, httplimit.Options{Timeout: time.Second}, codes.Unavailable},
		"FailOpen":                    {silent{}, limit, httplimit.Options{Timeout: time.Second, FailOpen: true}, codes.OK},
		"FailOpen, past the deadline": {silent{}, limit, httplimit.Options{FailOpen: true}, codes.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(peer.NewContext(t.Context(), &peer.Peer{}), time.Minute)
			defer cancel()
			c.options.Observe = func(*http.Request, httplimit.Decision, error) {}
			served := false
			intercept := grpclimit.Unary(c.options.Middleware(gcra.New(c.store, c.limit)))
			_, err := intercept(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/a.B/C"}, func(context.Context, any) (any, error) {
				served = true
				return nil, nil
			})
			if status.Code(err) != c.want || served != (c.want == codes.OK) {
				t.Errorf("%s: %v, and served is %v; want %v", name, err, served, c.want)
			}
			if details := status.Convert(err).Details(); len(details) > 0 {
				t.Errorf("%s: the details %v", name, details)
			}
		})
	}
}
