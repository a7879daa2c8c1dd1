package outage_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

const day = 24 * time.Hour

func TestDenyTellsEveryCallerToRetryInASecond(t *testing.T) {
	server, ctx := testredis.Start(t), t.Context()
	client := redis.NewClient(&redis.Options{Addr: server.Addr, DialerRetries: 1, MaxRetries: -1})
	defer client.Close()
	server.Kill(t)
	store := outage.New(redisstore.New(client), outage.Deny, time.Minute, nil)
	for _, limit := range []gcra.Limit{gcra.Per(1, day), gcra.Sliding(1, day)} {
		l := gcra.New(store, limit)
		soon := func(name string) func(gcra.Result, error) {
			return func(res gcra.Result, err error) {
				if err != nil || res.Allowed || res.RetryAfter != time.Second || res.ResetAfter != time.Second {
					t.Errorf("%v, %s: %+v, %v", limit, name, res, err)
				}
			}
		}
		soon("Allow")(l.Allow(ctx, "k"))
		soon("Force")(l.Force(ctx, "k", 1))
		soon("AllowAll")(gcra.AllowAll(ctx, store, 1, l.Bucket("a"), l.Bucket("b")))
		soon("ChargeAll")(gcra.ChargeAll(ctx, store, gcra.Charge{Bucket: l.Bucket("k"), Cost: 1}))

		w := httptest.NewRecorder()
		httplimit.Middleware(l)(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		reset, _ := strconv.ParseInt(w.Header().Get("X-RateLimit-Reset"), 10, 64)
		if w.Header().Get("Retry-After") != "1" || reset == 0 || reset > time.Now().Unix()+2 {
			t.Errorf("%v, the middleware: %v", limit, w.Header())
		}
	}
}

func TestALeaseDoesNotProlongDenysWait(t *testing.T) {
	l := gcra.New(lease.New(outage.New(failing(io.EOF), outage.Deny, time.Hour, nil), time.Second), gcra.Per(1, day))
	for range 2 {
		if res, err := l.Allow(t.Context(), "k"); err != nil || res.Allowed || res.RetryAfter > time.Second {
			t.Errorf("%+v, %v", res, err)
		}
	}
}

func TestWaitUnderDenyTriesUntilItsDeadline(t *testing.T) {
	withFreezer(t, func(t *testing.T, f *freezer) {
		f.keys.Store("k", true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		l, start := gcra.New(outage.New(f, outage.Deny, timeout, nil), gcra.Per(1, day)), time.Now()
		if err := l.Wait(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) < 59*time.Second {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestAProbeKeepsTheCallsRateAndBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, asked := gcra.Per(30, time.Minute).WithBurst(5), make(chan gcra.Request, 2)
		l := gcra.New(outage.New(storeFunc(func(_ context.Context, req gcra.Request) (gcra.Result, error) {
			if asked <- req; req.Cost > 0 {
				return gcra.Result{}, io.EOF
			}
			return gcra.Result{Allowed: true}, nil
		}), outage.Deny, timeout, nil), limit)
		time.Sleep(timeout)
		expect(t, l, "k", 0, 0)
		<-asked
		if probe := <-asked; probe.Key != "k" || probe.Limit.Interval() != limit.Interval() || probe.Limit.Burst() != 5 {
			t.Errorf("the probe was %+v", probe)
		}
		runtime.KeepAlive(l)
	})
}
