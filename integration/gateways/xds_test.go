package gateways

import (
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	xds "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	rlconfig "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

const xdsNode = "envoy-ratelimit"

// A controlPlane is go-control-plane's server, set up as Envoy Gateway sets it up.
type controlPlane struct {
	*testing.T
	addr string
	ca   *testredis.CA

	server    *grpc.Server
	snapshots cache.SnapshotCache
	refusal   atomic.Pointer[string] // the last
	refusals  atomic.Int64
}

func newControlPlane(t *testing.T) *controlPlane {
	return &controlPlane{T: t, addr: testredis.FreeAddr(t), ca: testredis.NewCA(t)}
}

// start begins with no snapshot, as a new process does.
func (p *controlPlane) start() {
	own := p.ca.ClientConfig(p.ca.Issue(p, "envoy-gateway"))
	secure := &tls.Config{Certificates: own.Certificates, ClientCAs: own.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(secure)), grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Minute}))
	p.server, p.snapshots = server, cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	noteRefusal := xds.CallbackFuncs{StreamRequestFunc: func(_ int64, request *discovery.DiscoveryRequest) error {
		if request.ErrorDetail != nil {
			p.refusal.Store(&request.ErrorDetail.Message)
			p.refusals.Add(1)
		}
		return nil
	}}
	discovery.RegisterAggregatedDiscoveryServiceServer(server, xds.NewServer(p.Context(), p.snapshots, noteRefusal))
	listener, err := net.Listen("tcp", p.addr)
	if err != nil {
		p.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	p.Cleanup(server.Stop)
}

// publish takes each resource in protobuf's text form.
func (p *controlPlane) publish(version string, configs ...string) {
	var resources []types.Resource
	for _, text := range configs {
		config := new(rlconfig.RateLimitConfig)
		if err := prototext.Unmarshal([]byte(text), config); err != nil {
			p.Fatal(err)
		}
		resources = append(resources, config)
	}
	snapshot, err := cache.NewSnapshot(version, map[resource.Type][]types.Resource{resource.RateLimitConfigType: resources})
	if err == nil {
		err = p.snapshots.SetSnapshot(p.Context(), xdsNode, snapshot)
	}
	if err != nil {
		p.Fatal(err)
	}
}

// follow starts a service with the variables that Envoy Gateway gives it, but for TLS on its own port.
func (p *controlPlane) follow(cmd *exec.Cmd, more ...string) *serviceProcess {
	own := p.ca.Issue(p, xdsNode)
	return startService(p.T, cmd, "/not/mounted", append([]string{
		"REDIS_URL=" + testredis.Start(p).Addr, "CONFIG_TYPE=GRPC_XDS_SOTW", "FORCE_START_WITHOUT_INITIAL_CONFIG=true",
		"CONFIG_GRPC_XDS_SERVER_URL=" + p.addr, "CONFIG_GRPC_XDS_NODE_ID=" + xdsNode, "CONFIG_GRPC_XDS_SERVER_USE_TLS=true",
		"CONFIG_GRPC_XDS_CLIENT_TLS_CERT=" + own.CertFile, "CONFIG_GRPC_XDS_CLIENT_TLS_KEY=" + own.KeyFile, "CONFIG_GRPC_XDS_SERVER_TLS_CACERT=" + p.ca.File,
	}, more...)...)
}

// namedRatelimit is the binary under the name that Envoy Gateway runs, with no arguments.
func namedRatelimit(t *testing.T) *exec.Cmd {
	link := filepath.Join(t.TempDir(), "ratelimit")
	if err := os.Symlink(harness.Command(t).Path, link); err != nil {
		t.Fatal(err)
	}
	return exec.Command(link)
}

func (s *serviceProcess) rlconfig(t *testing.T) string {
	return harness.Fetch(t, http.MethodGet, "http://"+s.debug+"/rlconfig", "").Body
}

func (s *serviceProcess) awaitRule(t *testing.T, text string) {
	t.Helper()
	harness.Eventually(t, "/rlconfig has "+text, func() bool { return strings.Contains(s.rlconfig(t), text) })
}

var longRoute = "httproute/a-namespace-with-a-long-name/a-route-with-a-long-name/rule/0/match/0/*_example_com"

