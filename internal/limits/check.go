package limits

import (
	"iter"
	"strings"

	"github.com/cellproxy/cellproxy/internal/call"
	"github.com/cellproxy/cellproxy/internal/limits/wire"
	"github.com/cellproxy/cellproxy/internal/rules"
)

const (
	errCheckUsage call.Error = "ERR each descriptor needs a name=value entry: " +
		"CL.CHECK domain name=value... [AND name=value...] [COST n] [PEEK] [AT unix-ms]"
	errDescriptors call.Error = "ERR AND joins at most 16 descriptors: make several calls"
)

// A Check is CL.CHECK, as a call.Command and a call.Splitter. If no limit
// applies, it has no keys and is settled from the start.
type Check struct {
	op
	matches []rules.Match
}

// ParseCheck sets c.Op to a *Check, from the arguments after CL.CHECK.
func ParseCheck(args []string, set *rules.Set, c *call.Call) error {
	if len(args) < 2 {
		return errCheckUsage
	}
	descriptors, rest, err := parseDescriptors(args[1:])
	if err != nil {
		return err
	}
	o, err := parseCheckOptions(rest)
	if err != nil {
		return err
	}
	matches := set.Match(args[0], descriptors)
	check := &Check{op{o, make([]string, len(matches)), make([]limit, len(matches)), unlimited}, matches}
	for i, m := range matches {
		a, _ := algorithmNamed(m.Rule.Algorithm)
		check.keys[i], check.limits[i] = m.Key, newLimit(a, m.Rule.Count, m.Rule.Burst, m.Rule.Period.Milliseconds())
		check.limits[i].shadow = m.Rule.Shadow
	}
	c.Op = check
	return nil
}

func parseDescriptors(args []string) (descriptors [][]rules.Entry, rest []string, err error) {
	entries := make([]rules.Entry, 0, min(len(args), 2*maxLimits))
	for {
		start := len(entries)
		for ; len(args) > 0; args = args[1:] {
			name, value, isEntry := strings.Cut(args[0], "=")
			if !isEntry {
				break
			}
			entries = append(entries, rules.Entry{Name: name, Value: value})
		}
		switch {
		case len(args) > 0 && keywordOf(args[0]) == noKeyword:
			return nil, nil, wire.Unknown("argument", args[0], "name=value, AND, COST, PEEK or AT")
		case len(entries) == start:
			return nil, nil, errCheckUsage
		case len(descriptors) == maxLimits:
			return nil, nil, errDescriptors
		}
		descriptors = append(descriptors, entries[start:])
		if len(args) == 0 || keywordOf(args[0]) != and {
			return descriptors, args, nil
		}
		args = args[1:]
	}
}

func parseCheckOptions(args []string) (o options, err error) {
	var seen given
	for o = defaults; err == nil && len(args) > 0; {
		k := keywordOf(args[0])
		if k != cost && k != peek && k != at {
			return o, wire.Unknown("option", args[0], "COST, PEEK or AT, after all descriptors")
		}
		var value string
		if value, args, err = seen.take(k, args); err == nil {
			err = o.set(k, value)
		}
	}
	return o, err
}

// AppendReply implements call.Command. Its index is a descriptor's position.
func (c *Check) AppendReply(dst []byte) []byte {
	if c.index < 0 {
		return c.op.AppendReply(dst)
	}
	return c.appendReply(dst, int64(c.matches[c.index].Index))
}

// Outcomes yields each rule that applied to a settled check, with its own
// verdict: "allowed", "denied" or "shadow_denied". A rule that had room is
// "allowed" even if another denied the request.
func (c *Check) Outcomes() iter.Seq2[rules.Match, string] {
	return func(yield func(rules.Match, string) bool) {
		for i, m := range c.matches {
			outcome := "allowed"
			if c.deniedBy(i) && m.Rule.Shadow {
				outcome = "shadow_denied"
			} else if c.deniedBy(i) {
				outcome = "denied"
			}
			if !yield(m, outcome) {
				return
			}
		}
	}
}
