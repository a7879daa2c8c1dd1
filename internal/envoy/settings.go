// Package envoy lets cellproxy stand in for envoyproxy/ratelimit. It reads that
// service's variables, and has its metrics and its /rlconfig.
package envoy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/cellproxy/cellproxy/internal/certs"
	"github.com/cellproxy/cellproxy/internal/door/gateway"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// Settings are what the variables ask for.
type Settings struct {
	// These are host:port. GRPC may be unix:PATH, and Prometheus is empty if it is off.
	GRPC, HTTP, Debug, Prometheus string
	PrometheusPath                string
	GRPCTLS                       *tls.Config

	Redis Redis
	// HealthFollowsRedis fails the health checks in any outage, and not only until Redis is first reached.
	HealthFollowsRedis bool
	// healthAwaitsRules fails them until the first update has come, and healthNeedsRules while there is no domain.
	healthAwaitsRules, healthNeedsRules bool

	// The rules come from ControlPlane, or if that is nil from RulesPath.
	ControlPlane *ControlPlane
	RulesPath    string
	Rules        rules.Options
	Service      gateway.Service

	nearLimitRatio float32
	// milliseconds is the unit of the response time, whose name says seconds either way.
	milliseconds bool
}

// Read takes variables as os.Environ gives them. It logs those that have no
// effect, and its error has a line for each that cannot be honoured.
func Read(environ []string, log *slog.Logger) (*Settings, error) {
	v := newVariables(environ)
	s := &Settings{
		GRPC: v.address("GRPC_HOST", "GRPC_PORT", 8081), HTTP: v.address("HOST", "PORT", 8080), Debug: v.address("DEBUG_HOST", "DEBUG_PORT", 6070),
		GRPCTLS: v.grpcTLS(log), Redis: v.redis(log), HealthFollowsRedis: v.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", false),
		RulesPath:      filepath.Join(v.text("RUNTIME_ROOT", "/srv/runtime_data/current"), v.text("RUNTIME_SUBDIRECTORY", ""), v.text("RUNTIME_APPDIRECTORY", "config")),
		Rules:          v.ruleOptions(),
		Service:        v.service(),
		PrometheusPath: v.text("PROMETHEUS_PATH", "/metrics"),
		nearLimitRatio: v.ratio("NEAR_LIMIT_RATIO", 0.8), milliseconds: v.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", false),
	}
	s.healthAwaitsRules, s.healthNeedsRules = !v.flag("FORCE_START_WITHOUT_INITIAL_CONFIG", false), v.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", false)
	s.Service.AllQuotas, s.Service.Strict = s.Rules.AllQuotas, !s.Rules.ChargeAlways
	s.Rules.Shadow = s.Service.Shadow
	if socket := v.text("GRPC_UDS", ""); socket != "" {
		s.GRPC = "unix:" + socket
	}
	if v.flag("USE_PROMETHEUS", false) {
		s.Prometheus = v.text("PROMETHEUS_ADDR", ":9090")
	}
	if backend := v.text("BACKEND_TYPE", "redis"); !strings.EqualFold(backend, "redis") {
		v.fail("BACKEND_TYPE is %q, but cellproxy has no Memcached: use redis", backend)
	}
	if s.ControlPlane = v.controlPlane(log); s.ControlPlane == nil {
		v.refuseRulesBeside(s.RulesPath)
	}
	for _, warning := range v.warnings() {
		log.Warn(warning)
	}
	return s, errors.Join(v.errors...)
}

// HealthyWith reports whether the health checks may pass with those rules.
func (s *Settings) HealthyWith(set *rules.Set) bool {
	switch {
	case s.healthNeedsRules:
		return set.Domains() > 0
	case s.healthAwaitsRules:
		return !set.Awaited()
	}
	return true
}

func (v *variables) address(hostName, portName string, usual int) string {
	host := strings.Trim(v.text(hostName, "0.0.0.0"), "[]")
	return net.JoinHostPort(host, fmt.Sprint(v.port(portName, usual)))
}

func (v *variables) ruleOptions() rules.Options {
	return rules.Options{
		ForGateway: true, AnyName: true, MergeDomains: v.flag("MERGE_DOMAIN_CONFIG", false),
		ChargeAlways: !v.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", false), AllQuotas: v.flag("QUOTA_MODE", false),
		CalendarMonths: v.flag("USE_CALENDAR_MONTH_RATE_LIMIT", false), KeyPrefix: v.text("CACHE_KEY_PREFIX", ""),
	}
}

func (v *variables) service() gateway.Service {
	s := gateway.Service{
		Only400: true, Shadow: v.flag("SHADOW_MODE", false), DynamicMetadata: v.flag("RESPONSE_DYNAMIC_METADATA", false),
		MaxConnectionAge:      v.duration("GRPC_MAX_CONNECTION_AGE", 24*time.Hour),
		MaxConnectionAgeGrace: v.duration("GRPC_MAX_CONNECTION_AGE_GRACE", time.Hour),
	}
	if v.flag("LIMIT_RESPONSE_HEADERS_ENABLED", false) {
		usual := gateway.DefaultHeaderNames
		s.Headers = &gateway.HeaderNames{
			Limit:     v.headerName("LIMIT_LIMIT_HEADER", usual.Limit),
			Remaining: v.headerName("LIMIT_REMAINING_HEADER", usual.Remaining),
			Reset:     v.headerName("LIMIT_RESET_HEADER", usual.Reset),
		}
	}
	return s
}

