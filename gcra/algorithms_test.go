package gcra_test

import (
	"context"
	"errors"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
)

// counting is a wrapper from another module, and opened is one with an Unwrap.
type counting struct {
	gcra.Store
	calls int
}

func (c *counting) Take(ctx context.Context, req gcra.Request) (gcra.Result, error) {
	c.calls++
	return c.Store.Take(ctx, req)
}

type opened struct{ gcra.Store }

func (o opened) Unwrap() gcra.Store { return o.Store }

func TestMemoryServesEveryLimit(t *testing.T) {
	for name, store := range map[string]gcra.Store{
		"alone":     gcra.NewMemory(),
		"unwrapped": opened{opened{gcra.NewMemory()}},
		"outage":    outage.New(opened{gcra.NewMemory()}, outage.Allow, time.Minute, nil),
		"observed":  gcra.Observe(gcra.NewMemory(), func(context.Context, gcra.Event) {}),
		"lease":     lease.New(gcra.NewMemory(), time.Nanosecond),
	} {
		t.Run(name, func(t *testing.T) { storetest.RunEngine(t, store) })
	}
}

func TestAForeignStoreIsGivenOnlyPlainGCRA(t *testing.T) {
	foreign, ctx := &counting{Store: gcra.NewMemory()}, t.Context()
	for _, store := range []gcra.Store{foreign, outage.New(foreign, outage.Allow, time.Minute, nil), lease.New(foreign, time.Second)} {
		smooth, window := gcra.New(store, storetest.Hourly(5)), gcra.New(store, gcra.Fixed(5, time.Hour))
		for name, err := range map[string]error{
			"Allow":     errorOf(window.Allow(ctx, "k")),
			"Wait":      window.Wait(ctx, "k"),
			"Reset":     window.Reset(ctx, "k"),
			"AllowAll":  errorOf(gcra.AllowAll(ctx, store, 1, smooth.Bucket("a"), window.Bucket("b"))),
			"Force":     errorOf(smooth.Force(ctx, "k", 1)),
			"ChargeAll": errorOf(gcra.ChargeAll(ctx, store, gcra.Charge{Bucket: smooth.Bucket("k"), Cost: 1})),
		} {
			if !errors.Is(err, gcra.ErrInvalid) || !strings.Contains(err.Error(), "*gcra_test.counting") || strings.Contains(err.Error(), "Unwrap") {
				t.Errorf("%s on %T: %v", name, store, err)
			}
		}
	}
	if foreign.calls != 0 {
		t.Errorf("the store was given %d calls that it could miscount", foreign.calls)
	}
}

func errorOf(_ gcra.Result, err error) error { return err }

func TestBadLimitsSayWhy(t *testing.T) {
	for limit, want := range map[gcra.Limit]string{
		gcra.Fixed(-1, time.Hour):                          "the count must be from 0",
		gcra.Fixed(1<<53, time.Hour):                       "the count must be from 0",
		gcra.Sliding(1, 0):                                 "the period must be positive",
		gcra.Sliding(1, math.MaxInt64):                     "at most 200 years",
		gcra.Counters(1, 1500*time.Microsecond):            "whole milliseconds",
		gcra.Log(100_001, time.Hour):                       "at most 100000",
		gcra.Log(5, time.Hour).WithBurst(9):                "WithBurst works only",
		gcra.Calendar(1, "1h", nil):                        "d, w, mo or y",
		gcra.Calendar(1, "1mo", nil).Since(2027, 2, 30):    "a day that exists",
		gcra.Fixed(1, time.Hour).Since(2027, 2, 1):         "Since works only",
		gcra.Per(1, time.Hour).Since(2027, 2, 1):           "Since works only",
		gcra.Calendar(1, "monthly", nil).Since(2027, 2, 1): "1 per monthly in UTC",
	} {
		for _, err := range []error{limit.Validate(), errorOf(gcra.New(gcra.NewMemory(), limit).Allow(t.Context(), "k"))} {
			if !errors.Is(err, gcra.ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v, want %q", limit, err, want)
			}
		}
	}
}

