package command

import (
	"strings"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is Smyte's RL.* commands. rl.lua in package script makes the same checks in the same order.

const errSmyteUsage argumentError = "ERR wrong number of arguments: give key max refilltime [REFILL n] [TAKE n] [AT time] [STRICT]"

// maxSmyteArgs is a command with every option.
const maxSmyteArgs = 10

type smyteCommand struct {
	unit           int64 // of its times, in milliseconds
	takes, session bool
}

func (cmd smyteCommand) named(name string) *Command {
	return &Command{Command: module.Command{Name: name, Keyed: true}, parse: cmd.parse, reply: cmd.reply}
}

func (cmd smyteCommand) parse(args []string, _ *rules.Set, c *engine.Call) (err error) {
	if len(args) < 3 || len(args) > maxSmyteArgs {
		return errSmyteUsage
	}
	limit := algorithm.Limit{Algorithm: smyte.Algorithm}
	if limit.Capacity, err = integer("max", args[1], 1, algorithm.MaxInteger); err != nil {
		return err
	}
	if limit.Period, err = cmd.time("refilltime", args[2], 1, algorithm.MaxSpan); err != nil {
		return err
	}
	limit.Refill, c.Strict = limit.Capacity, cmd.session
	charge := c.Add(args[0], limit, 0)
	if cmd.takes {
		charge.Cost = 1
	}
	for rest := args[3:]; len(rest) > 0 && err == nil; {
		rest, err = cmd.option(c, rest)
	}
	return err
}

// option reads the first option in args. As in Smyte's server, a repeated one
// replaces the earlier, and a command that only looks ignores STRICT.
func (cmd smyteCommand) option(c *engine.Call, args []string) (rest []string, err error) {
	name, charge := args[0], &c.Charges[0]
	switch {
	case is(name, "STRICT"):
		c.Strict = true
		return args[1:], nil
	case !is(name, "REFILL") && !is(name, "TAKE") && !is(name, "AT"):
		return nil, unknown("option", name, "REFILL, TAKE, AT or STRICT")
	case len(args) < 2:
		return nil, noValue(strings.ToUpper(name))
	case is(name, "REFILL"):
		charge.Limit.Refill, err = integer("REFILL", args[1], 1, algorithm.MaxInteger)
	case is(name, "AT"):
		c.Replay = true
		c.At, err = cmd.time("AT", args[1], 0, algorithm.MaxInteger)
	case cmd.takes:
		charge.Cost, err = integer("TAKE", args[1], 0, algorithm.MaxInteger)
	default:
		err = argumentError("ERR TAKE does not go with a command that only looks: use RL.REDUCE or RL.PREDUCE")
	}
	return args[2:], err
}

// time reads an argument in the command's unit, of at most the given milliseconds.
func (cmd smyteCommand) time(name, text string, least, most int64) (int64, error) {
	n, err := integer(name, text, least, most/cmd.unit)
	return n * cmd.unit, err
}

func (cmd smyteCommand) reply(dst []byte, c *engine.Call) []byte {
	v := &c.Charges[0].Verdict
	if cmd.session {
		return appendIntegers(dst, v.Found, v.Session)
	}
	return redcon.AppendInt(dst, v.Found)
}
