package rules_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/grpclimit"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// budget has a limit of 1,000 for the account that the context names, and serves one request at a time.
func budget(cost string) string {
	return `{domain: d, sources: {account: context}, costs: {c: {` + cost + `}}, descriptors: [{key: account, rate_limits: [
		{name: budget, algorithm: log, unit: day, requests_per_unit: 1000, cost: c}, {name: one, concurrent: 1}]}]}`
}

var ada = rules.For("account", "ada")

func (f *fixture) middleware() func(http.Handler) http.Handler {
	f.t.Helper()
	limit, err := f.Middleware("d", httplimit.Options{})
	if err != nil {
		f.t.Fatal(err)
	}
	return limit
}

// serve returns the status of one of Ada's requests.
func (f *fixture) serve(handler http.HandlerFunc) int {
	w, ctx := httptest.NewRecorder(), rules.WithValue(context.Background(), "account", "ada")
	f.middleware()(handler).ServeHTTP(w, httptest.NewRequestWithContext(rules.WithValue(ctx, "c", "30"), http.MethodGet, "/", nil))
	return w.Code
}

func (f *fixture) remaining() int64 {
	f.t.Helper()
	all, err := f.Explain(f.t.Context(), "d", ada)
	if err != nil {
		f.t.Fatal(err)
	}
	return all[0].Remaining
}

func (f *fixture) expectRemaining(want int64) {
	f.t.Helper()
	if got := f.remaining(); got != want {
		f.t.Fatalf("%d remain, want %d", got, want)
	}
}

func nothing(http.ResponseWriter, *http.Request) {}

func TestAHandlerGivesTheFinalAmount(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store gcra.Store) {
		f := open(t, store, budget("before: context, after: bytes"))
		f.serve(func(w http.ResponseWriter, r *http.Request) {
			f.expectRemaining(970)
			rules.Spend(r.Context(), "c", 5)
			rules.Spend(r.Context(), "c", 7)
			rules.Spend(r.Context(), "c", -1)
			fmt.Fprint(w, "a body")
		})
		f.expectRemaining(993)
		f.serve(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 93)) })
		f.expectRemaining(900)
	})
}

func TestEveryWayToWriteABodyIsCounted(t *testing.T) {
	f := open(t, gcra.NewMemory(), strings.Replace(budget("after: bytes"), "account: context", "account: constant ada", 1))
	server := httptest.NewServer(f.middleware()(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "1")
		_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("23"))
		_, _ = w.Write([]byte("4567"))
	})))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	f.expectRemaining(993)
}

func TestAPanicFreesThePermitAndRefundsNothing(t *testing.T) {
	f := open(t, gcra.NewMemory(), budget("before: 10, after: status 401"))
	func() {
		defer func() { _ = recover() }()
		f.serve(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			panic("in the handler")
		})
		t.Error("the panic was swallowed")
	}()
	f.expectRemaining(990)
	if got := f.serve(nothing); got != 200 {
		t.Errorf("the next request got %d", got)
	}
}

func TestAPermitIsRenewedWhileTheHandlerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, gcra.NewMemorySize(9), budget("before: 10"))
		f.serve(func(http.ResponseWriter, *http.Request) {
			for range 20 {
				time.Sleep(7 * time.Second)
				if got := f.serve(nothing); got != 429 {
					t.Fatalf("a second request got %d", got)
				}
			}
		})
		if got := f.serve(nothing); got != 200 {
			t.Errorf("the next request got %d", got)
		}
		f.expectRemaining(980)
	})
}

func TestARequestDeniedAPermitIsChargedOnlyWhatAlwaysIs(t *testing.T) {
	f := open(t, gcra.NewMemory(), strings.Replace(budget("before: 10"), "cost: c}", "cost: c, charge: always}", 1))
	f.serve(func(http.ResponseWriter, *http.Request) { f.serve(nothing) })
	f.expectRemaining(980)
}

