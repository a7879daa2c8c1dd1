package main

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/proxy"
)

type envoyCommand struct {
	Listen         string        `env:"-" placeholder:"ADDR" help:"Also serve Redis's protocol here, for explain, reset and top."`
	Timeout        time.Duration `placeholder:"D" help:"The longest wait for a decision. Default: REDIS_TIMEOUT, or 1s."`
	OnOutage       string        `default:"error" enum:"error,allow,deny,local" placeholder:"POLICY" help:"What calls get while Redis cannot decide: ${enum}. Default: ${default}."`
	ClusterBatch   string        `default:"slot" enum:"slot,node" placeholder:"SCOPE" help:"As for serve."`
	TrustedProxies string        `placeholder:"CIDR,..." help:"As for serve."`
	lifecycle
}

func (c *envoyCommand) Help() string {
	return "Its settings are the variables of envoyproxy/ratelimit, such as REDIS_URL and RUNTIME_ROOT."
}

func (c *envoyCommand) Run() error {
	log, err := envoyLogger()
	if err != nil {
		return err
	}
	config := proxy.Config{Listen: c.Listen, Timeout: c.Timeout, OnOutage: c.OnOutage, ClusterBatch: c.ClusterBatch, TrustedProxies: c.TrustedProxies, Log: log}
	shareCores()
	return c.run(config, func(config proxy.Config) (*proxy.Server, error) { return proxy.StartEnvoy(config, os.Environ()) })
}

var envoyLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "": slog.LevelWarn, "warn": slog.LevelWarn,
	"warning": slog.LevelWarn, "error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

// envoyLogger gives JSON lines the service's names for the time and the message.
func envoyLogger() (*slog.Logger, error) {
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	level, known := envoyLevels[word("LOG_LEVEL")]
	if !known {
		return nil, fmt.Errorf("LOG_LEVEL is %q: use debug, info, warn or error", word("LOG_LEVEL"))
	}
	options := &slog.HandlerOptions{Level: level}
	if word("LOG_FORMAT") != "json" {
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	}
	options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.TimeKey:
			a.Key = "@timestamp"
		case slog.MessageKey:
			a.Key = "@message"
		case slog.LevelKey:
			a.Value = slog.StringValue(strings.Replace(strings.ToLower(a.Value.String()), "warn", "warning", 1))
		}
		return a
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
}
