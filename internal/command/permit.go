package command

import (
	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.ACQUIRE and CL.RELEASE. permit.lua in package script makes the same checks in the same order.

const (
	errAcquireUsage argumentError = "ERR wrong number of arguments: CL.ACQUIRE key max ttl id"
	errReleaseUsage argumentError = "ERR wrong number of arguments: CL.RELEASE key id"
	errID           argumentError = "ERR id must be 1 to 1024 bytes: give each holder its own, such as a UUID"
)

func parseAcquire(args []string, _ *rules.Set, c *engine.Call) error {
	if len(args) != 4 {
		return errAcquireUsage
	}
	most, err := integer("max", args[1], 0, algorithm.MaxInteger)
	if err != nil {
		return err
	}
	ttl, err := duration("ttl", args[2], 1)
	if err != nil {
		return err
	}
	limit, err := algorithm.NewLimit(permit.Acquire, most, most, ttl)
	if err != nil {
		return err
	}
	c.Add(args[0], limit, 1)
	return setHolder(c, args[3])
}

func parseRelease(args []string, _ *rules.Set, c *engine.Call) error {
	if len(args) != 2 {
		return errReleaseUsage
	}
	c.Add(args[0], algorithm.Limit{Algorithm: permit.Release}, 0)
	return setHolder(c, args[1])
}

func setHolder(c *engine.Call, id string) error {
	if !permit.ValidHolder(id) {
		return errID
	}
	c.Holder = id
	return nil
}

// replyAcquire gives limited, limit, remaining and wait_ms.
func replyAcquire(dst []byte, c *engine.Call) []byte {
	charge := &c.Charges[0]
	v := &charge.Verdict
	return appendIntegers(dst, oneIf(v.Denied), charge.Limit.Capacity, v.Remaining, waitMillis(v.Wait))
}

func replyRelease(dst []byte, c *engine.Call) []byte {
	return redcon.AppendInt(dst, oneIf(c.Charges[0].Verdict.Released))
}
