package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/override"
)

// This file checks what a person asks to set or lift against the rules, and describes what is stored.
// Nothing that it returns shares memory with its arguments.

const maxNoteBytes = 1024

var errManyEntries = fmt.Errorf("the descriptor has over %d entries: give fewer", maxDepth)

// Override returns the change that sets an override. limit names an entry of rate_limits, and may be empty if there is one limit.
func (s *Set) Override(domain string, entries []Entry, limit string, terms override.Terms) (*override.Change, error) {
	root, err := s.checkChange(domain, entries, &terms)
	if err != nil {
		return nil, err
	}
	numbers := terms
	numbers.Unlimited = false
	switch {
	case !terms.ChangesLimit():
		return nil, errors.New("the override changes nothing: give a count, a burst, a zone, since or unlimited")
	case terms.Unlimited && numbers.ChangesLimit():
		return nil, errors.New("an unlimited override takes no count, burst, zone or since: remove them, or unlimited")
	}
	walked, hits, limits := root.limitsOn(entries)
	if len(limits) == 0 {
		return nil, errors.New("there is no limit to override: " + s.whyUnlimited(domain, entries, walked, hits))
	}
	rule, err := chooseLimit(limits, limit)
	if err != nil {
		return nil, err
	}
	if _, _, err := rule.limitUnder(&terms); err != nil {
		return nil, err
	}
	name := override.Name{Kind: override.Override, Domain: root.escapedName, ID: rule.overrideID(rule.key(walked))}
	return &override.Change{Name: name, Value: terms.Encode()}, nil
}

func (s *Set) checkChange(domain string, entries []Entry, terms *override.Terms) (*domainRoot, error) {
	root := s.root(domain)
	switch {
	case !root.isKnown():
		return nil, s.errNoDomain(domain)
	case len(entries) > maxDepth:
		return nil, errManyEntries
	case len(terms.Note) > maxNoteBytes:
		return nil, fmt.Errorf("the note is over %d bytes: shorten it", maxNoteBytes)
	}
	for _, e := range entries {
		if e.Name == "" || e.Value == "" {
			return nil, fmt.Errorf("the entry %s is incomplete: give a name and a value", quoteEntry(e))
		}
		if len(e.Name) > maxTextBytes {
			return nil, fmt.Errorf("the name %s is over %d bytes: use a key of the rules", quote(e.Name), maxTextBytes)
		}
	}
	return root, nil
}

func (s *Set) errNoDomain(domain string) error {
	return errors.New("the rules have no domain " + quote(domain) + cmp.Or(s.domainHint(domain), ": give the domain of a rule file"))
}

// limitsOn returns a descriptor as it is walked, its hits, and the limits that the files give it.
func (root *domainRoot) limitsOn(entries []Entry) (walked []Entry, hits []hit, limits []*Rule) {
	walked = root.respell([][]Entry{entries})[0]
	scope{domainRoot: root}.walk([][]Entry{walked}, nil, func(h hit) {
		hits = append(hits, h)
		if !h.rule.Unlimited {
			limits = append(limits, h.rule)
		}
	})
	return walked, hits, limits
}

func chooseLimit(limits []*Rule, name string) (*Rule, error) {
	var names []string
	for _, r := range limits {
		if r.Name == name || name == "" && len(limits) == 1 {
			return r, nil
		}
		names = append(names, r.Name)
	}
	switch {
	case name == "":
		return nil, errors.New("the descriptor has several limits: set the limit to " + quoteAll(names, " or "))
	case limits[0].Name == "":
		return nil, errors.New("the descriptor's one limit has no name: leave out the limit " + quote(name))
	}
	return nil, errors.New("the descriptor has no limit " + quote(name) + ": use " + quoteAll(names, " or "))
}

// Ban returns the change that sets a person's ban. The terms have only an end and a note.
func (s *Set) Ban(domain string, entries []Entry, terms override.Terms) (*override.Change, error) {
	root, err := s.checkChange(domain, entries, &terms)
	if err != nil {
		return nil, err
	}
	if terms.Until == 0 {
		return nil, errors.New("a ban needs an end: say for how long, such as 1h or 3650d")
	}
	for _, e := range entries {
		if err := root.checkAddress(e); err != nil {
			return nil, err
		}
	}
	name := override.Name{Kind: override.Ban, Domain: root.escapedName, ID: banID(root.spellBan(entries))}
	return &override.Change{Name: name, Value: terms.Encode()}, nil
}

