// Package command turns the limiter commands into engine calls, and their
// verdicts into replies.
package command

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A Command is a limiter command. Its row in the table is all that the doors,
// the metrics and COMMAND need to know of it.
type Command struct {
	module.Command
	// parse adds to an empty call, from the arguments after the name. A command
	// that is not Keyed gets its keys from the rules, so its set is never nil.
	parse func(args []string, set *rules.Set, c *engine.Call) error
	// reply appends the verdicts, in a form that is the same in RESP2 and RESP3.
	reply func(dst []byte, c *engine.Call) []byte
	// report takes its place for a command that inspects, resets or overrides limits: see engine.Admin.
	report func(c *engine.Call) resp.Value
	// errorPrefix, if set, takes the place of ERR before errors that have no code of Redis's.
	errorPrefix string
	// leased says that --sync-interval covers it.
	leased bool
	// Overrides says that it changes what rules make of a request. So its call must be
	// decided before a door reads another kind of command.
	Overrides bool
}

var table = []*Command{
	{Command: module.Command{Name: "cl.throttle", Keyed: true}, parse: parseThrottle, reply: replyThrottle, errorPrefix: ThrottleErrorPrefix, leased: true},
	{Command: module.Command{Name: "cl.limit", Keyed: true, Keys: limitKeys}, parse: parseLimit, reply: replyLimit},
	{Command: module.Command{Name: "cl.check"}, parse: parseCheck, reply: replyLimit},
	{Command: module.Command{Name: "cl.settle"}, parse: parseSettle, reply: replyLimit},
	smyteCommand{unit: 1000, takes: true}.named("rl.reduce"),
	smyteCommand{unit: 1000}.named("rl.get"),
	smyteCommand{unit: 1000, takes: true, session: true}.named("rl.sessionize"),
	smyteCommand{unit: 1, takes: true}.named("rl.preduce"),
	smyteCommand{unit: 1}.named("rl.pget"),
	smyteCommand{unit: 1, takes: true, session: true}.named("rl.psessionize"),
	{Command: module.Command{Name: "cl.acquire", Keyed: true}, parse: parseAcquire, reply: replyAcquire},
	{Command: module.Command{Name: "cl.release", Keyed: true}, parse: parseRelease, reply: replyRelease},
	{Command: module.Command{Name: "cl.explain", Inspects: true}, parse: parseExplain, report: reportExplain},
	{Command: module.Command{Name: "cl.reset"}, parse: parseReset, report: reportReset},
	{Command: module.Command{Name: "cl.override"}, parse: parseOverride, report: reportOK, Overrides: true},
	{Command: module.Command{Name: "cl.ban"}, parse: parseBan, report: reportOK, Overrides: true},
	{Command: module.Command{Name: "cl.lift"}, parse: parseLift, report: reportLift, Overrides: true},
	{Command: module.Command{Name: "cl.overrides", Inspects: true}, parse: parseOverrides, report: reportListing},
	{Command: module.Command{Name: "cl.usage", Inspects: true}, parse: parseUsage, report: reportListing},
}

// Described is the table, and CL.TOP, as COMMAND shows them.
var Described module.Commands

var byName = map[string]*Command{}

func init() {
	for _, c := range table {
		byName[c.Name] = c
		Described = append(Described, c.Command)
	}
	Described = append(Described, topCommand.Command)
}

// Find returns the limiter command with a name in lower case, or nil.
func Find(name []byte) *Command { return byName[string(name)] }

// Labels are those of the calls that the meter counts.
func Labels() (labels []string) {
	for _, c := range table {
		if c.report == nil {
			labels = append(labels, c.Name)
		}
	}
	return labels
}

// ErrTooLarge refuses a request that is not held whole.
var ErrTooLarge = fmt.Errorf("the request is over cellproxy's limit of %d MiB or %d arguments: send less", resp.MaxHeld>>20, resp.MaxArgs)

// Read sets c from a request. If the arguments are bad, c has an Err and no
// charges. Its keys are views of the request. set is nil where there are no rules.
func (cmd *Command) Read(req *resp.Request, set *rules.Set, c *engine.Call) {
	c.Reset()
	if cmd.report != nil {
		c.Admin = new(engine.Admin)
	}
	var err error
	switch {
	case req.Left > 0:
		err = ErrTooLarge
	case set == nil && !cmd.Keyed:
		// Allowing everything would hide a forgotten flag.
		err = argumentError("ERR " + strings.ToUpper(cmd.Name) + " needs rules: start cellproxy with --rules")
	default:
		err = cmd.parse(req.Args[1:], set, c)
	}
	if err != nil {
		admin := c.Admin
		c.Reset()
		c.Admin = admin
	}
	c.Label, c.Leasable, c.Err = cmd.Name, cmd.leased, err
}

// AppendReply appends the reply to a call that has been through the engine, in protocol 2 or 3.
func (cmd *Command) AppendReply(dst []byte, c *engine.Call, protocol int) []byte {
	if c.Err != nil {
		return redcon.AppendError(dst, cmd.ErrorText(c.Err))
	}
	if cmd.report != nil {
		return cmd.report(c).Append(dst, protocol)
	}
	return cmd.reply(dst, c)
}

// An argumentError is a whole error reply.
type argumentError string

func (e argumentError) Error() string { return string(e) }

// ErrorText is the command's error reply for err.
func (cmd *Command) ErrorText(err error) string {
	// Redis names the script call that stood in for the command.
	if rest, ok := strings.CutPrefix(err.Error(), "ERR Can't execute 'eval"); ok {
		return "ERR Can't execute '" + cmd.Name + strings.TrimPrefix(rest, "sha")
	}
	switch err.(type) { //nolint:errorlint // a wrapped reply is only a cause
	case argumentError, rediserr.Reply, algorithm.ForeignError:
		return err.Error()
	}
	if errors.Is(err, cell.ErrWrongType) {
		return err.Error()
	}
	return cmp.Or(cmd.errorPrefix, "ERR ") + err.Error()
}