func TestBadCallsChargeNothing(t *testing.T) {
	store, ctx, limit := gcra.NewMemory(), t.Context(), gcra.Log(5, time.Hour)
	l := gcra.New(store, limit)
	one := gcra.Charge{Bucket: l.Bucket("k"), Cost: 1}
	_, _, decideErr := gcra.Decide(limit, 1, 0, 0)
	for name, err := range map[string]error{
		"no charge":            errorOf(gcra.ChargeAll(ctx, store)),
		"17 charges":           errorOf(gcra.ChargeAll(ctx, store, make([]gcra.Charge, 17)...)),
		"a key twice":          errorOf(gcra.ChargeAll(ctx, store, one, one)),
		"no limit":             errorOf(gcra.ChargeAll(ctx, store, one, gcra.Charge{})),
		"a cost past 2^53":     errorOf(l.Force(ctx, "k", 1<<53)),
		"a negative refund":    l.Refund(ctx, "k", -1, time.Now()),
		"a refund of no time":  l.Refund(ctx, "k", 1, time.Time{}),
		"a window for Take":    errorOf(store.Take(ctx, gcra.Request{Key: "k", Limit: limit, Cost: 1})),
		"a window in Take.And": errorOf(store.Take(ctx, gcra.Request{Key: "a", Limit: storetest.Hourly(1), Cost: 1, And: []gcra.Bucket{one.Bucket}})),
		"a window for Decide":  decideErr,
	} {
		if !errors.Is(err, gcra.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if res, err := l.AllowN(ctx, "k", 0); err != nil || res.Remaining != 5 {
		t.Errorf("afterwards: %+v, %v", res, err)
	}
}

// In these tests the clock starts at midnight in UTC, on Saturday 1 January 2000.

func TestWaitSleepsUntilAWindowHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := gcra.New(gcra.NewMemory(), gcra.Fixed(2, time.Minute)), time.Now()
		for i, want := range []time.Duration{0, 0, time.Minute, time.Minute, 2 * time.Minute, 2 * time.Minute} {
			if err := l.Wait(t.Context(), "k"); err != nil || time.Since(start) != want {
				t.Fatalf("call %d went ahead after %v, with %v; want %v", i, time.Since(start), err, want)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 59*time.Second)
		defer cancel()
		if err := l.Wait(ctx, "k"); !errors.Is(err, gcra.ErrDeadline) || time.Since(start) != 2*time.Minute {
			t.Errorf("%v, after %v", err, time.Since(start))
		}
	})
}

func TestASlidingWindowOutlivesItsFirstCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := gcra.New(gcra.NewMemory(), gcra.Sliding(100, time.Minute))
		for i, want := range []int64{90, 80, 80, 80} {
			if res, err := l.AllowN(t.Context(), "k", 10); err != nil || res.Remaining != want {
				t.Fatalf("minute %d: %+v, %v; want %d remaining", i, res, err, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestALateRefundDoesNotEnlargeTheNextWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx, first := gcra.New(gcra.NewMemory(), gcra.Fixed(10, time.Minute)), t.Context(), time.Now()
		time.Sleep(time.Minute)
		if _, err := l.AllowN(ctx, "k", 8); err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			chargedAt time.Time
			want      int64
		}{{first, 2}, {time.Now(), 5}, {time.Now().Add(time.Hour), 8}} {
			err := l.Refund(ctx, "k", 3, c.chargedAt)
			if res, _ := l.AllowN(ctx, "k", 0); err != nil || res.Remaining != c.want {
				t.Errorf("a refund for %v: %+v, %v; want %d remaining", c.chargedAt, res, err, c.want)
			}
		}
	})
}

func TestCalendarPeriodsEndAtTheirZonesMidnight(t *testing.T) {
	const day = 24 * time.Hour
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		monthly := gcra.Calendar(1, "1mo", nil)
		for limit, want := range map[gcra.Limit][2]time.Duration{
			monthly:                             {31 * day, 31 * day},
			monthly.Since(1999, time.March, 17): {16 * day, 31 * day},
			gcra.Calendar(1, "1w", nil):         {2 * day, 7 * day},
			gcra.Calendar(1, "1d", tokyo):       {15 * time.Hour, day},
		} {
			res, err := gcra.New(gcra.NewMemory(), limit).Allow(t.Context(), "k")
			if got := [2]time.Duration{res.ResetAfter, limit.Period()}; err != nil || got != want {
				t.Errorf("%v: the time left and the period are %v, with %v; want %v", limit, got, err, want)
			}
		}
	})
}

func TestAKnownWindowAllocatesNothing(t *testing.T) {
	for _, name := range []string{"fixed", "sliding", "calendar"} {
		l, ctx := gcra.New(gcra.NewMemory(), storetest.Algorithms[name](50)), t.Context()
		allocs := testing.AllocsPerRun(100, func() {
			if _, err := l.Allow(ctx, "k"); err != nil {
				t.Fatal(err)
			}
		})
		if allocs != 0 {
			t.Errorf("%s: %v allocations a call", name, allocs)
		}
	}
}

func TestPackagesCompileOnlyWhatTheyNeed(t *testing.T) {
	const yaml, grpc, prometheus = "go.yaml.in/yaml/v3", "google.golang.org/grpc", "github.com/prometheus/client_golang"
	for dir, unwanted := range map[string][]string{
		"./redisstore": {yaml, grpc, prometheus},
		"./rules":      {grpc, prometheus, "github.com/redis/go-redis/v9"},
		"./grpclimit":  {yaml, prometheus, "github.com/redis/go-redis/v9"},
	} {
		for _, module := range modulesOf(t, dir) {
			if slices.Contains(unwanted, module) {
				t.Errorf("importing %s compiles %s", dir, module)
			}
		}
	}
	for _, dir := range []string{".", "./httplimit", "./lease", "./outage", "./permit"} {
		if modules := modulesOf(t, dir); !slices.Equal(modules, []string{"github.com/cellproxy/cellproxy"}) {
			t.Errorf("importing %s compiles %s", dir, modules)
		}
	}
}

// modulesOf returns the modules that importing a package compiles.
func modulesOf(t *testing.T, dir string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{if not .Standard}}{{.Module.Path}}{{end}}`, dir).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %s: %q, %v", dir, out, err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}
