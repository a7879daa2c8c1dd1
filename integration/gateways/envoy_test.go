package gateways

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// A serviceProcess is `cellproxy envoy`, or the service that it stands in for.
type serviceProcess struct {
	*exec.Cmd
	logs                          *harness.Logs
	grpc, http, debug, prometheus string
}

// runtimeFolder lays rules out as Kubernetes mounts a ConfigMap, under a name that says nothing of YAML.
func runtimeFolder(t *testing.T, rules string) (root string) {
	root = t.TempDir()
	config := filepath.Join(root, "ratelimit", "config")
	harness.SaveFile(t, filepath.Join(config, "..2027_01_01", "rules"), rules)
	for link, target := range map[string]string{"..data": "..2027_01_01", "rules": "..data/rules"} {
		if err := os.Symlink(target, filepath.Join(config, link)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// startService gives cmd the variables of Istio's sample, but on loopback, and then some more.
func startService(t *testing.T, cmd *exec.Cmd, root string, more ...string) *serviceProcess {
	t.Helper()
	s := &serviceProcess{Cmd: cmd, logs: new(harness.Logs), grpc: testredis.FreeAddr(t), http: testredis.FreeAddr(t), debug: testredis.FreeAddr(t), prometheus: testredis.FreeAddr(t)}
	cmd.Env = []string{
		"LOG_LEVEL=debug", "REDIS_SOCKET_TYPE=tcp", "USE_STATSD=false",
		"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false", "RUNTIME_IGNOREDOTFILES=true",
		"USE_PROMETHEUS=true", "PROMETHEUS_ADDR=" + s.prometheus,
	}
	for prefix, addr := range map[string]string{"": s.http, "GRPC_": s.grpc, "DEBUG_": s.debug} {
		host, port, _ := net.SplitHostPort(addr)
		cmd.Env = append(cmd.Env, prefix+"HOST="+host, prefix+"PORT="+port)
	}
	cmd.Env, cmd.Stderr = append(cmd.Env, more...), s.logs
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the log of %s:\n%.4000s", cmd.Path, s.logs)
		}
	})
	harness.Eventually(t, "it is healthy", func() bool { return harness.Fetch(t, http.MethodGet, "http://"+s.http+"/healthcheck", "").Body == "OK" })
	return s
}

func startEnvoyCommand(t *testing.T, rules string, more ...string) *serviceProcess {
	return startService(t, harness.Command(t, "envoy", "--timeout", harness.Patience.String()), runtimeFolder(t, rules), more...)
}

func (s *serviceProcess) metric(t *testing.T, name string, labels ...string) float64 {
	return harness.SumSeries(harness.Fetch(t, http.MethodGet, "http://"+s.prometheus+"/metrics", "").Body, "ratelimit_service_"+name, labels...)
}

const envoyRules = `
domain: d
descriptors:
  - {key: PATH, value: /, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: PATH, rate_limit: {unit: year, requests_per_unit: 10}}
  - {key: plan, value: free, descriptors: [{key: user, rate_limit: {unit: month, requests_per_unit: 5}}]}
`

