// Package proxy is the cellproxy server. It speaks Redis's protocol, decides
// CL.THROTTLE and the other limiter commands, and relays all else to a Redis.
// With no Redis it answers from its own memory.
package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// Config sets up a Server. The zero value serves the embedded store on
// 127.0.0.1:6380. docs/reference/operations.md describes each field under its flag.
type Config struct {
	// Listen is host:port, or unix:PATH.
	Listen string
	// Listener, if set, takes the place of Listen. Shutdown closes it.
	Listener net.Listener
	// TLS, if set, is for clients. Requiring their certificates counts as a password.
	TLS *tls.Config
	// Unprotected serves other hosts' clients even where no password is needed.
	Unprotected bool

	// Upstream is Redis's URL or host:port. Empty means the embedded store.
	Upstream string
	// UpstreamTLS adds to what a rediss:// Upstream implies.
	UpstreamTLS *tls.Config
	// UpstreamPasswordFile holds the password that Upstream lacks. It is read for each connection.
	UpstreamPasswordFile string
	// Timeout is the longest wait for a decision: a second by default.
	Timeout time.Duration
	// OnOutage is "error" (the default), "allow", "deny" or "local".
	OnOutage string
	// SyncInterval is how long the server may answer for a key by itself. 0 is exact.
	SyncInterval time.Duration
	// ClusterBatch is "slot" (the default), or "node" to let one script call serve
	// a node's keys across slots.
	ClusterBatch string
	// AnnounceHost is what cluster and Sentinel clients are told to connect to.
	// By default it is the address at which each reached the server.
	AnnounceHost string

	// Password is what clients of the embedded store must give.
	Password string
	// Snapshot is a file that keeps the embedded store across restarts. Start loads
	// it, and it is saved every SnapshotInterval (10 seconds by default) and by Shutdown.
	Snapshot         string
	SnapshotInterval time.Duration
	// Rules is the file or folder of rules for CL.CHECK.
	Rules string
	// MergeDomains lets one domain of the rules span several files.
	MergeDomains bool

	// GRPC is where to serve Envoy's rate limit service, and HTTP is where to serve
	// /json and /auth. Each is like Listen, needs Rules, and is off if empty.
	GRPC, HTTP string
	// HTTPProxy is where to serve as a reverse proxy that applies Rules, and Backend is the application
	// behind it: an http:// or https:// URL, or unix:PATH. Domain may be empty if only one has sources.
	HTTPProxy, Backend, Domain string
	// CORSOrigins are those whose scripts may read the HTTP proxy's own answers, with commas between.
	CORSOrigins string
	// Token is what gateways on other hosts must present.
	Token string
	// TrustedProxies are the peers whose X-Forwarded-* headers /auth and the HTTP proxy believe: networks
	// or addresses, with commas between. The default is loopback.
	TrustedProxies string
	// ResponseHeaders and DynamicMetadata add those to the answers of Envoy's service.
	ResponseHeaders, DynamicMetadata bool
	// DrainDelay is how long Shutdown serves gateways on, after their health checks have started to fail.
	DrainDelay time.Duration

	// MaxKeys caps the embedded store, or the state of the local outage policy:
	// 16 million by default.
	MaxKeys int
	// MaxClients is 20,000 by default. It is lowered to fit the limit on open files.
	MaxClients int
	// MaxBuffered caps the bytes of replies that wait for all clients to read
	// them: 1 GiB by default.
	MaxBuffered int64

	// Log is slog.Default() if nil.
	Log *slog.Logger
}

// maxBufferedEach caps the replies that wait for one client.
const maxBufferedEach = 64 << 20

// answersGateways reports whether gateways can ask about requests.
func (c *Config) answersGateways() bool { return c.GRPC != "" || c.HTTP != "" }

// hasGateways counts the HTTP proxy, which is a gateway of the server's own.
func (c *Config) hasGateways() bool { return c.answersGateways() || c.HTTPProxy != "" }

// complete fills in the defaults.
func (c *Config) complete() (policy.Mode, error) {
	c.Timeout = cmp.Or(c.Timeout, time.Second)
	c.MaxKeys = cmp.Or(c.MaxKeys, keyspace.DefaultMaxKeys)
	c.MaxClients = cmp.Or(c.MaxClients, 20_000)
	c.MaxBuffered = cmp.Or(c.MaxBuffered, 1<<30)
	c.Log = cmp.Or(c.Log, slog.Default())
	mode, err := policy.Parse(cmp.Or(c.OnOutage, "error"))
	switch {
	case err != nil:
		return 0, err
	case !slices.Contains([]string{"", "slot", "node"}, c.ClusterBatch):
		return 0, fmt.Errorf("unknown way to batch on a cluster, %q: use slot or node", c.ClusterBatch)
	case c.Timeout < 0 || c.SyncInterval < 0:
		return 0, errors.New("the timeout and the sync interval must not be negative")
	case c.MaxKeys < 0 || c.MaxClients < 0 || c.MaxBuffered < 0:
		return 0, errors.New("the caps on keys, clients and buffered replies must not be negative")
	case c.HTTPProxy != "" && c.Rules == "":
		return 0, errors.New("--http-proxy takes its limits from rules: name a file or a folder with --rules")
	case c.hasGateways() && c.Rules == "":
		return 0, errors.New("gateways are answered from rules: name a file or a folder with --rules")
	case c.Upstream != "" && c.Password != "":
		return 0, errors.New("a password is for the embedded store only: with an upstream, Redis checks each client's own, so remove it")
	case c.Upstream == "" && c.UpstreamPasswordFile != "":
		return 0, errors.New("there is a password file for an upstream, but no upstream: name one with --upstream")
	case c.Upstream == "" && c.UpstreamTLS != nil:
		return 0, errors.New("there are TLS settings for an upstream, but no upstream: name one with rediss://")
	case c.Snapshot != "" && c.Upstream != "":
		return 0, errors.New("a snapshot is for the embedded store only: with an upstream, Redis keeps the limits, so remove --snapshot or --upstream")
	case c.SnapshotInterval < 0:
		return 0, errors.New("the snapshot interval must not be negative")
	case c.Snapshot == "" && c.SnapshotInterval != 0:
		return 0, errors.New("there is a snapshot interval, but no snapshot: name a file with --snapshot")
	}
	return mode, nil
}
