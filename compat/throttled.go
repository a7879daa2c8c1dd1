// Package compat lets code written for github.com/throttled/throttled/v2 run on
// a [gcra.Limiter].
package compat

import (
	"context"
	"math"
	"time"

	"github.com/throttled/throttled/v2"

	"github.com/cellproxy/cellproxy/gcra"
)

// Throttled returns limiter as a replacement for throttled's GCRARateLimiterCtx.
// Each call is one atomic step in the store, so no contention on a key makes it fail.
//
// throttled's MaxBurst is one less than the burst: RateQuota{PerMin(30), 15} is
// gcra.Per(30, time.Minute).WithBurst(16).
func Throttled(limiter *gcra.Limiter) throttled.RateLimiterCtx {
	return adapter{limiter, limiter.Bucket("").Limit.Interval()}
}

type adapter struct {
	limiter  *gcra.Limiter
	interval time.Duration
}

// irrelevant is throttled's mark for a field that does not apply.
const irrelevant = -1

func (a adapter) RateLimitCtx(ctx context.Context, key string, quantity int) (bool, throttled.RateLimitResult, error) {
	res, err := a.limiter.AllowN(ctx, key, int64(quantity))
	if err != nil {
		return false, throttled.RateLimitResult{
			Limit: irrelevant, Remaining: irrelevant, ResetAfter: irrelevant, RetryAfter: irrelevant,
		}, err
	}
	out := throttled.RateLimitResult{
		Limit:      int(min(res.Limit, math.MaxInt)),
		Remaining:  int(min(res.Remaining, math.MaxInt)),
		ResetAfter: res.ResetAfter,
		RetryAfter: irrelevant,
	}
	if quantity == 0 {
		// throttled never limits a peek, and tells it when one unit will fit.
		if res.Remaining == 0 && res.Limit > 0 {
			out.RetryAfter = max(0, res.ResetAfter-time.Duration(res.Limit-1)*a.interval)
		}
		return false, out, nil
	}
	if !res.Allowed && res.RetryAfter != gcra.Never {
		out.RetryAfter = res.RetryAfter
	}
	return !res.Allowed, out, nil
}
