package rules

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/override"
)

// This file applies the overrides that are stored. A request's own limit is in gateway.go.

// overrideID names the override of the counter that has one of r's keys. It is the end of
// that key, but with = before a shared pattern too, so that a command can spell it.
func (r *Rule) overrideID(key string) string {
	id := key[len(r.keyPrefix)+1:]
	if r.rewrites {
		return patternsAsValues.Replace(id)
	}
	return id
}

// patternsAsValues leaves the ~ that starts a hash.
var patternsAsValues = strings.NewReplacer("=~", "=~", "~", "=")

// applyOverride gives a hit that has a key the numbers of its override, if it has one that fits its rule.
func (h *hit) applyOverride(stored *override.Domain) {
	terms, found := stored.Override(h.rule.overrideID(h.key))
	if !found {
		return
	}
	if terms.Unlimited {
		h.overridden, h.key = true, ""
		return
	}
	limit, count, err := h.rule.limitUnder(&terms)
	if err != nil {
		return
	}
	h.overridden, h.limit, h.count = true, limit, count
	// GCRA stores its debt as time, which would hold a raised limit to the old rate.
	if limit.Algorithm == cell.Algorithm {
		h.key += ":~" + strconv.FormatInt(count, 10) + "/" + strconv.FormatInt(limit.Capacity, 10)
	}
}

// limitUnder returns the rule's limit and count under an override's terms, or says why those do not fit it.
func (r *Rule) limitUnder(terms *override.Terms) (limit algorithm.Limit, count int64, err error) {
	count, burst := r.Count, r.Burst
	if terms.HasCount {
		count = terms.Count
	}
	if !r.hasBurst {
		burst = count
	}
	switch {
	case terms.Burst != 0 && r.Algorithm != cell.Algorithm.Name:
		return limit, 0, fmt.Errorf("a burst works only with gcra, and %s is %s: give a count", r.cited(), r.Algorithm)
	case r.schedule != nil:
		schedule, err := scheduleUnder(*r.schedule, terms)
		return calendar.NewLimit(count, schedule), count, err
	case terms.Zone != "" || terms.Since != "":
		return limit, 0, fmt.Errorf("zone and since work only with calendar, and %s is %s: leave them out", r.cited(), r.Algorithm)
	}
	limit, err = algorithm.NewLimit(r.counter, count, cmp.Or(terms.Burst, burst), r.limit.Period)
	if bound, ok := errors.AsType[*algorithm.BoundError](err); ok {
		err = errors.New(bound.Problem + ": " + bound.Remedy)
	}
	return limit, count, err
}

func scheduleUnder(s calendar.Schedule, terms *override.Terms) (calendar.Schedule, error) {
	var ok bool
	if terms.Zone != "" {
		if s.Zone, ok = calendar.FindZone(terms.Zone); !ok {
			return s, fmt.Errorf("unknown zone %s: use an IANA name in its own letter case, such as America/New_York or UTC", quote(terms.Zone))
		}
	}
	if terms.Since != "" {
		if s.Since, ok = calendar.ParseDate(terms.Since); !ok {
			return s, fmt.Errorf("since %s is not a date: write yyyy-mm-dd, such as 2027-01-31", quote(terms.Since))
		}
	}
	return s, nil
}

// ruleOf returns the limit whose override has an ID, with its descriptor, or nil if the rules have none such.
func (root *domainRoot) ruleOf(id string) (*Rule, []Entry) {
	entries, limit := splitID(id)
	n := &root.node
	for _, e := range entries {
		if n = n.children[e.Name].pickInKey(e.Value); n == nil {
			return nil, nil
		}
	}
	isHashed := strings.Contains(id, "=~") // so that its entries cannot be made into its key again
	for r := n.firstRule(); r != nil; r = r.next {
		isNamed := r.listed && r.Name == limit || !r.listed && limit == ""
		if !isNamed || r.Unlimited {
			continue
		}
		if isHashed || r.overrideID(r.key(entries)) == id {
			return r, entries
		}
	}
	return nil, nil
}

func splitID(id string) (entries []Entry, limit string) {
	limit = override.SplitID(id, func(name, value string) { entries = append(entries, Entry{name, value}) })
	return entries, limit
}

// pickInKey is pick for a value as a key has it, which may be a shared network.
func (c *choice) pickInKey(value string) *node {
	if network, err := netip.ParsePrefix(value); err == nil && c != nil {
		if n := c.networks.byPrefix[network]; n != nil && n.shared {
			return n
		}
	}
	return c.pick(value)
}
