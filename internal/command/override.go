package command

import (
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.OVERRIDE, CL.BAN and CL.LIFT.

// A changeRequest is the arguments of any of them.
type changeRequest struct {
	domain  string
	entries []rules.Entry
	limit   string
	terms   override.Terms
}

// readChange reads "domain name=value..." for the named command, and then some of its options.
func readChange(name string, args []string, options ...string) (r changeRequest, err error) {
	if len(args) < 2 || !strings.Contains(args[1], "=") {
		return r, argumentError("ERR " + name + " needs a domain and a name=value entry: " + name + " domain name=value... [option]...")
	}
	r.domain, r.entries = args[0], appendEntries(nil, args[1:])
	args = args[1+len(r.entries):]
	var given []string
	for err == nil && len(args) > 0 {
		at := slices.IndexFunc(options, func(option string) bool { return is(args[0], option) })
		switch {
		case at < 0:
			return r, unknown("option", args[0], strings.Join(options, ", ")+" after the entries of one descriptor")
		case slices.Contains(given, options[at]):
			return r, givenTwice(options[at])
		case options[at] == "UNLIMITED":
			r.terms.Unlimited, args = true, args[1:]
		case len(args) == 1 || args[1] == "" && options[at] != "NOTE":
			return r, noValue(options[at])
		default:
			err, args = r.set(options[at], args[1]), args[2:]
		}
		given = append(given, options[at])
	}
	return r, err
}

func (r *changeRequest) set(option, value string) (err error) {
	switch option {
	case "LIMIT":
		r.limit = value
	case "COUNT":
		r.terms.Count, err = integer(option, value, 0, algorithm.MaxInteger)
		r.terms.HasCount = true
	case "BURST":
		r.terms.Burst, err = integer(option, value, 1, algorithm.MaxInteger)
	case "ZONE":
		r.terms.Zone = value
	case "SINCE":
		r.terms.Since = value
	case "NOTE":
		r.terms.Note = value
	case "FOR":
		var length int64
		length, err = duration(option, value, 1)
		r.terms.Until = time.Now().UnixMilli() + length
	}
	return err
}

func parseOverride(args []string, set *rules.Set, c *engine.Call) error {
	r, err := readChange("CL.OVERRIDE", args, "LIMIT", "COUNT", "BURST", "ZONE", "SINCE", "UNLIMITED", "FOR", "NOTE")
	if err != nil {
		return err
	}
	change, err := set.Override(r.domain, r.entries, r.limit, r.terms)
	c.Admin.Changes = []*override.Change{change}
	return err
}

func parseBan(args []string, set *rules.Set, c *engine.Call) error {
	r, err := readChange("CL.BAN", args, "FOR", "NOTE")
	if err != nil {
		return err
	}
	change, err := set.Ban(r.domain, r.entries, r.terms)
	c.Admin.Changes = []*override.Change{change}
	return err
}

func reportOK(*engine.Call) resp.Value { return resp.Status("OK") }

func parseLift(args []string, set *rules.Set, c *engine.Call) error {
	r, err := readChange("CL.LIFT", args, "LIMIT")
	if err == nil {
		c.Admin.Changes, err = set.Lift(r.domain, r.entries, r.limit)
	}
	return err
}

func reportLift(c *engine.Call) resp.Value {
	return resp.Int(override.Removed(c.Admin.Changes, time.Now().UnixMilli()))
}