func (v *variables) headerName(name, usual string) string {
	header := v.text(name, usual)
	if !httpguts.ValidHeaderFieldName(header) {
		v.fail("%s is %q: give a header's name, such as %s", name, header, usual)
	}
	return header
}

func (v *variables) grpcTLS(log *slog.Logger) *tls.Config {
	if !v.flag("GRPC_SERVER_USE_TLS", false) {
		return nil
	}
	files := certs.Files{Cert: v.text("GRPC_SERVER_TLS_CERT", ""), Key: v.text("GRPC_SERVER_TLS_KEY", ""), CA: v.text("GRPC_CLIENT_TLS_CACERT", "")}
	name := v.text("GRPC_CLIENT_TLS_SAN", "")
	if files.Cert == "" || files.Key == "" {
		v.fail("GRPC_SERVER_USE_TLS is true: set GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY too")
		return nil
	}
	if name != "" && files.CA == "" {
		v.fail("GRPC_CLIENT_TLS_SAN is set, but no client is asked for a certificate: set GRPC_CLIENT_TLS_CACERT too")
	}
	config, err := certs.Server(files, log)
	if err != nil {
		v.fail("TLS for gRPC: %w", err)
		return nil
	}
	if name != "" {
		requireClientName(config, name)
	}
	return config
}

// requireClientName adds to a configuration from certs.Server.
func requireClientName(config *tls.Config, name string) {
	current := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		shared, err := current(hello)
		if err != nil {
			return nil, err
		}
		own := shared.Clone()
		own.VerifyConnection = func(state tls.ConnectionState) error { return state.PeerCertificates[0].VerifyHostname(name) }
		return own, nil
	}
}

// refuseRulesBeside fails for a file such as config.yaml beside the folder config. When
// it watches the root, the service takes that for one of the folder's.
func (v *variables) refuseRulesBeside(folder string) {
	if !v.flag("RUNTIME_WATCH_ROOT", true) {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(folder)) // loading the rules reports a failure
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(folder)+".") {
			v.fail("%q is beside the rules' folder, and would not be read: move it into %s, or away", entry.Name(), folder)
		}
	}
}

// inert has, for each variable that changes nothing here, the value that asks for nothing.
var inert = map[string]string{
	"USE_STATSD": "false", "USE_DOG_STATSD": "false", "DISABLE_STATS": "", "EXTRA_TAGS": "", "STATS_FLUSH_INTERVAL": "", "PROMETHEUS_MAPPER_YAML": "",
	"LOCAL_CACHE_SIZE_IN_BYTES": "0", "EXPIRATION_JITTER_MAX_SECONDS": "0",
	"REDIS_PERSECOND": "false", "REDIS_POOL_SIZE": "", "REDIS_POOL_ON_EMPTY_BEHAVIOR": "", "REDIS_CLUSTER_PIPELINE_PARALLELISM": "",
	"RUNTIME_IGNOREDOTFILES": "true", "TRACING_ENABLED": "false",
}

// inertPrefixes start the names of more of them. Kubernetes makes variables that
// start with REDIS_ for a Service called redis, so that alone will not do.
var inertPrefixes = []string{
	"STATSD_", "USE_DOG_STATSD_", "DOG_STATSD_", "MEMCACHE_", "CONFIG_GRPC_XDS_", "XDS_CLIENT_", "TRACING_",
	"REDIS_PERSECOND_", "REDIS_PIPELINE_", "REDIS_STARTUP_", "REDIS_TLS_", "REDIS_SENTINEL_AUTH",
	"GRPC_SERVER_TLS_", "GRPC_CLIENT_TLS_", "LIMIT_", "PROMETHEUS_ADDR", "RETRY_AFTER_",
}

// warnings names each of the service's variables that is set and was not read.
func (v *variables) warnings() (warnings []string) {
	for name, value := range v.values {
		idle, known := inert[name]
		if !known {
			known = slices.ContainsFunc(inertPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		}
		if known && !v.read[name] && !strings.EqualFold(strings.TrimSpace(value), idle) {
			warnings = append(warnings, name+" has no effect: "+whyInert(name))
		}
	}
	slices.Sort(warnings)
	return warnings
}

func whyInert(name string) string {
	switch {
	case strings.Contains(name, "STATS"), name == "EXTRA_TAGS":
		return "cellproxy has no statsd, so set USE_PROMETHEUS=true for metrics"
	case strings.HasPrefix(name, "REDIS_PERSECOND"):
		return "every limit is kept at REDIS_URL"
	case name == "RUNTIME_IGNOREDOTFILES":
		return "names that start with a dot are always skipped"
	}
	return "cellproxy has no such setting, or the feature that it belongs to is off"
}
