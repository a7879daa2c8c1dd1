package command

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.THROTTLE. command.lua in package script is its twin.

// ThrottleErrorPrefix starts redis-cell's errors, and clients look for it.
const ThrottleErrorPrefix = "Cell error: Store error: "

const (
	errThrottleUsage argumentError = ThrottleErrorPrefix + "Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]"
	errZeroRate      argumentError = ThrottleErrorPrefix + "Zero rates are not supported"
	errNegative      argumentError = ThrottleErrorPrefix + "count and period must be positive"
	errMaxBurst      argumentError = ThrottleErrorPrefix + "max_burst must be -1 or more"
	errLarge         argumentError = ThrottleErrorPrefix + "max_burst and count must be below 2^53"
	errPeriod        argumentError = ThrottleErrorPrefix + "period must be at most 200 years"
	errTolerance     argumentError = ThrottleErrorPrefix + "(max_burst + 1) * period / count must be at most 200 years"
)

func parseThrottle(args []string, _ *rules.Set, c *engine.Call) error {
	if len(args) != 4 && len(args) != 5 {
		return errThrottleUsage
	}
	numbers := [4]int64{3: 1}
	for i, text := range args[1:] {
		n, ok := parseInteger(text)
		if !ok {
			return argumentError(ThrottleErrorPrefix + "Couldn't parse as integer: " + echo(text))
		}
		numbers[i] = n
	}
	maxBurst, count, period, quantity := numbers[0], numbers[1], numbers[2], numbers[3]
	switch {
	case count == 0 || period == 0:
		return errZeroRate
	case count < 0 || period < 0:
		return errNegative
	case maxBurst < -1:
		return errMaxBurst
	case maxBurst >= cell.MaxCount || count >= cell.MaxCount:
		return errLarge
	case period > int64(cell.MaxSpan/time.Second):
		return errPeriod
	}
	limit := cell.Limit{Interval: period * int64(time.Second) / count, Burst: maxBurst + 1}
	switch {
	case limit.Interval == 0:
		return errZeroRate
	case !cell.Fits(limit.Interval, limit.Burst):
		return errTolerance
	}
	c.Add(args[0], limit.General(), quantity)
	return nil
}

// replyThrottle gives limited, limit, remaining, retry_after and reset_after.
func replyThrottle(dst []byte, c *engine.Call) []byte {
	charge := &c.Charges[0]
	v := &charge.Verdict
	retryAfter := int64(-1)
	if v.Denied && v.Wait != algorithm.Never {
		retryAfter = seconds(v.Wait)
	}
	return appendIntegers(dst, oneIf(v.Denied), charge.Limit.Capacity, v.Remaining, retryAfter, seconds(v.Reset))
}

// seconds rounds up, but only for a whole millisecond or more.
func seconds(s algorithm.Span) int64 { return (s.Millis + 999) / 1000 }
