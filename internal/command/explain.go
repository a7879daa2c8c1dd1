package command

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.EXPLAIN and CL.RESET, which name limits as CL.CHECK does.

// readDescriptors reads "name=value... [AND ...]" after a domain, for the named command.
func readDescriptors(name string, args []string, set *rules.Set) ([][]rules.Entry, error) {
	if set == nil {
		return nil, argumentError("ERR " + name + " needs rules: start cellproxy with --rules")
	}
	descriptors := [][]rules.Entry{nil}
	for _, arg := range args[min(1, len(args)):] {
		last := len(descriptors) - 1
		entryName, value, isEntry := strings.Cut(arg, "=")
		switch {
		case isEntry:
			descriptors[last] = append(descriptors[last], rules.Entry{Name: entryName, Value: value})
		case !is(arg, keywords[and]):
			return nil, unknown("argument", arg, "name=value or AND")
		case len(descriptors) == maxLimits:
			return nil, errDescriptors
		default:
			descriptors = append(descriptors, nil)
		}
	}
	if slices.ContainsFunc(descriptors, func(entries []rules.Entry) bool { return len(entries) == 0 }) {
		return nil, argumentError("ERR each descriptor needs a name=value entry: " + name + " domain name=value... [AND name=value...]")
	}
	return descriptors, nil
}

// parseExplain looks at each limit twice, in one call. A cost of 0 shows the limit
// as it stands, and a cost of 1 shows how long the next request must wait.
func parseExplain(args []string, set *rules.Set, c *engine.Call) error {
	descriptors, err := readDescriptors("CL.EXPLAIN", args, set)
	if err != nil {
		return err
	}
	explanation := set.Explain(args[0], descriptors)
	c.Peek = true
	for _, match := range explanation.Limits {
		for _, cost := range []int64{0, 1} {
			c.Add(match.Key, match.Limit, cost).Origin = engine.Origin{Rule: match.Rule, Position: match.Position}
		}
	}
	for _, miss := range explanation.Misses {
		c.Admin.Unlimited = append(c.Admin.Unlimited, engine.Unlimited{Position: miss.Position, Reason: miss.Reason})
	}
	return nil
}

// reportExplain gives a map for each limit, and for each descriptor with none, in the request's order.
func reportExplain(c *engine.Call) resp.Value {
	var byPosition [maxLimits][]resp.Value
	for pair := range slices.Chunk(c.Charges, 2) {
		position := pair[0].Origin.Position
		byPosition[position] = append(byPosition[position], describeLimit(&pair[0], &pair[1]))
	}
	for _, u := range c.Admin.Unlimited {
		byPosition[u.Position] = []resp.Value{resp.Map(resp.Bulk("index"), resp.Int(u.Position), resp.Bulk("reason"), resp.Bulk(u.Reason))}
	}
	return resp.Array(slices.Concat(byPosition[:]...)...)
}

func describeLimit(standing, next *engine.Charge) resp.Value {
	rule := standing.Origin.Rule.(*rules.Rule)
	_, wait := limitedAndWait(&next.Verdict)
	shadow := 0
	if rule.Shadow {
		shadow = 1
	}
	return resp.Map(
		resp.Bulk("index"), resp.Int(standing.Origin.Position),
		resp.Bulk("rule"), resp.Bulk(rule.Label),
		resp.Bulk("source"), resp.Bulk(rule.Place()),
		resp.Bulk("key"), resp.Bulk(standing.Key),
		resp.Bulk("algorithm"), resp.Bulk(rule.Algorithm),
		resp.Bulk("limit"), number(standing.Limit.Capacity),
		resp.Bulk("remaining"), number(standing.Verdict.Remaining),
		resp.Bulk("wait_ms"), number(wait),
		resp.Bulk("reset_ms"), number(standing.Verdict.Reset.RoundUp()),
		resp.Bulk("shadow"), resp.Int(shadow),
	)
}

func number(n int64) resp.Value { return resp.Value{Type: ':', Text: strconv.FormatInt(n, 10)} }

func parseReset(args []string, set *rules.Set, c *engine.Call) error {
	descriptors, err := readDescriptors("CL.RESET", args, set)
	if err != nil {
		return err
	}
	for _, match := range set.Limits(args[0], descriptors) {
		if c.Find(match.Key) == nil {
			c.Add(match.Key, erase.Limit, 1)
		}
	}
	return nil
}

// reportReset gives the number of keys that existed.
func reportReset(c *engine.Call) resp.Value {
	removed := 0
	for i := range c.Charges {
		if c.Charges[i].Verdict.Released {
			removed++
		}
	}
	return resp.Int(removed)
}
