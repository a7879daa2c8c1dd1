package lease_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/lease"
)

func TestBudgetCallsDropLocalAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx := gcra.New(lease.New(gcra.NewMemory(), time.Hour), gcra.Per(1000, 1000*time.Hour)), t.Context()
		expect := func(want bool, when string) {
			t.Helper()
			if res, err := l.Allow(ctx, "k"); err != nil || res.Allowed != want {
				t.Fatalf("%s: %+v, %v", when, res, err)
			}
		}
		for range 50 {
			expect(true, "while the key gets hot")
		}
		if _, err := l.Force(ctx, "k", 1000); err != nil {
			t.Fatal(err)
		}
		expect(false, "after an overdraft, with tokens in hand")
		if err := l.Refund(ctx, "k", 500, time.Now()); err != nil {
			t.Fatal(err)
		}
		expect(true, "after a refund, with a denial in hand")
	})
}
