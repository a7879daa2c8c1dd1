package replay

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A gateway answers requests by one set of rules. It first reads from each line the values that
// those need, and is given them again when the lines have been put in order.
type gateway struct {
	set    *rules.Set
	domain string
	// limits are the domain's rules, but for those that are unlimited. keys and costs are the names that any of its rules use.
	limits      []*rules.Rule
	keys, costs []string

	requests    *requestMaker
	costSources []*costSource
	ledger      *ledger
	// bans has those of ban_for, and banning is the set under them. Both are nil if no rule has that.
	bans    *override.Table
	banning *rules.Set

	// These are of the last request. call has the limits that it met, and ban its ban, if any.
	call, ban engine.Call
	exchange  exchange
}

func newGateway(set *rules.Set, domain string) *gateway {
	g := &gateway{set: set, domain: domain, requests: newRequestMaker(), ledger: newLedger()}
	for _, rule := range set.Rules() {
		if rule.Domain != domain {
			continue
		}
		g.keys = append(g.keys, rule.Keys()...)
		if !rule.Unlimited {
			g.limits = append(g.limits, rule)
		}
		if rule.Cost != nil {
			g.costs = append(g.costs, rule.Cost.Name)
		}
		if rule.BanFor > 0 && g.banning == nil {
			g.bans = &override.Table{Clock: func() int64 { return g.exchange.start / algorithm.Millisecond }}
			g.banning = set.With(g.bans)
		}
	}
	slices.Sort(g.keys)
	slices.Sort(g.costs)
	g.keys, g.costs = slices.Compact(g.keys), slices.Compact(g.costs)
	return g
}

// chooseSources settles where in a line each key and cost is looked for.
func (g *gateway) chooseSources(given givenColumns, trusted []netip.Prefix) error {
	parts := g.set.Sources(g.domain)
	for _, key := range g.keys {
		if parts[key].Kind == rules.Constant {
			continue
		}
		s := g.requests.sourceFor(parts[key], trusted)
		s.keys = append(s.keys, key)
		if given[key] == nil || key == timeName {
			continue
		}
		if s.given != nil && !slices.Equal(s.given, given[key]) {
			return fmt.Errorf("--column gives the keys %q different columns, but they have the same source: name one", s.keys)
		}
		s.given = given[key]
	}
	for _, name := range g.costs {
		s := newCostSource(g.set.Cost(g.domain, name), given[name])
		if s.Source.Kind != "" && s.Source.Kind != rules.Context {
			s.before = g.requests.sourceFor(s.Source, trusted)
		}
		g.costSources = append(g.costSources, s)
	}
	return nil
}

// read appends a line's values: one for each source, and if there are costs, one for each of those,
// the status and the duration.
func (g *gateway) read(e *accesslog.Entry, values []string) ([]string, error) {
	for _, s := range g.requests.sources {
		value, err := s.read(e)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	for _, s := range g.costSources {
		amount, err := s.read(e)
		if err != nil {
			return nil, err
		}
		values = append(values, amount)
	}
	if g.costSources != nil {
		values = append(values, e.Status().Value, strconv.FormatInt(int64(e.Took), 10))
	}
	return values, nil
}

// findsAnythingIn reports whether a line has a value for some key or cost.
func (g *gateway) findsAnythingIn(e *accesslog.Entry) bool {
	return slices.ContainsFunc(g.requests.sources, func(s *source) bool { return s.valueIn(s.cellIn(e).Value) != "" }) ||
		slices.ContainsFunc(g.costSources, func(s *costSource) bool { return e.Find(s.given...).Value != "" || e.Find(s.guesses...).Value != "" })
}

// decide answers a request. It takes the values that read appended, and returns those after them.
func (g *gateway) decide(now int64, values []string) (rest []string, err error) {
	g.exchange = exchange{start: now, end: now, outcomes: g.exchange.outcomes[:0]}
	sources := len(g.requests.sources)
	g.match(g.requests.make(values[:sources]))
	if rest = values[sources:]; g.costSources != nil {
		rest = g.applyCosts(rest)
	}
	if g.banned() {
		return rest, nil
	}
	err = g.ledger.decide(&g.call, &g.exchange)
	g.banning.BanDenied(&g.call)
	return rest, err
}

// match finds a request's limits even if it is banned, since it is a part of its keys' peaks.
func (g *gateway) match(request *rules.Request) {
	g.call.Reset()
	g.ban.Reset()
	cmp.Or(g.banning, g.set).ApplyRequest(&g.call, g.domain, request, 1)
	if g.call.Source != engine.Ban {
		return
	}
	g.call, g.ban = g.ban, g.call
	g.set.ApplyRequest(&g.call, g.domain, request, 1)
	if charge := g.starterOfBan(); charge != nil {
		charge.Verdict.Denied, g.ban.Charges[0].Key = true, charge.Key
	}
}

// starterOfBan returns a banned request's charge for the limit that started the ban, if it meets that.
func (g *gateway) starterOfBan() (starter *engine.Charge) {
	ban, _ := override.ParseField(g.ban.Key())
	for i := range g.call.Charges {
		charge := &g.call.Charges[i]
		if charge.Origin.Offender != ban.ID || charge.Shadow {
			continue
		}
		// Several limits may ban the same entries. The ban's note then says which did.
		if starter == nil || charge.Origin.Rule.(*rules.Rule).Label == g.noteOf(ban) {
			starter = charge
		}
	}
	return starter
}

func (g *gateway) noteOf(ban override.Name) string {
	var traits []override.Trait
	for entry := range strings.SplitSeq(ban.ID, ":") {
		traits = append(traits, override.Trait{Entry: entry})
	}
	record, _ := g.bans.Domain(ban.Domain).Ban(traits)
	return record.Note
}

func (g *gateway) banned() bool { return len(g.ban.Charges) > 0 }

func (g *gateway) allowed() bool { return !g.banned() && g.call.Allowed() }

func (g *gateway) applyCosts(values []string) (rest []string) {
	amounts, rest := values[:len(g.costSources)], values[len(g.costSources):]
	status := rest[0]
	took, _ := strconv.ParseInt(rest[1], 10, 64)
	g.exchange.end += took
	for i, s := range g.costSources {
		switch o := outcomeOf(amounts[i], status); {
		case !s.atOnce():
			g.exchange.outcomes = append(g.exchange.outcomes, outcome{s.Cost, o})
		case o.Reported:
			s.Spend(&g.call, o.Amount)
		}
	}
	return rest[2:]
}

// deniedKey is the key to blame for a request that was denied.
func (g *gateway) deniedKey() string {
	if g.banned() {
		return g.ban.Key()
	}
	return g.call.Charges[g.call.Binding()].Key
}

// whyNotReplayed returns "" if the lines that have been read have what a rule needs.
func (g *gateway) whyNotReplayed(rule *rules.Rule) string {
	if rule.Concurrent {
		return "it limits concurrent requests"
	}
	for _, key := range rule.Keys() {
		if g.requests.lacks(key) {
			return "no line has its key " + printable(key)
		}
	}
	return ""
}

// lacksColumn reports whether some key, or some cost's final amount, was in no line.
func (g *gateway) lacksColumn() bool {
	return slices.ContainsFunc(g.keys, g.requests.lacks) ||
		slices.ContainsFunc(g.costSources, func(s *costSource) bool { return s.found == nil && !s.atOnce() })
}

func (g *gateway) warnings() (warnings []string) {
	for _, s := range g.requests.sources {
		warnings = append(warnings, s.warnings()...)
	}
	for _, s := range g.costSources {
		warnings = append(warnings, s.warnings()...)
	}
	return warnings
}
