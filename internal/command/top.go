package command

import (
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/top"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.TOP. The meter answers it.

const (
	defaultTop = 10
	maxTop     = 1000

	errTopUsage argumentError = "ERR wrong number of arguments: CL.TOP [n] [FULL]"
)

func parseTop(args []string, _ *rules.Set, c *engine.Call) error {
	question := &engine.Top{Most: defaultTop}
	if last := len(args) - 1; last >= 0 && is(args[last], "FULL") {
		question.Full, args = true, args[:last]
	}
	if len(args) > 1 {
		return errTopUsage
	}
	if len(args) == 1 {
		most, err := integer("n", args[0], 1, maxTop)
		if err != nil {
			return err
		}
		question.Most = int(most)
	}
	c.Admin.Top = question
	return nil
}

// reportTop gives pairs of a key and its denials, or under FULL a map that has them.
func reportTop(c *engine.Call) resp.Value {
	answer := c.Admin.Top
	keys, denyingRules := resp.Array(), resp.Array()
	for _, k := range answer.Keys {
		keys.Items = append(keys.Items, resp.Array(resp.Bulk(k.Key), number(k.Denials)))
	}
	if !answer.Full {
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

// ReportSize is roughly the most bytes that an Admin's part of a call and of its reply can take.
func ReportSize(admin *engine.Admin) (size int) {
	if admin == nil {
		return 0
	}
	for _, u := range admin.Unlimited {
		size += len(u.Reason)
	}
	if admin.Top != nil {
		size += admin.Top.Most * 2 * top.MaxKeyBytes // a key and a rule
	}
	return size
}
