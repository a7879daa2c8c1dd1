package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/cellproxy/cellproxy/internal/activation"
	"github.com/cellproxy/cellproxy/internal/store/memory/snapshot"
	"github.com/cellproxy/cellproxy/proxy"
)

// lifecycle is what serve and envoy share: the metrics' port, and the signals.
type lifecycle struct {
	Metrics         string        `group:"Operation" placeholder:"ADDR" help:"Serve /metrics, /healthz and /readyz here."`
	ShutdownTimeout time.Duration `group:"Operation" default:"5s" placeholder:"D" help:"The longest wait for calls in flight after SIGTERM. Default: ${default}."`
	DrainDelay      time.Duration `group:"Operation" default:"1s" placeholder:"D" help:"With gateways, how long to serve on after SIGTERM has failed the health checks. Default: ${default}."`
}

// run serves until SIGTERM.
func (l *lifecycle) run(config proxy.Config, start func(proxy.Config) (*proxy.Server, error)) (err error) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt, syscall.SIGHUP)
	var web net.Listener
	if config.Listener, web, err = activation.Listeners(); err != nil {
		return err
	}
	if web == nil && l.Metrics != "" {
		if web, err = net.Listen("tcp", l.Metrics); err != nil {
			return fmt.Errorf("%w: give --metrics a free host:port", err)
		}
	}
	config.DrainDelay = l.DrainDelay
	server, err := start(config)
	if err != nil {
		return err
	}
	if web != nil {
		config.Log.Info("serving metrics and health", "addr", web.Addr().String())
		webServer := &http.Server{
			Handler: server.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
			ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
		}
		go func() { _ = webServer.Serve(web) }() // until the process ends
	}
	for <-signals == syscall.SIGHUP {
		server.ReloadRules()
	}
	config.Log.Info("shutting down")
	signal.Reset(syscall.SIGTERM, os.Interrupt) // a second one ends the process at once
	timeout := l.ShutdownTimeout
	if server.GRPCAddr() != nil || server.HTTPAddr() != nil || server.HTTPProxyAddr() != nil {
		timeout += l.DrainDelay
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err = server.Shutdown(ctx)
	if errors.Is(err, snapshot.ErrLastSave) {
		return err
	}
	if err != nil {
		config.Log.Warn("closed connections that were still busy after --shutdown-timeout")
	}
	return nil
}

// shareCores leaves half the cores to the application and to Redis. Before a Redis,
// the proxy waits more than it works, and Go's idle threads would spin on theirs.
func shareCores() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, min(runtime.GOMAXPROCS(0), runtime.NumCPU()/2)))
	}
}
