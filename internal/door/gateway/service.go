package gateway

import (
	"errors"
	"fmt"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/door/httpreply"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Service has the settings of Envoy's rate limit service.
type Service struct {
	// Headers, if set, are added to each response.
	Headers *HeaderNames
	// DynamicMetadata returns the request, and the metadata of the rules that it passed.
	DynamicMetadata bool

	// The rest are for `cellproxy envoy`.

	// Shadow answers OK overall, whatever the statuses say.
	Shadow bool
	// AllQuotas says that every descriptor is a quota, even one with no limit.
	AllQuotas bool
	// Strict charges a denied request to the limits that denied it. Without that, a cost
	// which is reported after the response would be free whenever it did not fit.
	Strict bool
	// Only400 makes /json answer every error with 400.
	Only400 bool
	// MaxConnectionAge and its grace are gRPC's. 0 is for ever.
	MaxConnectionAge, MaxConnectionAgeGrace time.Duration
	// Observer may be nil.
	Observer Observer
}

// HeaderNames name the headers that describe the tightest limit.
type HeaderNames struct{ Limit, Remaining, Reset string }

// DefaultHeaderNames are those of Envoy's service.
var DefaultHeaderNames = HeaderNames{"RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"}

// An Observer is told of each call to the service.
type Observer interface {
	// Decided is given the call after the engine. shadowed says that Service.Shadow hid a denial.
	Decided(c *engine.Call, shadowed bool)
	ServedGRPC(took time.Duration)
}

// A BadRequest is the caller's fault, and has charged nothing.
type BadRequest string

func (e BadRequest) Error() string { return string(e) }

// errNoRulesYet leaves the choice to the gateway, which may be set to refuse what it cannot check.
var errNoRulesYet = errors.New("no rules have come from the xDS server yet")

// shouldRateLimit is the service, for gRPC and /json. readErr is why there is no request.
func (s *Server) shouldRateLimit(d door, request *rls.RateLimitRequest, readErr error) (response *rls.RateLimitResponse, err error) {
	since := time.Now()
	c := engine.Call{Options: engine.Options{Strict: s.Strict}, Err: readErr}
	var descriptors []rules.Descriptor
	var matches []rules.Match
	if c.Err == nil {
		descriptors, c.Err = descriptorsOf(request)
	}
	switch set := s.Rules.Set(); {
	case c.Err != nil:
	case set.Awaited():
		c.Err = errNoRulesYet
	default:
		matches = set.ApplyEach(&c, request.Domain, descriptors)
	}
	s.decide(d, &c, since)

	shadowed := false
	switch {
	case c.Err == nil:
		response, shadowed = s.respond(request, &c, matches)
	case s.deniesUndecided(&c):
		response = undecidedDenial(c.Err)
	default:
		err = c.Err
	}
	if s.Observer != nil {
		s.Observer.Decided(&c, shadowed)
	}
	return response, err
}

// deniesUndecided reports whether visitors may have caused a call's error. A gateway lets
// a request through on an error, so those are denials, unless no limit could have denied.
func (s *Service) deniesUndecided(c *engine.Call) bool {
	if s.Shadow {
		return false
	}
	return errors.Is(c.Err, errTooLarge) || httpreply.IsExcess(c.Err) && c.Binding() >= 0
}

func descriptorsOf(request *rls.RateLimitRequest) ([]rules.Descriptor, error) {
	switch n := len(request.Descriptors); {
	case request.Domain == "":
		return nil, BadRequest("the request has no domain: give the domain of a rule file")
	case n == 0:
		return nil, BadRequest("the request has no descriptors: give at least one")
	case n > rules.MaxDescriptors:
		return nil, errCrowded
	}
	descriptors := make([]rules.Descriptor, len(request.Descriptors))
	for i, given := range request.Descriptors {
		if len(given.GetEntries()) > maxEntries {
			return nil, errCrowded
		}
		d := &descriptors[i]
		d.Cost, d.Entries = costOf(request, given), make([]rules.Entry, len(given.GetEntries()))
		for j, entry := range given.GetEntries() {
			d.Entries[j] = rules.Entry{Name: entry.GetKey(), Value: entry.GetValue()}
		}
		if limit := given.GetLimit(); limit != nil {
			unit := rules.Unit{Name: ownLimitUnits[limit.Unit], Multiple: int64(max(1, limit.UnitMultiplier.GetValue()))}
			d.Limit = &rules.OwnLimit{Count: int64(limit.RequestsPerUnit), Unit: unit}
			if unit.Name == "" {
				return nil, BadRequest(fmt.Sprintf("the limit of descriptor %d has no known unit: use SECOND, MINUTE, HOUR, DAY, MONTH or YEAR", i))
			}
		}
	}
	return descriptors, nil
}

var ownLimitUnits = map[envoytype.RateLimitUnit]string{
	envoytype.RateLimitUnit_SECOND: "second", envoytype.RateLimitUnit_MINUTE: "minute", envoytype.RateLimitUnit_HOUR: "hour",
	envoytype.RateLimitUnit_DAY: "day", envoytype.RateLimitUnit_MONTH: "month", envoytype.RateLimitUnit_YEAR: "year",
}

// costOf is the descriptor's own hits, of which 0 only checks, or else the request's, of which 0 means 1.
func costOf(request *rls.RateLimitRequest, d *common.RateLimitDescriptor) int64 {
	cost := int64(max(1, request.HitsAddend))
	if own := d.GetHitsAddend(); own != nil {
		cost = int64(min(own.Value, algorithm.MaxInteger))
	}
	if d.GetIsNegativeHits() {
		return -cost
	}
	return cost
}
