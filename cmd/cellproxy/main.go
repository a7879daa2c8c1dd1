// Cellproxy serves CL.THROTTLE and other rate limiters, on stock Redis or from memory.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/cellproxy/cellproxy/internal/version"
)

const description = `Redis-cell's CL.THROTTLE, and other rate limiters, on stock Redis.

Point an application at cellproxy in place of Redis. With --upstream, every other command is relayed to that Redis; without it, limits are kept in memory.`

type commands struct {
	Serve  serveCommand  `cmd:"" default:"withargs" help:"Serve clients. This is the default."`
	Envoy  envoyCommand  `cmd:"" help:"Serve in place of envoyproxy/ratelimit, by its variables."`
	Check  checkCommand  `cmd:"" help:"Validate rule files; the exit status is 1 on an error."`
	Script scriptCommand `cmd:"" help:"Print a Lua script, or the function library."`
	Load   loadCommand   `cmd:"" help:"Load the scripts, or the function library, into a Redis."`
	Doctor doctorCommand `cmd:"" help:"Find out whether a Redis will do; the exit status is 1 if limiting would not work."`
	Health healthCommand `cmd:"" help:"Ask a running cellproxy how it is; the exit status is 1 if it is not well."`
	Replay replayCommand `cmd:"" help:"Run a log through rules, in memory, and report what they would deny."`

	Explain explainCommand `cmd:"" help:"Show the limits that apply to a caller and how they stand, or why none does."`
	Reset   resetCommand   `cmd:"" help:"Remove a caller's counters."`
	Top     topCommand     `cmd:"" help:"Watch rates, rules and the most denied keys."`

	Override  overrideCommand  `cmd:"" help:"Change one limit for one caller."`
	Ban       banCommand       `cmd:"" help:"Deny a caller, or a network, for some time."`
	Lift      liftCommand      `cmd:"" help:"Remove a caller's overrides and bans."`
	Overrides overridesCommand `cmd:"" help:"List a domain's overrides and bans."`
	Usage     usageCommand     `cmd:"" help:"List how much of their limits a domain's callers have used."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	logging.Disable() // go-redis's errors reach us as values, so its own log lines would only repeat them
	trimVariables()
	args := trimArguments(os.Args[1:])
	if filepath.Base(os.Args[0]) == "ratelimit" { // the name of Envoy's service, by which its deployments run it
		args = append([]string{"envoy"}, args...)
	}
	command, err := newParser(new(commands)).Parse(args)
	if err != nil {
		exit(2, fmt.Errorf("%w: see cellproxy --help", err))
	}
	if err := command.Run(); err != nil {
		exit(1, err)
	}
}

func newParser(into *commands) *kong.Kong {
	return kong.Must(into, kong.Name("cellproxy"), kong.Description(description), kong.PostBuild(ignoreCase),
		kong.DefaultEnvars("CELLPROXY"), kong.Vars{"version": "cellproxy " + version.String()}, kong.Help(help))
}

// userinfo finds a URL's password. An error repeats a URL that was given to the wrong flag, or to none.
var userinfo = regexp.MustCompile(`(://)\S*@|(password=)[^\s&]*`)

func exit(status int, err error) {
	if !errors.As(err, new(ruleErrors)) {
		err = fmt.Errorf("cellproxy: %w", err)
	}
	fmt.Fprintln(os.Stderr, userinfo.ReplaceAllString(err.Error(), "$1$2..."))
	os.Exit(status)
}

// help follows the list of commands with the flags of the default one.
func help(options kong.HelpOptions, ctx *kong.Context) error {
	options.Compact = true
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil || ctx.Selected() != nil {
		return err
	}
	serve, err := kong.Trace(ctx.Kong, []string{"serve"})
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(ctx.Stdout)
	return kong.DefaultHelpPrinter(options, serve)
}
