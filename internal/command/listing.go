package command

import (
	"context"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.OVERRIDES and CL.USAGE.

// A listing is an engine.Task that reads one page.
type listing struct {
	read  func(engine.Keeper) (next string, maps []resp.Value, err error)
	reply resp.Value
}

func (l *listing) Run(store engine.Keeper) error {
	next, maps, err := l.read(store)
	l.reply = resp.Array(resp.Bulk(next), resp.Array(maps...))
	return err
}

func reportListing(c *engine.Call) resp.Value { return c.Admin.Task.(*listing).reply }

func parseOverrides(args []string, set *rules.Set, c *engine.Call) error {
	if len(args) != 2 {
		return argumentError("ERR wrong number of arguments: CL.OVERRIDES domain cursor, with a cursor of 0 to start")
	}
	domain, cursor := strings.Clone(args[0]), strings.Clone(args[1])
	c.Admin.Task = &listing{read: func(store engine.Keeper) (next string, maps []resp.Value, err error) {
		next, page, err := set.List(context.Background(), store, domain, cursor)
		for i := range page {
			maps = append(maps, describeListed(&page[i]))
		}
		return next, maps, err
	}}
	return nil
}

// describeListed leaves out the terms that an override leaves as they are.
func describeListed(l *rules.Listed) resp.Value {
	fields := append([]resp.Value{resp.Bulk("descriptor"), describeEntries(l.Entries)}, describeRecord(l.Kind, &l.Terms)...)
	add := func(given bool, name string, value resp.Value) {
		if given {
			fields = append(fields, resp.Bulk(name), value)
		}
	}
	add(l.Limit != "", "limit", resp.Bulk(l.Limit))
	add(l.HasCount, "count", number(l.Count))
	add(l.Burst != 0, "burst", number(l.Burst))
	add(l.Zone != "", "zone", resp.Bulk(l.Zone))
	add(l.Since != "", "since", resp.Bulk(l.Since))
	add(l.Unlimited, "unlimited", resp.Int(1))
	add(l.Idle != "", "idle", resp.Bulk(l.Idle))
	return resp.Map(fields...)
}

func describeRecord(kind override.Kind, terms *override.Terms) []resp.Value {
	return []resp.Value{
		resp.Bulk("kind"), resp.Bulk(kind.String()), resp.Bulk("note"), resp.Bulk(terms.Note), resp.Bulk("until"), number(terms.Until),
	}
}

// describeEntries gives the arguments that name a descriptor in a command.
func describeEntries(entries []rules.Entry) resp.Value {
	words := resp.Array()
	for _, e := range entries {
		words.Items = append(words.Items, resp.Bulk(e.Name+"="+e.Value))
	}
	return words
}

func parseUsage(args []string, set *rules.Set, c *engine.Call) (err error) {
	var percent int64
	switch {
	case len(args) == 4 && is(args[2], "OVER"):
		const most = 1_000_000
		percent, err = integer("OVER", strings.TrimSuffix(args[3], "%"), 0, most)
	case len(args) != 2:
		return argumentError("ERR wrong arguments: CL.USAGE domain cursor [OVER percent], with a cursor of 0 to start")
	}
	domain, cursor := strings.Clone(args[0]), strings.Clone(args[1])
	c.Admin.Task = &listing{read: func(store engine.Keeper) (next string, maps []resp.Value, err error) {
		next, page, err := set.Counters(store, domain, cursor)
		for _, counter := range page {
			if float64(counter.Used)*100 >= float64(counter.Limit)*float64(percent) {
				maps = append(maps, describeCounter(&counter))
			}
		}
		return next, maps, err
	}}
	return err
}

func describeCounter(c *rules.Counter) resp.Value {
	return resp.Map(
		resp.Bulk("descriptor"), describeEntries(c.Entries),
		resp.Bulk("rule"), resp.Bulk(c.Rule.Label),
		resp.Bulk("limit"), number(c.Limit),
		resp.Bulk("used"), number(c.Used),
		resp.Bulk("remaining"), number(c.Remaining()),
		resp.Bulk("reset_ms"), number(c.Reset.RoundUp()),
	)
}
