package command

import (
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.CHECK, which has CL.LIMIT's reply.

const (
	errCheckUsage argumentError = "ERR each descriptor needs a name=value entry: " +
		"CL.CHECK domain name=value... [TAKE n] [AND name=value...] [COST n] [SPEND cost n]... [FORCE] [PEEK] [AT unix-ms]"
	errDescriptors argumentError = "ERR AND joins at most 16 descriptors: make several calls"
)

func parseCheck(args []string, set *rules.Set, c *engine.Call) error {
	if len(args) < 2 {
		return errCheckUsage
	}
	// Both stay on the stack, unless the call has very many entries.
	var entries [2 * maxLimits]rules.Entry
	var descriptors [maxLimits][]rules.Entry
	o := options{cost: 1}
	count, free, rest := 0, entries[:0], args[1:]
	for more := true; more; count++ {
		descriptor := appendEntries(free, rest)
		rest = rest[len(descriptor):]
		switch {
		case len(rest) > 0 && keywordOf(rest[0]) == noKeyword && !isSpend(rest[0]):
			return unknown("argument", rest[0], "name=value, TAKE, AND, COST, SPEND, FORCE, PEEK or AT")
		case len(descriptor) == 0:
			return errCheckUsage
		case count == maxLimits:
			return errDescriptors
		}
		descriptors[count], free = descriptor, descriptor[len(descriptor):]
		var err error
		if rest, err = o.readDescriptorTake(count, rest); err != nil {
			return err
		}
		more = len(rest) > 0 && keywordOf(rest[0]) == and
		if more {
			rest = rest[1:]
		}
	}
	spendings, err := o.readCheckOptions(rest, set, args[0])
	if err != nil {
		return err
	}
	c.Options = o.Options
	set.Apply(c, args[0], descriptors[:count], o.costs.first(count, o.cost))
	for _, s := range spendings {
		s.cost.Spend(c, s.amount)
	}
	if o.given[force] {
		for i := range c.Charges {
			c.Charges[i].Force = true
		}
	}
	return nil
}

// appendEntries appends the name=value arguments at the start of args.
func appendEntries(entries []rules.Entry, args []string) []rules.Entry {
	for _, arg := range args {
		name, value, isEntry := strings.Cut(arg, "=")
		if !isEntry {
			break
		}
		entries = append(entries, rules.Entry{Name: name, Value: value})
	}
	return entries
}

// readDescriptorTake reads the TAKE after a descriptor, if it has one.
func (o *options) readDescriptorTake(position int, args []string) (rest []string, err error) {
	o.given[take] = false
	for err == nil && len(args) > 0 && is(args[0], keywords[take]) {
		var value string
		if value, args, err = o.read(take, args); err == nil {
			err = o.costs.readTake(position, value)
		}
	}
	return args, err
}

func (o *options) readCheckOptions(args []string, set *rules.Set, domain string) (spendings []spending, err error) {
	for err == nil && len(args) > 0 {
		k := keywordOf(args[0])
		if isSpend(args[0]) {
			var s spending
			s, args, err = readSpend(args, set, domain, 0)
			if slices.ContainsFunc(spendings, func(earlier spending) bool { return earlier.cost == s.cost }) {
				err = argumentError("ERR SPEND is given twice for " + quote(s.cost.Name) + ": remove one")
			}
			spendings = append(spendings, s)
			continue
		}
		if k != cost && k != force && k != peek && k != at {
			return nil, unknown("option", args[0], "TAKE straight after a descriptor, and COST, SPEND, FORCE, PEEK or AT after all of them")
		}
		var value string
		if value, args, err = o.read(k, args); err == nil {
			err = o.set(k, value)
		}
	}
	return spendings, err
}