func TestEnvoyCommandStandsInForIstiosSample(t *testing.T) {
	t.Parallel()
	root := runtimeFolder(t, envoyRules)
	s := startService(t, harness.Command(t, "envoy", "--timeout", harness.Patience.String(), "--drain-delay", "1h"), root, "REDIS_URL="+testredis.Start(t).Addr, "LOG_FORMAT=json")
	harness.OverGRPC(t, s.grpc).Expect(
		"PATH=/", "OK: OK 0/1 YEAR",
		// A denied request is charged to every limit.
		"PATH=/ AND PATH=/a hits:9", "OVER: OVER 0/1 YEAR, OK 1/10 YEAR",
		"plan=free user=u", "OK: OK 4/5 MONTH",
	)
	harness.OverJSON(t, s.http).Expect("PATH=/a", "OK: OK 0/10 YEAR", manyDescriptors("PATH", 257), "-400: ...")
	for name, want := range map[[3]string]float64{
		{"rate_limit_total_hits", `domain="d"`, `key1="PATH"`}: 10, {"rate_limit_near_limit", `key1="PATH"`}: 2, {"rate_limit_over_limit", `key1="PATH_/"`}: 1,
		{"rate_limit_within_limit", `key1="plan_free"`, `key2="user"`}: 1, {"should_rate_limit_error", `err_type="service_error"`}: 1,
		{"total_requests", `grpc_method="ShouldRateLimit"`}: 3, {"response_time_seconds_count"}: 3, {"config_load_success"}: 1,
	} {
		if got := s.metric(t, name[0], name[1:]...); got != want {
			t.Errorf("%v is %v, want %v", name, got, want)
		}
	}

	harness.SaveFile(t, filepath.Join(root, "ratelimit/config/more.txt"), "domain: e\ndescriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 7}}]\n")
	harness.Eventually(t, "/rlconfig has the new file", func() bool {
		return strings.Contains(harness.Fetch(t, http.MethodGet, "http://"+s.debug+"/rlconfig", "").Body, "e.k: unit=DAY requests_per_unit=7, shadow_mode: false, quota_mode: false\n")
	})
	if log := s.logs.String(); !strings.Contains(log, `"level":"warning","@message":"like Envoy's service, this serves anyone`) || strings.Contains(log, "has no effect") {
		t.Errorf("the log is:\n%s", log)
	}

	_ = s.Process.Signal(syscall.SIGTERM)
	harness.Eventually(t, "the health checks fail", func() bool {
		response, _ := healthpb.NewHealthClient(harness.DialGRPC(t, s.grpc)).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
		return response.GetStatus() == healthpb.HealthCheckResponse_NOT_SERVING && harness.Fetch(t, http.MethodGet, "http://"+s.http+"/healthcheck", "").Status == 500
	})
	harness.OverGRPC(t, s.grpc).Expect("PATH=/b", "OK: OK 9/10 YEAR")
}

func TestEnvoyCommandHonoursTheVariablesThatChangeLimits(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	start := func(more ...string) *serviceProcess {
		return startEnvoyCommand(t, envoyRules, append(more, "REDIS_URL="+server.Addr)...)
	}
	harness.OverGRPC(t, start("CACHE_KEY_PREFIX=a:", "SHADOW_MODE=true").grpc).Expect("PATH=/ hits:2", "OK: OVER 0/1 YEAR")
	harness.OverGRPC(t, start("CACHE_KEY_PREFIX=b:", "QUOTA_MODE=true").grpc).Expect(
		"PATH=/ hits:2 AND PATH=/a", "OK: OVER 0/1 YEAR, OK 9/10 YEAR", "PATH=/ AND none=a", "OK: OVER 0/1 YEAR, OK -", "PATH=/", "OVER: OVER 0/1 YEAR")
	harness.OverGRPC(t, start("CACHE_KEY_PREFIX=c:", "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true").grpc).Expect(
		"PATH=/ hits:2 AND PATH=/a", "OVER: OVER 0/1 YEAR, OK 10/10 YEAR",
		// A gateway checks with no hits, and reports the cost afterwards. The report that does not fit still counts.
		"PATH=/a hits:0", "OK: OK 10/10 YEAR", "PATH=/a hits:6", "OK: OK 4/10 YEAR",
		"PATH=/a hits:0", "OK: OK 4/10 YEAR", "PATH=/a hits:6", "OVER: OVER 0/10 YEAR",
		"PATH=/a hits:0", "OVER: OVER 0/10 YEAR", "PATH=/ hits:0", "OVER: OVER 0/1 YEAR")
	harness.OverGRPC(t, startEnvoyCommand(t, envoyRules+"---\ndomain: d\ndescriptors: [{key: more, rate_limit: {unit: year, requests_per_unit: 3}}]\n",
		"REDIS_URL="+server.Addr, "MERGE_DOMAIN_CONFIG=true").grpc).Expect("more=a AND PATH=/", "OK: OK 2/3 YEAR, OK 0/1 YEAR")

	s := start("USE_CALENDAR_MONTH_RATE_LIMIT=true", "LIMIT_RESPONSE_HEADERS_ENABLED=true", "LIMIT_REMAINING_HEADER=X-Left")
	before := time.Now()
	response, err := harness.OverGRPC(t, s.grpc).Call(harness.LimitRequest(t, "d", "plan=free user=u AND none=a limit:9/MONTH AND none=a limit:9/MONTH*3 AND none=a limit:9/MONTH*4294967295"))
	if err != nil {
		t.Fatal(err)
	}
	for _, status := range response.Statuses {
		// The reset is rounded up, and counted from some time since before.
		ends := time.Now().Add(status.DurationUntilReset.AsDuration()).UTC()
		if start := time.Date(ends.Year(), ends.Month(), 1, 0, 0, 0, 0, time.UTC); ends.Sub(start) > time.Since(before)+time.Second {
			t.Errorf("the month ends at %v", ends)
		}
	}
	if h := response.ResponseHeadersToAdd; len(h) != 3 || h[1].Key != "X-Left" || h[1].Value != "4" {
		t.Errorf("the headers are %v", h)
	}
}