// routeConfig is shaped as Envoy Gateway's are.
func routeConfig(count string) string {
	return `name: "d" domain: "d" descriptors { key: "` + longRoute + `" value: "` + longRoute + `"
		descriptors { key: "rule-0-match-0" rate_limit { unit: YEAR requests_per_unit: ` + count + ` } }
		descriptors { key: "masked_remote_address" value: "10.0.0.0/8" rate_limit { unit: YEAR } }
		descriptors { key: "free" value: "null" rate_limit { unlimited: true } } }`
}

func TestRulesComeByXDSThroughTheControlPlanesFailures(t *testing.T) {
	t.Parallel()
	plane := newControlPlane(t)
	s := plane.follow(namedRatelimit(t), "REDIS_TIMEOUT="+harness.Patience.String()) // which waits for its health
	service, route := harness.OverGRPC(t, s.grpc), longRoute+"="+longRoute
	user := route + " rule-0-match-0=ada"
	service.Expect(user, "-Unavailable...")

	plane.start()
	plane.publish("1", routeConfig("5"))
	s.awaitRule(t, longRoute+"_"+longRoute+".rule-0-match-0: unit=YEAR requests_per_unit=5")
	service.Expect(user, "OK: OK 4/5 YEAR", route+" masked_remote_address=10.0.0.0/8", "OVER: OVER 0/0 YEAR", route+" free=null", "OK: OK 4294967295")
	if got := s.metric(t, "rate_limit_total_hits", `key1="`+longRoute+"_"+longRoute+`"`, `key2="rule-0-match-0"`); got != 1 {
		t.Errorf("the series with the service's labels is %v", got)
	}
	if log := s.logs.String(); strings.Contains(log, "with a warning") || strings.Contains(log, "has no effect") {
		t.Errorf("the log is:\n%s", log)
	}

	plane.publish("2", routeConfig("9"), `name: "bad" domain: "e" descriptors { key: "k" rate_limit { requests_per_unit: 1 } }`)
	began := time.Now()
	harness.Eventually(t, "the update is refused twice", func() bool { return plane.refusals.Load() >= 2 })
	if cause := *plane.refusal.Load(); !strings.HasPrefix(cause, "bad:") || !strings.Contains(cause, "unit") {
		t.Errorf("the refusal says %q", cause)
	}
	if refusals, failed := plane.refusals.Load(), s.metric(t, "config_load_error"); refusals > 2+int64(time.Since(began).Seconds()) || failed != 1 {
		t.Errorf("one bad update made %d refusals and %v failed loads", refusals, failed)
	}
	service.Expect(user, "OK: OK 3/5 YEAR")

	lost := strings.Count(s.logs.String(), "no connection to the xDS server")
	plane.server.Stop()
	harness.Eventually(t, "the loss is logged", func() bool { return strings.Count(s.logs.String(), "no connection to the xDS server") > lost })
	service.Expect(user, "OK: OK 2/5 YEAR")

	// The new process's version 1 is not the old one's.
	plane.start()
	plane.publish("1", routeConfig("7"))
	s.awaitRule(t, "requests_per_unit=7")
	service.Expect(user, "OK: OK 3/7 YEAR")

	plane.publish("2")
	harness.Eventually(t, "no rule is left", func() bool { return s.rlconfig(t) == "" })
	service.Expect(user, "OK: OK -")
}

func TestHealthCanWaitForRulesByXDS(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"FORCE_START_WITHOUT_INITIAL_CONFIG=false", "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true"} {
		plane := newControlPlane(t)
		plane.start()
		// follow returns once the service is healthy.
		time.AfterFunc(1500*time.Millisecond, func() { plane.publish("1", routeConfig("5")) })
		if s := plane.follow(namedRatelimit(t), variable); s.rlconfig(t) == "" {
			t.Errorf("with %s, it is healthy with no rules", variable)
		}
	}
}

func TestAControlPlaneFromAnotherAuthorityIsNotFollowed(t *testing.T) {
	t.Parallel()
	plane := newControlPlane(t)
	plane.start()
	plane.publish("1", routeConfig("5"))
	s := plane.follow(namedRatelimit(t), "CONFIG_GRPC_XDS_SERVER_TLS_CACERT="+testredis.NewCA(t).File)
	harness.Eventually(t, "the cause is logged", func() bool { return strings.Contains(s.logs.String(), "unknown authority") })
	if got := s.rlconfig(t); got != "" {
		t.Errorf("it has the rules %s", got)
	}
}
