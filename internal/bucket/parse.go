package bucket

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/call"
	"github.com/cellproxy/cellproxy/internal/limits/wire"
)

const errUsage call.Error = "ERR wrong number of arguments: give key max refilltime [REFILL n] [TAKE n] [AT time] [STRICT]"

// maxArgs is a command with every option.
const maxArgs = 10

type command struct {
	unit           int64 // of its times, in milliseconds
	takes, session bool
}

var commands = map[string]command{
	"rl.get":         {unit: 1000},
	"rl.reduce":      {unit: 1000, takes: true},
	"rl.sessionize":  {unit: 1000, takes: true, session: true},
	"rl.pget":        {unit: 1},
	"rl.preduce":     {unit: 1, takes: true},
	"rl.psessionize": {unit: 1, takes: true, session: true},
}

// Parse sets c.Op to a call.Command, from a command's name in lower case and
// the arguments after it. src/rl.lua makes the same checks in the same order.
func Parse(name string, args []string, c *call.Call) (err error) {
	cmd, known := commands[name]
	if !known {
		return wire.Unknown("command", name, "RL.REDUCE, RL.GET, RL.SESSIONIZE, RL.PREDUCE, RL.PGET or RL.PSESSIONIZE")
	}
	if len(args) < 3 || len(args) > maxArgs {
		return errUsage
	}
	o := &op{take: wire.Flag(cmd.takes), at: wire.NoTime, strict: cmd.session, withSession: cmd.session}
	if o.max, err = wire.Integer("max", args[1], 1, wire.MaxInteger); err != nil {
		return err
	}
	if o.refillTime, err = cmd.time("refilltime", args[2], 1, wire.MaxSpan); err != nil {
		return err
	}
	o.refill = o.max
	for rest := args[3:]; len(rest) > 0; {
		if rest, err = cmd.option(o, rest); err != nil {
			return err
		}
	}
	o.key[0], c.Op = strings.Clone(args[0]), o
	return nil
}

// option reads the first option in args. As in Smyte's server, a repeated one
// replaces the earlier, and a command that only looks ignores STRICT.
func (cmd command) option(o *op, args []string) (rest []string, err error) {
	name := args[0]
	switch {
	case wire.Is(name, "STRICT"):
		o.strict = true
		return args[1:], nil
	case !wire.Is(name, "REFILL") && !wire.Is(name, "TAKE") && !wire.Is(name, "AT"):
		return nil, wire.Unknown("option", name, "REFILL, TAKE, AT or STRICT")
	case len(args) < 2:
		return nil, wire.NoValue(strings.ToUpper(name))
	case wire.Is(name, "REFILL"):
		o.refill, err = wire.Integer("REFILL", args[1], 1, wire.MaxInteger)
	case wire.Is(name, "AT"):
		o.at, err = cmd.time("AT", args[1], 0, wire.MaxInteger)
	case cmd.takes:
		o.take, err = wire.Integer("TAKE", args[1], 0, wire.MaxInteger)
	default:
		err = call.Error("ERR TAKE does not go with a command that only looks: use RL.REDUCE or RL.PREDUCE")
	}
	return args[2:], err
}

// time reads an argument in the command's unit, of at most the given milliseconds.
func (cmd command) time(name, text string, least, most int64) (int64, error) {
	n, err := wire.Integer(name, text, least, most/cmd.unit)
	return n * cmd.unit, err
}