func TestEnvoyCommandReachesEachKindOfRedis(t *testing.T) {
	t.Parallel()
	ca := testredis.NewCA(t)
	client := ca.Issue(t, "cellproxy")
	for name, variables := range map[string]func(t *testing.T) []string{
		"a socket and a password": func(t *testing.T) []string {
			_, socket := testredis.StartUnix(t, "--requirepass", "p/w@")
			return []string{"REDIS_SOCKET_TYPE=unix", "REDIS_URL=" + socket, "REDIS_AUTH=p/w@"}
		},
		"TLS and a user": func(t *testing.T) []string {
			server := testredis.StartTLS(t, ca, "--tls-auth-clients", "yes", "--user", "limiter", "on", ">secret", "~cl:*", "+@all")
			return []string{
				"REDIS_URL=" + server.Addr, "REDIS_AUTH=limiter:secret", "REDIS_TLS=true", "REDIS_TLS_CACERT=" + ca.File,
				"REDIS_TLS_CLIENT_CERT=" + client.CertFile, "REDIS_TLS_CLIENT_KEY=" + client.KeyFile, "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true",
			}
		},
		"sentinel": func(t *testing.T) []string {
			group := testredis.StartSentinel(t, "--requirepass", "secret", "--masterauth", "secret")
			return []string{"REDIS_TYPE=sentinel", "REDIS_AUTH=secret", "REDIS_URL=" + group.MasterName + "," + strings.Join(group.Addrs(), ",")}
		},
		"a cluster whose first node is gone": func(t *testing.T) []string {
			return []string{"REDIS_TYPE=cluster", "REDIS_URL=" + testredis.FreeAddr(t) + "," + strings.Join(testredis.StartCluster(t, 3, 0).Addrs(), ",")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.OverGRPC(t, startEnvoyCommand(t, envoyRules, variables(t)...).grpc)
			s.Expect(manyDescriptors("PATH", 20), "OK: OK 9/10 YEAR"+strings.Repeat(", OK 9/10 YEAR", 19), "PATH=7", "OK: OK 8/10 YEAR")
		})
	}
}

func TestEnvoyCommandServesGRPCOverTLSToOneName(t *testing.T) {
	t.Parallel()
	ca, server := testredis.NewCA(t), testredis.Start(t)
	own := ca.Issue(t, "cellproxy")
	// The test authority's certificates are all for localhost.
	for name, want := range map[string]string{"localhost": "OK: OK 9/10 YEAR", "envoy.example": "-Unavailable..."} {
		s := startEnvoyCommand(t, envoyRules, "REDIS_URL="+server.Addr, "GRPC_SERVER_USE_TLS=true",
			"GRPC_SERVER_TLS_CERT="+own.CertFile, "GRPC_SERVER_TLS_KEY="+own.KeyFile, "GRPC_CLIENT_TLS_CACERT="+ca.File, "GRPC_CLIENT_TLS_SAN="+name)
		harness.OverGRPC(t, s.grpc, grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig(ca.Issue(t, "envoy"))))).Expect("PATH=/a", want)
		harness.OverGRPC(t, s.grpc, grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig()))).Expect("PATH=/a", "-Unavailable...")
	}
}
