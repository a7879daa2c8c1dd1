package permit_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/permit"
)

func TestAPermitEndsUnlessItIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := permit.New(gcra.NewMemory(), 1, time.Minute)
		for i, step := range []struct {
			after time.Duration
			id    string
			wait  time.Duration
		}{{0, "a", 0}, {40 * time.Second, "a", 0}, {40 * time.Second, "b", 20 * time.Second}, {20 * time.Second, "b", 0}} {
			time.Sleep(step.after)
			want := gcra.Result{Allowed: step.wait == 0, Limit: 1, RetryAfter: step.wait}
			if res, err := l.Acquire(t.Context(), "k", step.id); err != nil || res != want {
				t.Fatalf("step %d: %+v, %v; want %+v", i, res, err, want)
			}
		}
	})
}

func TestMistakesAreInvalid(t *testing.T) {
	store := gcra.NewMemory()
	for name, c := range map[string]struct {
		limiter *permit.Limiter
		id      string
	}{
		"a negative number": {permit.New(store, -1, time.Minute), "a"},
		"no ttl":            {permit.New(store, 1, 0), "a"},
		"no id":             {permit.New(store, 1, time.Minute), ""},
		"a long id":         {permit.New(store, 1, time.Minute), strings.Repeat("a", 1025)},
		"a foreign store":   {permit.New(struct{ gcra.Store }{store}, 1, time.Minute), "a"},
	} {
		_, acquireErr := c.limiter.Acquire(t.Context(), "k", c.id)
		_, releaseErr := c.limiter.Release(t.Context(), "k", c.id)
		if !errors.Is(acquireErr, gcra.ErrInvalid) || !errors.Is(releaseErr, gcra.ErrInvalid) {
			t.Errorf("%s: %v, and %v", name, acquireErr, releaseErr)
		}
	}
}
