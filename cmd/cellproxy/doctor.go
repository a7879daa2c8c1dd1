package main

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cellproxy/cellproxy/internal/doctor"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

type doctorCommand struct {
	Upstream  string        `required:"" placeholder:"URL" help:"Redis, as for serve, with the user and password that the application has."`
	KeyPrefix string        `placeholder:"TEXT" help:"Start the test keys with this, for a user who may use only some keys."`
	Wait      time.Duration `default:"3s" placeholder:"D" help:"The longest wait for a connection or a reply. Default: ${default}."`
	upstreamAccess
}

func (c *doctorCommand) Run() error {
	tlsConfig, err := c.tlsConfig(slog.Default())
	if err != nil {
		return err
	}
	report, err := doctor.Examine(upstream.Config{URL: c.Upstream, TLS: tlsConfig, PasswordFile: c.UpstreamPasswordFile, Timeout: c.Wait}, c.KeyPrefix)
	if err != nil {
		return err
	}
	fmt.Print(report)
	if report.Failed() {
		return errors.New("limiting would not work with these settings: see each FAIL above")
	}
	_, err = fmt.Println("Limiting will work.")
	return err
}
