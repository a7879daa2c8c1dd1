package rules

import (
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
	// Override, if set, takes the place of the rules.
	Override *Override
}

// An Override is a limit that a request brings with it.
type Override struct {
	Count int64
	Unit  Unit
}

const longestOverride = 100 * 365 * day

// A Match is what one descriptor met.
type Match struct {
	Unlimited bool
	// Charges are positions in the call.
	Charges []int
}

// ApplyEach is Apply on a gateway's terms. It honours quota_mode and overrides, adds
// up the costs of descriptors that come to one key, and says what each met. It may
// give the descriptors other entries.
func (s *Set) ApplyEach(c *engine.Call, domain string, descriptors []Descriptor) []Match {
	root := s.root(domain)
	if s.HasSources(domain) {
		for i := range descriptors {
			descriptors[i].Entries = root.respell(descriptors[i].Entries)
		}
	}
	return s.applyEach(c, root, descriptors)
}

func (s *Set) applyEach(c *engine.Call, root *domainRoot, descriptors []Descriptor) []Match {
	matches := make([]Match, len(descriptors))
	if root == nil {
		c.Unmatched = UnknownDomain
		return matches
	}
	c.Unmatched = root.name
	found := make([]*Rule, 0, 16)
	for _, d := range descriptors {
		n := root.find(d.Entries)
		rule := n.firstRule()
		if d.Override != nil {
			rule = s.override(root, *d.Override, rule)
		}
		if rule != nil || n.isRule() {
			c.Unmatched = ""
		}
		found = append(found, rule)
	}

	replaced, positions := replacedBy(found), map[string]int{}
	for i, first := range found {
		d := &descriptors[i]
		for rule := first; rule != nil; rule = rule.next {
			matches[i].Unlimited = matches[i].Unlimited || rule.Unlimited
			if rule.Unlimited || replaced[rule.Name] {
				continue
			}
			key := rule.key(d.Entries)
			at, taken := positions[key]
			if taken {
				sum := c.Charges[at].SignedCost() + d.Cost
				c.Charges[at].SetSignedCost(min(max(sum, -algorithm.MaxInteger), algorithm.MaxInteger))
			} else {
				at, positions[key] = len(c.Charges), len(c.Charges)
				rule.add(c, key, d.Entries, i, d.Cost).Quota = rule.Quota
			}
			matches[i].Charges = append(matches[i].Charges, at)
		}
	}
	return matches
}

// override makes a rule for one request. usual is the rule that it stands in for, or nil.
func (s *Set) override(root *domainRoot, o Override, usual *Rule) *Rule {
	r := &Rule{Domain: root.name, Label: "(override)", Count: o.Count, Burst: o.Count, forced: s.options.ChargeAlways, Quota: s.options.AllQuotas}
	// A period that is too long is cut short, because a gateway would take an error for permission.
	length := units[o.Unit.Name]
	multiple := min(o.Unit.Multiple, int64(longestOverride/length))
	if o.Unit.Name == "month" && s.options.CalendarMonths {
		months, _ := calendar.ParsePeriod(strconv.FormatInt(multiple, 10) + "mo")
		r.Algorithm, r.Unit, r.limit = calendar.Algorithm.Name, calendarUnitOf(months), calendar.NewLimit(o.Count, months)
	} else {
		r.Algorithm, r.Period = fixed.Algorithm.Name, time.Duration(multiple)*length
		r.Unit = unitOf(r.Period)
		r.limit, _ = algorithm.NewLimit(fixed.Algorithm, o.Count, o.Count, r.Period.Milliseconds()) // fixed has no bounds
	}
	r.keyPrefix = s.options.KeyPrefix + keyPrefix(r.Algorithm, root.name)
	// A key holds one window, so only limits with the same windows can share it.
	if usual == nil || !usual.hasWindowsOf(r) {
		r.keySuffix = ":~" + r.Unit.inKey()
	}
	return r
}

func (r *Rule) hasWindowsOf(override *Rule) bool {
	return r.Algorithm == override.Algorithm && r.Unit == override.Unit && !r.zoned
}