// checkAddress refuses a slip that would ban nobody.
func (root *domainRoot) checkAddress(e Entry) error {
	value := root.spell(e, usualReading)
	_, network := canonical(value)
	beforeSlash, _, _ := strings.Cut(value, "/")
	_, startsAsAddress := parseAddress(beforeSlash)
	switch {
	case network.IsValid() && network != network.Masked():
		return fmt.Errorf("%s has bits set past its length: write %s, or a greater length", quoteEntry(e), network.Masked())
	case !network.IsValid() && (startsAsAddress || root.sources[e.Name].Kind == Client):
		return fmt.Errorf("%s is no address or network: write one such as 198.51.100.7 or 198.51.100.0/24", quoteEntry(e))
	}
	return nil
}

// spellBan spells a ban's entries as a request's are.
func (root *domainRoot) spellBan(entries []Entry) []Entry {
	spelled := slices.Clone(entries)
	for i, e := range entries {
		spelled[i].Value = root.spell(e, usualReading)
		// Clients are known by their /64, so a smaller network would hold none.
		network, _ := netip.ParsePrefix(e.Value) // with an error, it has no bits
		if root.sources[e.Name].Kind == Client && network.Bits() > 64 && !network.Addr().Is4In6() {
			spelled[i].Value, _ = clientip.Of(network.Addr().String())
		}
	}
	return spelled
}

// Lift returns the changes that remove a descriptor's overrides and bans, or with a limit that one's override.
// It finds those whose rule or domain has gone too, by their entries as they are listed.
func (s *Set) Lift(domain string, entries []Entry, limit string) (changes []*override.Change, err error) {
	d := s.scope(domain)
	switch {
	case !d.isKnown() && d.stored == nil:
		return nil, s.errNoDomain(domain)
	case len(entries) > maxDepth:
		return nil, errManyEntries
	}
	remove := func(kind override.Kind, id string) {
		name := override.Name{Kind: kind, Domain: escape(domain), ID: id}
		if !slices.ContainsFunc(changes, func(c *override.Change) bool { return c.Name == name }) {
			changes = append(changes, &override.Change{Name: name})
		}
	}
	walked, _, limits := d.limitsOn(entries)
	for _, r := range limits {
		if limit == "" || limit == r.Name {
			remove(override.Override, r.overrideID(r.key(walked)))
		}
	}
	if len(changes) == 0 && len(limits) > 0 && !slices.Contains(d.stored.Limits(), escape(limit)) {
		_, err := chooseLimit(limits, limit)
		return nil, err
	}
	for _, spelled := range [][]Entry{entries, walked, d.spellBan(entries)} {
		if limit != "" {
			remove(override.Override, listedID(spelled, escape(limit)))
			continue
		}
		remove(override.Ban, banID(spelled))
		remove(override.BanFor, banID(spelled))
		for _, name := range d.stored.Limits() {
			remove(override.Override, listedID(spelled, name))
		}
	}
	return changes, nil
}

// listedID undoes splitID, but for the limit, which is escaped already.
func listedID(entries []Entry, limit string) string {
	var parts []string
	for _, e := range entries {
		parts = append(parts, entryInKey(e.Name, e.Value))
	}
	if limit != "" {
		parts = append(parts, limit)
	}
	return strings.Join(parts, ":")
}

// A Listed is an override or a ban, as people are shown it.
type Listed struct {
	Kind    override.Kind
	Entries []Entry
	// Limit names an entry of rate_limits.
	Limit string
	override.Terms
	// Idle says why an override does nothing under today's rules, if it does not.
	Idle string
}

// List returns a page of a domain's overrides and bans that have not ended. Cursors work as SCAN's do.
func (s *Set) List(ctx context.Context, store override.Store, domain, cursor string) (next string, page []Listed, err error) {
	d := s.scope(domain)
	if !d.isKnown() && d.stored == nil {
		return "", nil, s.errNoDomain(domain)
	}
	next, records, err := store.List(ctx, escape(domain), cursor)
	now := s.table.Now()
	for _, r := range records {
		if r.EndedBy(now) {
			continue
		}
		listed := Listed{Kind: r.Kind, Terms: r.Terms}
		listed.Entries, listed.Limit = splitID(r.ID)
		if r.Kind == override.Override {
			listed.Idle = d.whyIdle(&r)
		}
		page = append(page, listed)
	}
	return next, page, err
}

func (root *domainRoot) whyIdle(r *override.Record) string {
	if !root.isKnown() {
		return "its domain has gone"
	}
	rule, _ := root.ruleOf(r.ID)
	if rule == nil {
		return "its rule has gone"
	}
	if _, _, err := rule.limitUnder(&r.Terms); err != nil {
		return err.Error()
	}
	return ""
}
