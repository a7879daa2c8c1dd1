package override

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// A banIndex finds the bans whose entries are all among a request's, without trying every subset of those.
type banIndex struct {
	// names counts the entries of all bans, by their unescaped names.
	names tally
	// stems counts the IDs by each of their beginnings that is whole entries, and not all of them.
	stems tally
	// networks counts the entries of people's bans that are networks, by their length.
	networks map[int]int
	lengths  []int // its keys; replaced, and never changed
}

func newBanIndex() banIndex { return banIndex{names: tally{}, stems: tally{}, networks: map[int]int{}} }

// add counts a ban in with an n of 1, or out with -1.
func (x *banIndex) add(kind Kind, id string, n int) {
	for i := range len(id) {
		if id[i] == ':' {
			x.stems.add(id[:i], n)
		}
	}
	SplitID(id, func(name, value string) {
		x.names.add(name, n)
		if kind != Ban {
			return
		}
		if network, err := netip.ParsePrefix(value); err == nil {
			x.addNetwork(network.Bits(), n)
		}
	})
}

func (x *banIndex) addNetwork(length, n int) {
	if x.networks[length] += n; x.networks[length] == 0 {
		delete(x.networks, length)
	}
	x.lengths = slices.Collect(maps.Keys(x.networks))
}

// HasBans reports whether the domain has any. d may be nil.
func (d *Domain) HasBans() bool { return d != nil && d.hasBans.Load() }

// Bans reports whether some ban has an entry with a name. It also returns the lengths of the networks that are banned.
func (d *Domain) Bans(name string) (named bool, networkLengths []int) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.banIndex.names[name] > 0, d.banIndex.lengths
}

// A Trait is something that a ban can know a request by.
type Trait struct {
	// Entry is NAME=VALUE, escaped.
	Entry string
	// Network says that the value is not the request's own, but a network which holds that. Only
	// a person's ban matches it. Otherwise a caller could give a network as its value, get
	// that banned by a rule, and so lock everybody in it out.
	Network bool
}

// Ban returns the ban that lasts longest, of those in force whose entries are all among the traits. It reorders those.
func (d *Domain) Ban(traits []Trait) (longest Record, found bool) {
	if len(traits) == 0 {
		return longest, false
	}
	slices.SortFunc(traits, func(a, b Trait) int { return strings.Compare(a.Entry, b.Entry) })
	d.mu.RLock()
	d.search("", slices.Compact(traits), unsaved, &longest)
	d.mu.RUnlock()
	return longest, longest.Until != 0 && !longest.EndedBy(d.Now())
}

// search looks for bans, of the kinds up to last, whose ID is the stem and then some of the traits.
func (d *Domain) search(stem string, traits []Trait, last Kind, longest *Record) {
	for i, trait := range traits {
		id, last := stem+trait.Entry, last
		if trait.Network {
			last = Ban
		}
		for kind := Ban; kind <= last; kind++ {
			if terms, ok := Decode(kind, d.value(kind, id)); ok && terms.Until > longest.Until {
				*longest = Record{Name{kind, d.name, id}, terms}
			}
		}
		if d.banIndex.stems[id] > 0 {
			d.search(id+":", traits[i+1:], last, longest)
		}
	}
}

// BanFor starts a rule's ban, which applies in this process at once, unless one that lasts longer is there.
// It reports false if the domain has no room for it.
func (t *Table) BanFor(domain, id string, terms Terms) (banned bool) {
	t.Sweep()
	kind, d := BanFor, t.domainFor(domain)
	if t.Unsaved != nil {
		kind = unsaved
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier, isThere := Decode(kind, d.value(kind, id))
	switch {
	case max(earlier.Until, endOf(d.value(BanFor, id))) >= terms.Until:
		return true
	case kind == unsaved && isThere && earlier.Note == terms.Note: // the same rule's is on its way to Redis
		return true
	case !isThere && d.countBeside(BanFor) >= MaxBanFor:
		return false
	}
	value := terms.Encode()
	if d.put(kind, id, value); kind == unsaved {
		t.Unsaved(&Change{Name: Name{BanFor, domain, id}, Value: value})
	}
	return true
}

// Settle forgets a ban that Unsaved was given, unless a longer one has replaced it. If Redis has taken it, the copy has it from there.
func (t *Table) Settle(c *Change) {
	t.domainFor(c.Domain).change(&Change{Name: Name{unsaved, c.Domain, c.ID}, If: c.Value})
}
