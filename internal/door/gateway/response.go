package gateway

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

type descriptorStatus = rls.RateLimitResponse_DescriptorStatus

const (
	ok        = rls.RateLimitResponse_OK
	overLimit = rls.RateLimitResponse_OVER_LIMIT

	retryAfter = "Retry-After"
)

// respond describes a call that was decided. shadowed says that it hides a denial.
func (s *Service) respond(request *rls.RateLimitRequest, c *engine.Call, matches []rules.Match) (response *rls.RateLimitResponse, shadowed bool) {
	response = &rls.RateLimitResponse{OverallCode: ok, Statuses: make([]*descriptorStatus, len(matches))}
	allowed := c.Allowed()
	var tightest *descriptorStatus
	for i, m := range matches {
		if len(m.Charges) == 0 {
			response.Statuses[i] = statusWithoutLimit(m)
			continue
		}
		charge := reported(c, m)
		status := statusOf(charge, allowed)
		if isTighter(status, charge, tightest) {
			tightest = status
		}
		response.Statuses[i] = status
	}
	if s.Headers != nil && tightest != nil {
		response.ResponseHeadersToAdd = s.Headers.describe(tightest)
	}
	if s.DynamicMetadata {
		response.DynamicMetadata = metadataOf(request, c, matches, response.Statuses)
	}

	passesAsQuota := s.AllQuotas && c.Source != engine.Ban && slices.ContainsFunc(matches, rules.Match.IsEmpty)
	if allowed || passesAsQuota {
		return response, false
	}
	if s.Shadow {
		return response, true
	}
	response.OverallCode = overLimit
	if wait := c.Wait(); wait != algorithm.Never {
		response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, header(retryAfter, max(1, seconds(wait.RoundUp()))))
	}
	return response, false
}

// undecidedDenial has no statuses, as no limit is known to be over.
func undecidedDenial(cause error) *rls.RateLimitResponse {
	response := &rls.RateLimitResponse{OverallCode: overLimit}
	if !errors.Is(cause, errTooLarge) {
		response.ResponseHeadersToAdd = []*core.HeaderValue{header(retryAfter, 1)}
	}
	return response
}

func statusWithoutLimit(m rules.Match) *descriptorStatus {
	if m.Unlimited {
		return &descriptorStatus{Code: ok, LimitRemaining: math.MaxUint32}
	}
	return &descriptorStatus{Code: ok}
}

// reported chooses among a descriptor's limits: the tightest, and a shadow only if all are.
func reported(c *engine.Call, m rules.Match) *engine.Charge {
	chosen := &c.Charges[m.Charges[0]]
	for _, i := range m.Charges[1:] {
		switch charge := &c.Charges[i]; {
		case charge.Shadow != chosen.Shadow:
			if chosen.Shadow {
				chosen = charge
			}
		case charge.Verdict.Binds(&chosen.Verdict):
			chosen = charge
		}
	}
	return chosen
}

func statusOf(charge *engine.Charge, allowed bool) *descriptorStatus {
	status := &descriptorStatus{
		Code: ok, CurrentLimit: limitOf(charge), DurationUntilReset: &durationpb.Duration{Seconds: seconds(untilReset(charge))},
	}
	switch {
	case charge.Verdict.Denied && !charge.Shadow:
		status.Code = overLimit
	case charge.Verdict.Denied:
	case allowed || charge.Force:
		status.LimitRemaining = clamp(charge.Verdict.Remaining)
	default: // another limit denied the request, so this one was not charged
		status.LimitRemaining = clamp(max(0, charge.Verdict.Remaining+charge.SignedCost()))
	}
	return status
}

func ruleOf(charge *engine.Charge) *rules.Rule { return charge.Origin.Rule.(*rules.Rule) }

var units = map[string]rls.RateLimitResponse_RateLimit_Unit{
	"second": rls.RateLimitResponse_RateLimit_SECOND, "minute": rls.RateLimitResponse_RateLimit_MINUTE, "hour": rls.RateLimitResponse_RateLimit_HOUR,
	"day": rls.RateLimitResponse_RateLimit_DAY, "week": rls.RateLimitResponse_RateLimit_WEEK,
	"month": rls.RateLimitResponse_RateLimit_MONTH, "year": rls.RateLimitResponse_RateLimit_YEAR,
}

func limitOf(charge *engine.Charge) *rls.RateLimitResponse_RateLimit {
	rule := ruleOf(charge)
	limit := &rls.RateLimitResponse_RateLimit{Name: rule.Name, RequestsPerUnit: clamp(charge.Origin.Count), Unit: units[rule.Unit.Name]}
	if rule.Unit.Multiple > 1 {
		limit.UnitMultiplier = wrapperspb.UInt32(clamp(rule.Unit.Multiple))
	}
	return limit
}

// untilReset is in milliseconds. A window that is unused has nothing to reset, but Envoy is told of its end.
func untilReset(charge *engine.Charge) int64 {
	reset, l := charge.Verdict.Reset.RoundUp(), &charge.Limit
	if reset > 0 {
		return reset
	}
	switch now := time.Now().UnixMilli(); {
	case l.Schedule != nil:
		_, end := l.Schedule.PeriodAt(now)
		return end - now
	case ruleOf(charge).Algorithm == "fixed":
		return l.Period - now%l.Period
	}
	return 0
}

// isTighter follows Envoy's service: the last limit that denies on its own, or else the first with the least left.
func isTighter(status *descriptorStatus, charge *engine.Charge, than *descriptorStatus) bool {
	deniesAlone := status.Code == overLimit && !charge.Quota
	return than == nil || deniesAlone || status.LimitRemaining < than.LimitRemaining
}

func (names *HeaderNames) describe(status *descriptorStatus) []*core.HeaderValue {
	return []*core.HeaderValue{
		header(names.Limit, int64(status.CurrentLimit.RequestsPerUnit)),
		header(names.Remaining, int64(status.LimitRemaining)),
		header(names.Reset, status.DurationUntilReset.Seconds),
	}
}

func header(name string, value int64) *core.HeaderValue {
	return &core.HeaderValue{Key: name, Value: strconv.FormatInt(value, 10)}
}

// seconds rounds up, as Envoy reads only whole ones.
func seconds(milliseconds int64) int64 { return (milliseconds + 999) / 1000 }

func clamp(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }
