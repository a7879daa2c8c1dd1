package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/cellproxy/cellproxy/internal/certs"
	"github.com/cellproxy/cellproxy/internal/secret"
	"github.com/cellproxy/cellproxy/internal/store/memory/snapshot"
	"github.com/cellproxy/cellproxy/proxy"
)

type serveCommand struct {
	Listen       string        `default:"127.0.0.1:6380" placeholder:"ADDR" help:"Where clients connect: host:port or unix:PATH. Default: ${default}."`
	Upstream     string        `placeholder:"URL" help:"Redis: host:port, redis://, rediss:// or unix://. Add ?master_name=NAME for Sentinel; a cluster is detected. Default: the embedded store."`
	Timeout      time.Duration `default:"1s" placeholder:"D" help:"The longest wait for a limiter decision. Default: ${default}."`
	OnOutage     string        `default:"error" enum:"error,allow,deny,local" placeholder:"POLICY" help:"What limiter calls get while Redis cannot decide: ${enum}. Default: ${default}."`
	SyncInterval time.Duration `placeholder:"D" help:"How long this proxy may answer for a hot or denied key by itself. Default: 0, exact."`
	Rules        string        `placeholder:"PATH" help:"A YAML file of rules for CL.CHECK and gateways, or a folder of them."`
	ClusterBatch string        `default:"slot" enum:"slot,node" placeholder:"SCOPE" help:"On a cluster, let one script call serve the keys of a slot, or of a whole node. Default: ${default}."`
	MergeDomains bool          `help:"Let one domain of the rules span several files."`
	AnnounceHost string        `placeholder:"HOST" help:"The host that cluster and Sentinel clients are told. Default: the address that each connected to."`

	Snapshot         string        `group:"Embedded store" placeholder:"FILE" help:"Keep the embedded store in this file, so that limits outlast a restart."`
	SnapshotInterval time.Duration `group:"Embedded store" default:"10s" placeholder:"D" help:"How often the snapshot is saved, and so the most that a kill forgets. Default: ${default}."`

	HTTPProxy   string `group:"HTTP proxy" name:"http-proxy" placeholder:"ADDR" help:"Apply --rules to the HTTP requests that come here, and pass them on to --backend."`
	Backend     string `group:"HTTP proxy" placeholder:"URL" help:"The application behind --http-proxy: http://, https:// or unix:PATH."`
	Domain      string `group:"HTTP proxy" placeholder:"NAME" help:"The rules' domain for --http-proxy. Default: the only one that has sources."`
	CORSOrigins string `group:"HTTP proxy" name:"cors-origins" placeholder:"ORIGIN,..." help:"Whose scripts may read a denial from --http-proxy, or * for all."`

	GRPC            string `group:"Gateways" name:"grpc" placeholder:"ADDR" help:"Serve Envoy's rate limit service here."`
	HTTP            string `group:"Gateways" name:"http" placeholder:"ADDR" help:"Serve /auth for nginx, Caddy and Traefik, and Envoy's /json, here."`
	TrustedProxies  string `group:"Gateways" placeholder:"CIDR,..." help:"Whose X-Forwarded-* headers /auth and --http-proxy believe. Default: loopback."`
	TokenFile       string `group:"Gateways" placeholder:"FILE" help:"Holds the bearer token for gateways on other hosts. Or set CELLPROXY_TOKEN."`
	ResponseHeaders bool   `group:"Gateways" help:"Have Envoy add RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset to responses."`
	DynamicMetadata bool   `group:"Gateways" help:"Return the descriptors and the rules' metadata to Envoy."`

	PasswordFile   string `group:"Security" placeholder:"FILE" help:"Holds the embedded store's password. Or set CELLPROXY_PASSWORD."`
	Unprotected    bool   `group:"Security" help:"Serve other hosts even where no password stands before the data."`
	TLSCert        string `group:"Security" name:"tls-cert" placeholder:"FILE" help:"Serve clients over TLS with this certificate. A renewed one is picked up."`
	TLSKey         string `group:"Security" name:"tls-key" placeholder:"FILE" help:"The key for --tls-cert."`
	TLSClientCA    string `group:"Security" name:"tls-client-ca" placeholder:"FILE" help:"Require client certificates from this authority."`
	upstreamAccess `group:"Security"`

	MaxClients    int `group:"Limits" default:"20000" placeholder:"N" help:"The most clients at once. Default: ${default}."`
	MaxKeys       int `group:"Limits" default:"16000000" placeholder:"N" help:"The most keys in the embedded store, or under --on-outage local. Default: ${default}."`
	MaxBufferedMB int `group:"Limits" name:"max-buffered-mb" default:"1024" placeholder:"N" help:"The most MiB of replies that wait for all clients to read them. Default: ${default}."`

	lifecycle
	LogFormat string     `group:"Operation" default:"text" enum:"text,json" placeholder:"FORMAT" help:"One of ${enum}. Default: ${default}."`
	LogLevel  slog.Level `group:"Operation" default:"info" placeholder:"LEVEL" help:"One of info,warn,error. Default: ${default}."`
}

type upstreamAccess struct {
	UpstreamCA           string `name:"upstream-ca" placeholder:"FILE" help:"Trust this authority for a rediss:// upstream, and not the system's."`
	UpstreamCert         string `placeholder:"FILE" help:"Present this certificate to Redis."`
	UpstreamKey          string `placeholder:"FILE" help:"The key for --upstream-cert."`
	UpstreamServerName   string `placeholder:"NAME" help:"Also accept a certificate for this name from Redis, besides its own name and --upstream's."`
	UpstreamPasswordFile string `placeholder:"FILE" help:"Holds the password for --upstream. It is read for each connection, so a token there can be renewed."`
}

// tlsConfig returns nil if no flag for TLS is set.
func (u upstreamAccess) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	config, err := certs.Client(certs.Files{Cert: u.UpstreamCert, Key: u.UpstreamKey, CA: u.UpstreamCA}, log)
	if err == nil && u.UpstreamServerName != "" {
		config = cmp.Or(config, new(tls.Config))
		config.ServerName = u.UpstreamServerName
	}
	return config, err
}

func (c *serveCommand) Run() error {
	config, err := c.config()
	if err != nil {
		return err
	}
	if c.Upstream != "" && c.HTTPProxy == "" { // that works more than it waits
		shareCores()
	}
	return c.run(config, proxy.Start)
}

func (c *serveCommand) config() (config proxy.Config, err error) {
	config = proxy.Config{
		Listen: c.Listen, Upstream: c.Upstream, Timeout: c.Timeout, OnOutage: c.OnOutage, SyncInterval: c.SyncInterval,
		Rules: c.Rules, MergeDomains: c.MergeDomains, ClusterBatch: c.ClusterBatch, AnnounceHost: c.AnnounceHost, Unprotected: c.Unprotected, UpstreamPasswordFile: c.UpstreamPasswordFile,
		GRPC: c.GRPC, HTTP: c.HTTP, TrustedProxies: c.TrustedProxies, ResponseHeaders: c.ResponseHeaders, DynamicMetadata: c.DynamicMetadata,
		HTTPProxy: c.HTTPProxy, Backend: c.Backend, Domain: c.Domain, CORSOrigins: c.CORSOrigins,
		Snapshot: c.Snapshot, MaxClients: c.MaxClients, MaxKeys: c.MaxKeys, MaxBuffered: int64(c.MaxBufferedMB) << 20, Log: c.logger(),
	}
	if c.Timeout <= 0 || c.MaxClients <= 0 || c.MaxKeys <= 0 || c.MaxBufferedMB <= 0 {
		return config, errors.New("--timeout, --max-clients, --max-keys and --max-buffered-mb must be above 0")
	}
	if c.SnapshotInterval <= 0 {
		return config, errors.New("--snapshot-interval must be above 0: to save only at shutdown, give a long one, such as 8760h")
	}
	if c.SnapshotInterval != snapshot.DefaultInterval { // an interval that is set needs a snapshot
		config.SnapshotInterval = c.SnapshotInterval
	}
	if config.Password, err = readSecret(passwordVariable, "--password-file", c.PasswordFile); err != nil {
		return config, err
	}
	if config.Token, err = readSecret(tokenVariable, "--token-file", c.TokenFile); err != nil {
		return config, err
	}
	if config.TLS, err = certs.Server(certs.Files{Cert: c.TLSCert, Key: c.TLSKey, CA: c.TLSClientCA}, config.Log); err != nil {
		return config, err
	}
	config.UpstreamTLS, err = c.tlsConfig(config.Log)
	return config, err
}

func (c *serveCommand) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// readSecret is for what has no flag of its own, which any user of the host could read.
func readSecret(variable, flag, file string) (string, error) {
	value := os.Getenv(variable)
	if file == "" {
		return value, nil
	}
	if value != "" {
		return "", fmt.Errorf("both %s and %s are set: keep one", variable, flag)
	}
	value, err := secret.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	return value, nil
}
