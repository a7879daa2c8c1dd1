package command

import (
	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/engine/top"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// TopName is CL.TOP's. It is no limiter command: it asks the meter what has been denied.
const TopName = "cl.top"

const (
	defaultTop = 10
	maxTop     = 1000

	errTopUsage argumentError = "ERR wrong number of arguments: CL.TOP [n] [FULL]"
)

var topCommand = Command{Command: module.Command{Name: TopName, Inspects: true}}

// A Top is one CL.TOP.
type Top struct {
	// Err, if set, is its reply.
	Err error

	most int64 // keys, and rules
	full bool
}

// ReadTop parses a request.
func ReadTop(req *resp.Request) *Top {
	t, args := &Top{most: defaultTop}, req.Args[1:]
	if last := len(args) - 1; last >= 0 && is(args[last], "FULL") {
		t.full, args = true, args[:last]
	}
	switch {
	case req.Left > 0:
		t.Err = ErrTooLarge
	case len(args) > 1:
		t.Err = errTopUsage
	case len(args) == 1:
		t.most, t.Err = integer("n", args[0], 1, maxTop)
	}
	return t
}

// ReplySize is roughly the most bytes that the reply can take.
func (t *Top) ReplySize() int {
	if t.Err != nil {
		return 0
	}
	return int(t.most) * 2 * top.MaxKeyBytes // a key and a rule
}

// Reply gives pairs of a key and its denials, or under FULL a map that has them.
func (t *Top) Reply(m *meter.Meter, caller engine.Identity) resp.Value {
	if t.Err != nil {
		return resp.Error(topCommand.ErrorText(t.Err))
	}
	answer := m.Top(caller, int(t.most))
	keys, denyingRules := resp.Array(), resp.Array()
	for _, k := range answer.Keys {
		keys.Items = append(keys.Items, resp.Array(resp.Bulk(k.Key), number(k.Denials)))
	}
	if !t.full {
		return keys
	}
	for _, r := range answer.Rules {
		denyingRules.Items = append(denyingRules.Items, resp.Array(resp.Bulk(r.Domain), resp.Bulk(r.Rule), number(r.Denials), number(r.ShadowDenials)))
	}
	totals := &answer.Totals
	return resp.Map(
		resp.Bulk("uptime_ms"), number(totals.Uptime.Milliseconds()),
		resp.Bulk("allowed"), number(totals.Allowed),
		resp.Bulk("denied"), number(totals.Denied),
		resp.Bulk("errors"), number(totals.Failed),
		resp.Bulk("fallback"), number(totals.Fallback),
		resp.Bulk("rules"), denyingRules,
		resp.Bulk("keys"), keys,
	)
}
