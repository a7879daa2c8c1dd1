package limiters

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/grpclimit"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// A limitDoor is one way to charge a conformingLimit.
type limitDoor struct {
	name  string
	takes costKinds
	ask   func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer
	// envoy says that a denial is as from Envoy's service: it has no wait, and shows 0 remaining.
	envoy bool
}

type costKinds int

const (
	onlyOnes costKinds = iota
	anyCost
	refundsToo
)

type doorAnswer struct {
	allowed          bool
	limit, remaining int64
	wait             time.Duration
}

func proxyDoors(t *testing.T, p *harness.Sidecar) []limitDoor {
	w := harness.Dial(t, p.Address)
	return []limitDoor{
		commandDoor("CL.LIMIT", w, func(l *conformingLimit, caller string) string {
			return fmt.Sprintf("%s %d %s USING %s", l.key(caller), conformingCount, l.arguments, l.algorithm)
		}),
		commandDoor("CL.CHECK", w, func(l *conformingLimit, caller string) string { return "d " + l.algorithm + "=" + caller }),
		serviceDoor("gRPC", harness.OverGRPC(t, p.GRPCAddr().String())),
		serviceDoor("json", harness.OverJSON(t, p.HTTPAddr().String())),
		httpDoor("auth", onlyOnes, "http://"+p.HTTPAddr().String()+"/auth/d"),
	}
}

func goDoors(t *testing.T, store gcra.Store, rulesPath string) []limitDoor {
	fromFile, err := rules.Open(outage.New(store, outage.Error, harness.Patience, nil), rulesPath)
	if err != nil {
		t.Fatal(err)
	}
	options := httplimit.Options{Cost: func(r *http.Request) int64 { return headerNumber(r.Header, "x-cost") }}
	byRules, err := fromFile.Middleware("d", options)
	if err != nil {
		t.Fatal(err)
	}
	options.Key = func(r *http.Request) string { return r.Header.Get("x-key") }
	byLimiter := http.NewServeMux()
	for _, l := range conformingLimits(t) {
		byLimiter.Handle("/"+l.algorithm, options.Middleware(gcra.New(store, l.inGo))(emptyHandler))
	}
	unary, stream := interceptorDoors(t, byRules)
	return []limitDoor{
		{name: "Limiter", takes: refundsToo, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
			res, err := gcra.New(store, l.inGo).AllowN(t.Context(), l.key(caller), cost)
			return answerOfResult(t, res, err)
		}},
		{name: "ChargeAll", takes: refundsToo, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
			res, err := gcra.ChargeAll(t.Context(), store, gcra.Charge{Bucket: gcra.Bucket{Key: l.key(caller), Limit: l.inGo}, Cost: cost})
			return answerOfResult(t, res, err)
		}},
		{name: "Go rules", takes: refundsToo, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
			d, err := fromFile.Allow(t.Context(), "d", rules.For(l.algorithm, caller).WithCost(cost))
			return answerOfResult(t, d.Result, err)
		}},
		httpDoor("middleware of a limiter", anyCost, serveHTTP(t, byLimiter)),
		httpDoor("middleware of rules", anyCost, serveHTTP(t, byRules(emptyHandler))),
		unary, stream,
	}
}

var emptyHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func serveHTTP(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL + "/"
}

func answerOfResult(t *testing.T, res gcra.Result, err error) doorAnswer {
	if err != nil {
		t.Fatal(err)
	}
	return doorAnswer{res.Allowed, res.Limit, res.Remaining, res.RetryAfter}
}

func commandDoor(name string, w *harness.Wire, arguments func(l *conformingLimit, caller string) string) limitDoor {
	return limitDoor{name: name, takes: refundsToo, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) (a doorAnswer) {
		replies, err := w.Try(fmt.Sprintf("%s %s COST %d", name, arguments(l, caller), cost))
		var limited, wait int64
		if err == nil {
			_, err = fmt.Sscanf(replies[0], "[%d %d %d %d", &limited, &a.limit, &a.remaining, &wait)
		}
		if err != nil {
			t.Fatal(replies, err)
		}
		a.allowed, a.wait = limited == 0, time.Duration(wait)*time.Millisecond
		if wait < 0 {
			a.wait = gcra.Never
		}
		return a
	}}
}

