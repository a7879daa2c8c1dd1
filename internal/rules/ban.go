package rules

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// This file finds the ban on a request, and starts the bans of ban_for.

// appendTraits appends what bans can know a request by, from one of its entries as it was given.
func (d scope) appendTraits(traits []override.Trait, e Entry, how requestReading) []override.Trait {
	named, networkLengths := d.stored.Bans(e.Name)
	if !named {
		return traits
	}
	value, own := canonical(d.spell(e, how))
	traits = append(traits, override.Trait{Entry: entryInKey(e.Name, value)})
	if withPort, err := netip.ParseAddrPort(value); err == nil {
		value, own = canonical(withPort.Addr().String())
		traits = append(traits, override.Trait{Entry: entryInKey(e.Name, value), Network: true})
	}
	for _, length := range networkLengths {
		if length < own.Bits() { // which is -1 if the value is no address
			wider := netip.PrefixFrom(own.Addr(), length).Masked()
			traits = append(traits, override.Trait{Entry: entryInKey(e.Name, wider.String()), Network: true})
		}
	}
	return traits
}

// banOn returns the ban on one descriptor, as it was given. The domain must have some.
func (d scope) banOn(entries []Entry) (ban override.Record, banned bool) {
	traits := make([]override.Trait, 0, 4)
	for _, e := range entries {
		traits = d.appendTraits(traits, e, usualReading)
	}
	return d.stored.Ban(traits)
}

// spell gives an entry's value the one spelling that its key's source has, wherever in the rules that key is.
func (root *domainRoot) spell(e Entry, how requestReading) string {
	return cmp.Or(root.sources[e.Name].spell(e.Value, how), e.Value)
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
		isCleaned := root.sources[e.Name].Kind == Path && strings.HasPrefix(e.Value, "/")
		if isCleaned && e.Value != "/" {
			entries[i].Value = strings.TrimSuffix(e.Value, "/") // which pickPath may have added
		}
	}
	return banID(entries)
}

// denyIfBanned makes c the denial of a request, if any of its descriptors is banned. They are as they were given.
func (d scope) denyIfBanned(c *engine.Call, descriptors [][]Entry) (banned bool) {
	if !d.stored.HasBans() || c.FollowsUp {
		return false
	}
	var longest override.Record
	var at int
	for position, entries := range descriptors {
		if ban, found := d.banOn(entries); found && ban.Until > longest.Until {
			longest, at, banned = ban, position, true
		}
	}
	if banned {
		d.deny(c, &longest, at)
	}
	return banned
}

// denyRequestIfBanned is denyIfBanned for an HTTP request, under every reading of it.
func (d scope) denyRequestIfBanned(c *engine.Call, reader requestReader) (banned bool) {
	if !d.stored.HasBans() {
		return false
	}
	var traits []override.Trait
	for more := true; more; more = reader.nextReading() {
		for _, key := range d.keys {
			if named, _ := d.stored.Bans(key); !named {
				continue
			}
			if value := reader.find(d.sources[key].Part, key); value != "" {
				traits = d.appendTraits(traits, Entry{key, value}, reader.reading)
			}
		}
	}
	ban, banned := d.stored.Ban(traits)
	if banned {
		d.deny(c, &ban, 0)
	}
	return banned
}

// deny gives a call one charge, and its verdict. If a store were asked all the same, it would deny too.
func (d scope) deny(c *engine.Call, ban *override.Record, position int) {
	left := timeLeft(ban, d.stored.Now())
	charge := c.Add(ban.Field(), algorithm.Limit{Algorithm: algorithm.Closed, Period: left.Millis}, 1)
	charge.Origin = engine.Origin{Rule: d.ban, Position: position}
	charge.Verdict = algorithm.Verdict{Denied: true, Wait: left, Reset: left}
	c.Source, c.Unmatched = engine.Ban, ""
}

func timeLeft(ban *override.Record, now int64) algorithm.Span {
	return algorithm.Millis(min(max(1, ban.Until-now), algorithm.MaxSpan))
}

// BanDenied takes a call that has been decided, and bans each descriptor that a limit with
// ban_for has denied. Such a limit's wait becomes at least the ban's.
func (s *Set) BanDenied(c *engine.Call) {
	keepsBans := s != nil && s.table != nil
	isRequest := !c.Peek && !c.FollowsUp
	wasCounted := c.Err == nil && c.Source != engine.Fallback // the outage policy's denials say nothing of the caller
	if !keepsBans || !isRequest || !wasCounted {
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
		banned := s.table.BanFor(escape(rule.Domain), charge.Origin.Offender, terms)
		if v := &charge.Verdict; banned && v.Wait.Millis < length {
			v.Wait, v.Reset = algorithm.Millis(length), algorithm.Millis(max(length, v.Reset.RoundUp()))
		}
	}
}
