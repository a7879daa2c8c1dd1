package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/health"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
	"github.com/cellproxy/cellproxy/lua"
)

type checkCommand struct {
	Paths        []string `arg:"" name:"path" help:"Rule files, or folders of them, to be used together."`
	MergeDomains bool     `help:"Let one domain span several files, as for serve."`
}

// ruleErrors are printed as a compiler's are, with a file and a line at the start of each.
type ruleErrors struct{ error }

// loadRules prints any warnings.
func loadRules(options rules.Options, paths ...string) (*rules.Set, error) {
	set, warnings, err := options.Load(paths...)
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, warning)
	}
	if err != nil {
		return nil, ruleErrors{err}
	}
	return set, nil
}

func (c *checkCommand) Run() error {
	set, err := loadRules(rules.Options{MergeDomains: c.MergeDomains}, c.Paths...)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("ok: domains %d, rules %d\n", set.Domains(), set.Len())
	return err
}

type scriptCommand struct {
	Name string `arg:"" default:"throttle" enum:"throttle,limit,rl,permit,library" help:"One of ${enum}."`
}

func (c *scriptCommand) Run() error {
	text := lua.Library()
	if c.Name != "library" {
		text = script.Source(c.Name)
	}
	_, err := os.Stdout.WriteString(text)
	return err
}

type loadCommand struct {
	Upstream string `required:"" placeholder:"URL" help:"Redis, as for serve. In a cluster, every master is loaded."`
	Library  bool   `help:"Load the function library (Redis 7 or later), and not the scripts."`
	upstreamAccess
}

func (c *loadCommand) Run() error {
	tlsConfig, err := c.tlsConfig(slog.Default())
	if err != nil {
		return err
	}
	commands, names := [][]string{{"FUNCTION", "LOAD", "REPLACE", lua.Library()}}, []string{"library"}
	if !c.Library {
		commands, names = nil, nil
		for _, s := range script.Standalone {
			commands, names = append(commands, []string{"SCRIPT", "LOAD", script.Source(s.Name)}), append(names, s.Name)
		}
	}
	replies, err := upstream.Broadcast(upstream.Config{URL: c.Upstream, TLS: tlsConfig, PasswordFile: c.UpstreamPasswordFile}, commands)
	if err != nil {
		return err
	}
	for i, reply := range replies {
		fmt.Println(names[i], reply)
	}
	return nil
}

type healthCommand struct {
	Metrics string `placeholder:"ADDR" help:"The server's --metrics address."`
	Listen  string `default:"127.0.0.1:6380" placeholder:"ADDR" help:"The server's --listen address, which is tried where it has no --metrics."`
	Ready   bool   `help:"Ask /readyz, and not /healthz."`
}

func (c *healthCommand) Run() error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	var err error
	switch {
	case c.Metrics != "" && c.Ready:
		err = health.Get(ctx, c.Metrics, "/readyz")
	case c.Metrics != "":
		err = health.Get(ctx, c.Metrics, "/healthz")
	case c.Ready:
		err = errors.New("--ready needs --metrics, here and on the server")
	default:
		err = health.Dial(ctx, c.Listen)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Println("ok")
	return err
}