func serviceDoor(name string, s harness.Service) limitDoor {
	return limitDoor{name: name, takes: refundsToo, envoy: true, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
		text := fmt.Sprintf("%s=%s hits:%d", l.algorithm, caller, max(cost, -cost))
		if cost < 0 {
			text += " refund"
		}
		response, err := s.Call(harness.LimitRequest(t, "d", text))
		if err != nil {
			t.Fatal(err)
		}
		first := response.Statuses[0]
		return doorAnswer{
			allowed: response.OverallCode == rls.RateLimitResponse_OK,
			limit:   int64(first.CurrentLimit.GetRequestsPerUnit()), remaining: int64(first.LimitRemaining),
		}
	}}
}

// headers are what the HTTP doors and the interceptors are sent: names and values in turn.
func (l *conformingLimit) headers(caller string, cost int64) []string {
	return []string{l.header(), caller, "x-key", l.key(caller), "x-cost", fmt.Sprint(cost)}
}

// httpDoor asks at url, with the algorithm's name added if it ends in a slash.
func httpDoor(name string, takes costKinds, url string) limitDoor {
	return limitDoor{name: name, takes: takes, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
		target := url
		if target[len(target)-1] == '/' {
			target += l.algorithm
		}
		got := harness.Fetch(t, http.MethodGet, target, "", l.headers(caller, cost)...)
		if got.Status != http.StatusOK && got.Status != http.StatusTooManyRequests {
			t.Fatalf("%d: %s", got.Status, got.Body)
		}
		return answerOfHeaders(got.Status == http.StatusOK, got.Header)
	}}
}

func answerOfHeaders(allowed bool, h http.Header) doorAnswer {
	a := doorAnswer{allowed: allowed, limit: headerNumber(h, "X-RateLimit-Limit"), remaining: headerNumber(h, "X-RateLimit-Remaining")}
	if seconds := headerNumber(h, "Retry-After"); seconds >= 0 {
		a.wait = time.Duration(seconds) * time.Second
	} else if !allowed {
		a.wait = gcra.Never
	}
	return a
}

// headerNumber is -1 for a header that is absent.
func headerNumber(h http.Header, name string) int64 {
	n, err := strconv.ParseInt(h.Get(name), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// interceptorDoors serves a unary and a streaming method, which do nothing.
func interceptorDoors(t *testing.T, limit func(http.Handler) http.Handler) (unary, stream limitDoor) {
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(limit)), grpc.StreamInterceptor(grpclimit.Stream(limit)))
	streamDesc := grpc.StreamDesc{StreamName: "Stream", ServerStreams: true, Handler: func(any, grpc.ServerStream) error { return nil }}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Empty", Streams: []grpc.StreamDesc{streamDesc}, Methods: []grpc.MethodDesc{{
		MethodName: "Unary",
		Handler: func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's signature
			return intercept(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/test.Empty/Unary"}, func(context.Context, any) (any, error) { return new(emptypb.Empty), nil })
		},
	}}}, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := harness.DialGRPC(t, listener.Addr().String())

	unary = interceptorDoor("unary interceptor", func(ctx context.Context) (trailer metadata.MD, err error) {
		err = conn.Invoke(ctx, "/test.Empty/Unary", new(emptypb.Empty), new(emptypb.Empty), grpc.Trailer(&trailer))
		return trailer, err
	})
	stream = interceptorDoor("stream interceptor", func(ctx context.Context) (metadata.MD, error) {
		s, err := conn.NewStream(ctx, &streamDesc, "/test.Empty/Stream")
		if err != nil {
			return nil, err
		}
		if err = s.RecvMsg(new(emptypb.Empty)); errors.Is(err, io.EOF) {
			err = nil
		}
		return s.Trailer(), err
	})
	return unary, stream
}

func interceptorDoor(name string, call func(context.Context) (trailer metadata.MD, err error)) limitDoor {
	return limitDoor{name: name, takes: anyCost, ask: func(t *testing.T, l *conformingLimit, caller string, cost int64) doorAnswer {
		trailer, err := call(metadata.AppendToOutgoingContext(t.Context(), l.headers(caller, cost)...))
		if err != nil && status.Code(err) != codes.ResourceExhausted {
			t.Fatal(err)
		}
		header := http.Header{}
		for key, values := range trailer {
			header.Set(key, values[0])
		}
		return answerOfHeaders(err == nil, header)
	}}
}
