package rules

import (
	"slices"
	"strconv"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// MaxDescriptors is the most in one request from a gateway.
const MaxDescriptors = 256

// A Descriptor is one of a gateway's request.
type Descriptor struct {
	Entries []Entry
	// Cost is negative for a refund.
	Cost int64
	// Limit, if set, takes the place of the rules.
	Limit *OwnLimit
}

// An OwnLimit is a limit that a request brings with it. Envoy calls that an override.
type OwnLimit struct {
	Count int64
	Unit  Unit
}

const longestOwnPeriod = 100 * 365 * day

// A Match is what one descriptor met.
type Match struct {
	Unlimited bool
	// Charges are positions in the call.
	Charges []int
}

// ApplyEach is Apply on a gateway's terms. It honours quota_mode and own limits, adds
// up the costs of descriptors that come to one key, and says what each met.
func (s *Set) ApplyEach(c *engine.Call, domain string, descriptors []Descriptor) []Match {
	entries, ownLimits := make([][]Entry, 0, 16), make([]*OwnLimit, 0, 16)
	for _, given := range descriptors {
		entries, ownLimits = append(entries, given.Entries), append(ownLimits, given.Limit)
	}
	d := s.scope(domain)
	matches, positions := make([]Match, len(descriptors)), map[string]int{}
	if d.denyIfBanned(c, entries) {
		matches[c.Charges[0].Origin.Position].Charges = []int{0}
		return matches
	}
	entries = d.respell(entries)
	c.Unmatched = d.walk(entries, ownLimits, func(h hit) {
		match, cost := &matches[h.position], descriptors[h.position].Cost
		match.Unlimited = match.Unlimited || h.isUnlimited()
		if !h.counts() {
			return
		}
		at, taken := positions[h.key]
		if taken {
			sum := c.Charges[at].SignedCost() + h.rule.costFor(cost)
			c.Charges[at].SetSignedCost(min(max(sum, -algorithm.MaxInteger), algorithm.MaxInteger))
		} else {
			at, positions[h.key] = len(c.Charges), len(c.Charges)
			d.charge(c, &h, entries[h.position], cost).Quota = h.rule.Quota
		}
		match.Charges = append(match.Charges, at)
	})
	// Such a request passes whatever its limits say, so they ban nobody.
	if d.options.AllQuotas && slices.ContainsFunc(matches, Match.IsEmpty) {
		for i := range c.Charges {
			c.Charges[i].Origin.Offender = ""
		}
	}
	return matches
}

// IsEmpty reports whether the descriptor met no limit, not even an unlimited one.
func (m Match) IsEmpty() bool { return len(m.Charges) == 0 && !m.Unlimited }

// ownRule makes a rule of a request's own limit. usual is the rule that it stands in for, or nil.
func (root *domainRoot) ownRule(o OwnLimit, usual *Rule) *Rule {
	r := &Rule{Domain: root.name, Label: "(override)", Count: o.Count, Burst: o.Count, forced: root.options.ChargeAlways, Quota: root.options.AllQuotas}
	// A period that is too long is cut short, because a gateway would take an error for permission.
	length := units[o.Unit.Name]
	multiple := min(o.Unit.Multiple, int64(longestOwnPeriod/length))
	if o.Unit.Name == "month" && root.options.CalendarMonths {
		months, _ := calendar.ParsePeriod(strconv.FormatInt(multiple, 10) + "mo")
		r.Algorithm, r.Unit, r.limit = calendar.Algorithm.Name, calendarUnitOf(months), calendar.NewLimit(o.Count, months)
	} else {
		r.Algorithm, r.Period = fixed.Algorithm.Name, time.Duration(multiple)*length
		r.Unit = unitOf(r.Period)
		r.limit, _ = algorithm.NewLimit(fixed.Algorithm, o.Count, o.Count, r.Period.Milliseconds()) // fixed has no bounds
	}
	r.keyPrefix = root.keyPrefix(r.Algorithm)
	// A key holds one window, so only limits with the same windows can share it.
	sameWindows := usual != nil && usual.Algorithm == r.Algorithm && usual.Unit == r.Unit && !usual.zoned
	if !sameWindows {
		r.keySuffix = ":~" + r.Unit.inKey()
	}
	return r
}