func TestALateRefundEnlargesNoLaterWindow(t *testing.T) {
	for _, algorithm := range []string{"gcra", "fixed", "sliding", "counters", "log", "calendar"} {
		text := strings.Replace(budget("before: 900"), "log, unit: day", algorithm+", period: 24s", 1)
		text = strings.Replace(text, "calendar, period: 24s", "calendar, unit: day", 1)
		for _, late := range []time.Duration{1, 12, 23, 25, 47, 60} {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(24*time.Hour - 24*time.Second) // so that a calendar's day ends with the others' period
				// The twin is charged the final amount from the start, and needs no refund.
				f, twin := open(t, gcra.NewMemorySize(9), text), open(t, gcra.NewMemorySize(9), text)
				d, _ := f.Allow(t.Context(), "d", ada)
				_, _ = twin.Allow(t.Context(), "d", ada.Spending("c", 100))
				time.Sleep(late * time.Second)
				room := ada.Spending("c", f.remaining())
				_, _ = f.Force(t.Context(), "d", room)
				_, _ = twin.Force(t.Context(), "d", room)
				if err := f.Settle(t.Context(), d, "c", 100); err != nil {
					t.Fatal(err)
				}
				for later := range 50 {
					// gcra rounds by under a unit. A prompt refund is given whole.
					if got, most := f.remaining(), twin.remaining(); got > most+1 || late == 1 && got < most {
						t.Fatalf("%s, %d s after a refund at %d s: %d remain, and should be %d", algorithm, later, late, got, most)
					}
					time.Sleep(time.Second)
				}
			})
		}
	}
}

func TestSettleADecision(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store gcra.Store) {
		f := open(t, store, budget("before: 100"))
		settle := func(d rules.Decision, amount, remaining int64) {
			t.Helper()
			if err := f.Settle(t.Context(), d, "c", amount); err != nil {
				t.Fatal(err)
			}
			f.expectRemaining(remaining)
		}
		first, _ := f.Allow(t.Context(), "d", ada)
		second, _ := f.Allow(t.Context(), "d", ada.Spending("c", 600))
		denied, _ := f.Allow(t.Context(), "d", ada.Spending("c", 600))
		settle(denied, 0, 300)
		settle(second, 200, 700)
		settle(second, 0, 700)
		if err := f.Reload(); err != nil {
			t.Fatal(err)
		}
		settle(first, 150, 650)

		_, unknown := f.Allow(t.Context(), "d", ada.Spending("other", 1))
		for _, err := range []error{unknown, f.Settle(t.Context(), first, "other", 1), f.Settle(t.Context(), first, "c", -1)} {
			if !errors.Is(err, gcra.ErrInvalid) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestWhatAnOutageAllowedIsNotRefundedToRedis(t *testing.T) {
	server := testredis.Start(t)
	store := redisstore.New(server.Client(t))
	f := open(t, outage.New(store, outage.Allow, time.Minute, nil), budget("before: 100"))
	server.Client(t).ConfigSet(t.Context(), "maxmemory", "1")
	d, _ := f.Allow(t.Context(), "d", ada)
	server.Client(t).ConfigSet(t.Context(), "maxmemory", "0")
	direct := open(t, store, budget("before: 500"))
	_, _ = direct.Allow(t.Context(), "d", ada)
	if err := f.Settle(t.Context(), d, "c", 0); err != nil || !d.Allowed {
		t.Fatal(d, err)
	}
	direct.expectRemaining(500)
}

// A stream has only a context.
type stream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s stream) Context() context.Context { return s.ctx }
func (stream) SetTrailer(metadata.MD)     {}

func TestGRPCCallsHaveCostsAndPermits(t *testing.T) {
	ctx := rules.WithValue(t.Context(), "account", "ada")
	call := func(f *fixture, result error) error {
		_, err := grpclimit.Unary(f.middleware())(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, result })
		return err
	}
	f := open(t, gcra.NewMemory(), budget("after: status 401"))
	for _, result := range []error{nil, status.Error(codes.NotFound, ""), status.Error(codes.Unauthenticated, "")} {
		if err := call(f, result); !errors.Is(err, result) {
			t.Errorf("got %v, want %v", err, result)
		}
	}
	f.expectRemaining(999)

	f = open(t, gcra.NewMemory(), budget("before: 10, after: bytes"))
	err := grpclimit.Stream(f.middleware())(nil, stream{ctx: ctx}, &grpc.StreamServerInfo{}, func(_ any, s grpc.ServerStream) error {
		rules.Spend(s.Context(), "c", 70)
		return call(f, nil)
	})
	if status.Code(err) != codes.ResourceExhausted || call(f, nil) != nil {
		t.Errorf("a call beside the stream got %v", err)
	}
	f.expectRemaining(920) // the last call's bytes are not seen, so its before stands
}
