package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// This file finds the ban on a request, and starts the bans of ban_for.

// banLabel stands for the rule, where a ban has denied a request.
const banLabel = "(ban)"

// A banSearch gathers what bans can know a request by.
type banSearch struct {
	stored *override.Domain
	root   *domainRoot // nil for a domain that the rules lack, whose bans hold all the same
	traits []override.Trait
}

// banSearch reports false if the domain has no bans.
func (s *Set) banSearch(root *domainRoot, domain string) (search banSearch, hasBans bool) {
	switch {
	case root != nil:
		search = banSearch{stored: root.stored(), root: root}
	case s != nil:
		search.stored = s.table.Domain(escape(domain))
	}
	return search, search.stored.HasBans()
}

// add takes one of the request's entries, as it was given.
func (b *banSearch) add(e Entry, how requestReading) {
	named, networkLengths := b.stored.Bans(e.Name)
	if !named {
		return
	}
	value, own := canonical(b.root.spell(e, how))
	b.traits = append(b.traits, override.Trait{Entry: entryInKey(e.Name, value)})
	if withPort, err := netip.ParseAddrPort(value); err == nil {
		value, own = canonical(withPort.Addr().String())
		b.traits = append(b.traits, override.Trait{Entry: entryInKey(e.Name, value), Network: true})
	}
	for _, length := range networkLengths {
		if length < own.Bits() { // which is -1 if the value is no address
			wider := netip.PrefixFrom(own.Addr(), length).Masked()
			b.traits = append(b.traits, override.Trait{Entry: entryInKey(e.Name, wider.String()), Network: true})
		}
	}
}

// onDescriptor returns the ban on one descriptor, as it was given.
func (b *banSearch) onDescriptor(entries []Entry) (ban override.Record, banned bool) {
	b.traits = b.traits[:0]
	for _, e := range entries {
		b.add(e, usualReading)
	}
	return b.stored.Ban(b.traits)
}

// spell gives an entry's value the one spelling that its key's source has, wherever in the rules that key is.
func (root *domainRoot) spell(e Entry, how requestReading) string {
	if root != nil {
		if value := root.sources[e.Name].spell(e.Value, how); value != "" {
			return value
		}
	}
	return e.Value
}

// canonical gives all spellings of an address, or of a network, one form. It returns any other value as it is.
func canonical(value string) (string, netip.Prefix) {
	if !strings.ContainsAny(value, ".:") {
		return value, netip.Prefix{}
	}
	if address, ok := parseAddress(value); ok {
		return address.String(), netip.PrefixFrom(address, address.BitLen())
	}
	network, err := netip.ParsePrefix(value)
	if err != nil {
		return value, netip.Prefix{}
	}
	const mappedBits = 96 // before an IPv4 address in IPv6
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	if network.IsSingleIP() {
		return network.Addr().String(), network
	}
	return network.String(), network
}

// banID names the ban on entries whose values have been spelled.
func banID(entries []Entry) string {
	texts := make([]string, len(entries))
	for i, e := range entries {
		value, _ := canonical(e.Value)
		texts[i] = entryInKey(e.Name, value)
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ":")
}

// offender names the ban that ban_for would put on a descriptor that was walked.
func (root *domainRoot) offender(walked []Entry) string {
	entries := make([]Entry, len(walked)) // slices.Clone would move the caller's to the heap
	copy(entries, walked)
	for i, e := range entries {
		if root.sources[e.Name].Kind == Path && e.Value != "/" {
			entries[i].Value = strings.TrimSuffix(e.Value, "/") // which pickPath may have added
		}
	}
	return banID(entries)
}

// denyIfBanned makes c the denial of a request, if any of its descriptors is banned. They are as they were given.
func (s *Set) denyIfBanned(c *engine.Call, root *domainRoot, domain string, descriptors [][]Entry) (banned bool) {
	search, hasBans := s.banSearch(root, domain)
	if !hasBans || c.FollowsUp {
		return false
	}
	var longest override.Record
	var at int
	for position, entries := range descriptors {
		if ban, found := search.onDescriptor(entries); found && ban.Until > longest.Until {
			longest, at, banned = ban, position, true
		}
	}
	if banned {
		s.deny(c, root, &longest, at)
	}
	return banned
}

// denyRequestIfBanned is denyIfBanned for an HTTP request, under every reading of it.
func (s *Set) denyRequestIfBanned(c *engine.Call, root *domainRoot, r *Request) (banned bool) {
	search, hasBans := s.banSearch(root, root.name)
	if !hasBans {
		return false
	}
	reader := newRequestReader(r)
	for more := true; more; more = reader.nextReading() {
		for _, key := range root.keys {
			if named, _ := search.stored.Bans(key); !named {
				continue
			}
			if value := reader.find(root.sources[key].Part, key); value != "" {
				search.add(Entry{key, value}, reader.reading)
			}
		}
	}
	ban, banned := search.stored.Ban(search.traits)
	if banned {
		s.deny(c, root, &ban, 0)
	}
	return banned
}

// deny gives a call one charge, and its verdict. If a store were asked all the same, it would deny too.
func (s *Set) deny(c *engine.Call, root *domainRoot, ban *override.Record, position int) {
	left := timeLeft(ban, s.table.Now())
	charge := c.Add(ban.Field(), algorithm.Limit{Algorithm: algorithm.Closed, Period: left.Millis}, 1)
	charge.Origin = engine.Origin{Rule: root.banRule(), Position: position}
	charge.Verdict = algorithm.Verdict{Denied: true, Wait: left, Reset: left}
	c.Source, c.Unmatched = engine.Ban, ""
}

func timeLeft(ban *override.Record, now int64) algorithm.Span {
	return algorithm.Millis(min(max(1, ban.Until-now), algorithm.MaxSpan))
}

var unknownDomainsBan = &Rule{Domain: UnknownDomain, Label: banLabel}

// banRule is the Origin of a ban's charge.
func (root *domainRoot) banRule() *Rule {
	if root == nil {
		return unknownDomainsBan
	}
	return root.ban
}

// BanDenied takes a call that has been decided, and bans each descriptor that a limit with
// ban_for has denied. Such a limit's wait becomes at least the ban's.
func (s *Set) BanDenied(c *engine.Call) {
	// The outage policy's denials say nothing of the caller.
	if s == nil || s.table == nil || c.Err != nil || c.Peek || c.FollowsUp || c.Source == engine.Fallback {
		return
	}
	for i := range c.Charges {
		charge := &c.Charges[i]
		if charge.Origin.Offender == "" || !charge.Verdict.Denied || !c.Enforces(i) {
			continue
		}
		rule := charge.Origin.Rule.(*Rule)
		length := rule.BanFor.Milliseconds()
		terms := override.Terms{Until: s.table.Now() + length, Note: rule.Label}
		if v := &charge.Verdict; s.table.BanFor(escape(rule.Domain), charge.Origin.Offender, terms) && v.Wait.Millis < length {
			v.Wait, v.Reset = algorithm.Millis(length), algorithm.Millis(max(length, v.Reset.RoundUp()))
		}
	}
}
