package cell_test

import (
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

func limit(burst int64, interval time.Duration) algorithm.Limit {
	return cell.Limit{Burst: burst, Interval: int64(interval)}.General()
}

func TestABurstOfThreeAndThenOneASecond(t *testing.T) {
	algorithmtest.Run(t, limit(3, time.Second), map[string][]algorithmtest.Step{
		"tokens come back one at a time": {
			{Cost: 3, Reset: 3000, Stored: "3000000000"},
			{At: 400, Cost: 1, Denied: true, Wait: 600, Reset: 2600},
			{At: 1000, Cost: 1, Reset: 3000},
			{At: 9000, Remaining: 3},
		},
		"a cost over the burst can never pass": {
			{Cost: 4, Denied: true, Remaining: 3, Wait: algorithmtest.Never},
		},
		"a strict denial empties the bucket": {
			{Cost: 2, Remaining: 1, Reset: 2000},
			{Cost: 2, Strict: true, Denied: true, Wait: 2000, Reset: 3000},
		},
		"time or a refund pays an overdraft": {
			{Cost: 10, Force: true, Denied: true, Wait: algorithmtest.Never, Reset: 10_000},
			{At: 2000, Cost: 1, Denied: true, Wait: 6000, Reset: 8000},
			{At: 2000, Cost: -6, Remaining: 1, Reset: 2000},
			{At: 2000, Cost: -99, Remaining: 3},
		},
		"a debt is time, whatever the next rate": {
			{Cost: 3, Reset: 3000},
			{Under: limit(3, time.Millisecond), Cost: 1, Denied: true, Wait: 2998, Reset: 3000},
		},
	})
}

func TestChargesBeyondTheSharedTerms(t *testing.T) {
	l := cell.Limit{Burst: 3, Interval: 10}
	for name, c := range map[string]struct {
		charge     cell.Charge
		debt, next int64
		want       cell.Result
	}{
		"MaxWait queues a call":          {cell.Charge{Limit: l, Cost: 1, MaxWait: 10}, 30, 40, cell.Result{Allowed: true, Limit: 3, Delay: 10, ResetAfter: 40}},
		"a full queue denies":            {cell.Charge{Limit: l, Cost: 1, MaxWait: 10}, 35, 35, cell.Result{Limit: 3, RetryAfter: 5, ResetAfter: 35}},
		"Extra takes what fits":          {cell.Charge{Limit: l, Cost: 1, Extra: 9}, 5, 25, cell.Result{Allowed: true, Limit: 3, Extra: 1, ResetAfter: 25}},
		"a peek leaves the arrival time": {cell.Charge{Limit: l, Cost: 1, Peek: true}, 10, 10, cell.Result{Allowed: true, Limit: 3, Remaining: 1, ResetAfter: 20}},
		"ResetCost clears any debt":      {cell.Charge{Limit: l, Cost: cell.ResetCost}, 1 << 60, 0, cell.Result{Allowed: true, Limit: 3, Remaining: 3}},
	} {
		var got cell.Result
		if next := c.charge.Decide(c.debt, 0, &got); got != c.want || next != c.next {
			t.Errorf("%s: got %+v and arrival time %d, want %+v and %d", name, got, next, c.want, c.next)
		}
	}
}
