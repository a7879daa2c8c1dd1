package command

import (
	"strconv"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.EXPLAIN and CL.RESET, which name limits as CL.CHECK does.

// readDescriptors reads "name=value... [AND ...]" after a domain, for the named command.
func readDescriptors(name string, args []string) (descriptors [][]rules.Entry, err error) {
	for more := true; more; more = len(args) > 0 {
		args = args[min(1, len(args)):] // after the domain, or AND
		entries := appendEntries(nil, args)
		switch args = args[len(entries):]; {
		case len(args) > 0 && keywordOf(args[0]) != and:
			return nil, unknown("argument", args[0], "name=value or AND")
		case len(descriptors) == maxLimits:
			return nil, errDescriptors
		case len(entries) == 0:
			return nil, argumentError("ERR each descriptor needs a name=value entry: " + name + " domain name=value... [AND name=value...]")
		}
		descriptors = append(descriptors, entries)
	}
	return descriptors, nil
}

func parseExplain(args []string, set *rules.Set, c *engine.Call) error {
	descriptors, err := readDescriptors("CL.EXPLAIN", args)
	if err != nil {
		return err
	}
	set.Inspect(c, args[0], descriptors)
	return nil
}

// reportExplain gives a map for each limit, and for each descriptor with none, in the request's order.
func reportExplain(c *engine.Call) resp.Value {
	var maps []resp.Value
	for _, s := range rules.Standings(c) {
		described := describeStanding(&s)
		if s.Record != nil {
			described.Items = append(described.Items, describeRecord(s.Record.Kind, &s.Record.Terms)...)
		}
		maps = append(maps, described)
	}
	return resp.Array(maps...)
}

func describeStanding(s *rules.Standing) resp.Value {
	if s.Skipped != nil {
		return resp.Map(resp.Bulk("index"), resp.Int(s.Position), resp.Bulk("rule"), resp.Bulk(s.Skipped.Label), resp.Bulk("reason"), resp.Bulk(s.Reason))
	}
	if s.Rule == nil {
		return resp.Map(resp.Bulk("index"), resp.Int(s.Position), resp.Bulk("reason"), resp.Bulk(s.Reason))
	}
	fields := []resp.Value{
		resp.Bulk("index"), resp.Int(s.Position),
		resp.Bulk("rule"), resp.Bulk(s.Rule.Label),
		resp.Bulk("source"), resp.Bulk(s.Source),
		resp.Bulk("key"), resp.Bulk(s.Key),
		resp.Bulk("algorithm"), resp.Bulk(s.Rule.Algorithm),
		resp.Bulk("limit"), number(s.Limit),
		resp.Bulk("remaining"), number(s.Remaining()),
		resp.Bulk("wait_ms"), number(waitMillis(s.Wait)),
		resp.Bulk("reset_ms"), number(s.Reset.RoundUp()),
		resp.Bulk("shadow"), number(oneIf(s.Rule.Shadow)),
		resp.Bulk("used"), number(s.Used),
	}
	if cost := s.Rule.Cost; cost != nil {
		fields = append(fields, resp.Bulk("cost"), resp.Bulk(cost.Name), resp.Bulk("before"), number(cost.Before))
	}
	return resp.Map(fields...)
}

func number(n int64) resp.Value { return resp.Value{Type: ':', Text: strconv.FormatInt(n, 10)} }

func parseReset(args []string, set *rules.Set, c *engine.Call) error {
	descriptors, err := readDescriptors("CL.RESET", args)
	if err != nil {
		return err
	}
	set.Erase(c, args[0], descriptors)
	return nil
}

// reportReset gives the number of keys that existed.
func reportReset(c *engine.Call) resp.Value { return resp.Int(rules.Erased(c)) }

// ReportSize is roughly the bytes that an Admin's part of a call and of its reply take.
func ReportSize(admin *engine.Admin) (size int) {
	if admin == nil {
		return 0
	}
	for _, u := range admin.Unlimited {
		size += len(u.Reason)
	}
	for _, m := range admin.Met {
		size += len(m.ID) + len(m.Note)
	}
	for _, change := range admin.Changes {
		size += len(change.ID) + len(change.Value)
	}
	return size
}
