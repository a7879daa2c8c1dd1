package outage

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A blockage sets up a Redis, and returns the way to keep new connections from it, and to let them in again.
type blockage func(t *testing.T) (config proxy.Config, begin, end func())

// movedTo leads new connections to a server with other TLS settings, as a renewal does.
func movedTo(start func(*testing.T, *testredis.CA) *testredis.Server) blockage {
	return func(t *testing.T) (config proxy.Config, begin, end func()) {
		ca := testredis.NewCA(t)
		old, renewed := testredis.StartTLS(t, ca), start(t, ca)
		link := harness.StartForwarder(t, old.Addr)
		config = proxy.Config{Upstream: "rediss://" + link.Addr(), UpstreamTLS: ca.ClientConfig()}
		return config, func() { link.Repoint(renewed.Addr) }, func() { link.Repoint(old.Addr) }
	}
}

func atMaxclients(t *testing.T) (config proxy.Config, begin, end func()) {
	server := testredis.Start(t)
	admin := harness.Dial(t, server.Addr)
	set := func(n string) func() { return func() { admin.Expect("CONFIG SET maxclients "+n, "OK") } }
	return proxy.Config{Upstream: server.Addr}, set("1"), set("100")
}

func socketFileGone(t *testing.T) (config proxy.Config, begin, end func()) {
	_, path := testredis.StartUnix(t)
	move := func(from, to string) func() {
		return func() {
			if err := os.Rename(from, to); err != nil {
				t.Fatal(err)
			}
		}
	}
	return proxy.Config{Upstream: "unix://" + path}, move(path, path+".gone"), move(path+".gone", path)
}

func TestNewConnectionsThatFailBesideOldOnesAreReported(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name, cause string
		setUp       blockage
	}{
		{"an untrusted certificate", "unknown authority", movedTo(func(t *testing.T, _ *testredis.CA) *testredis.Server {
			return testredis.StartTLS(t, testredis.NewCA(t))
		})},
		{"a client certificate is required", "cause=", movedTo(func(t *testing.T, ca *testredis.CA) *testredis.Server {
			return testredis.StartTLS(t, ca, "--tls-auth-clients", "yes")
		})},
		{"maxclients", "max number of clients", atMaxclients},
		{"no listener", "no such file", socketFileGone},
	} {
		for policy, status := range map[string]int{"allow": http.StatusOK, "error": http.StatusServiceUnavailable} {
			t.Run(tt.name+" under "+policy, func(t *testing.T) {
				t.Parallel()
				config, begin, end := tt.setUp(t)
				config.OnOutage = policy
				p := harness.StartProxy(t, config)
				harness.AwaitRedisDecides(t, p)
				old := harness.Dial(t, p.Address)
				old.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
				begin()
				_, _ = harness.Dial(t, p.Address).Try(harness.HourlyCall("k")) // which the policy answers

				harness.Eventually(t, "the failure is logged", func() bool { return strings.Contains(p.Logs.String(), "cannot open new connections to Redis") })
				_, line, _ := strings.Cut(p.Logs.String(), "cannot open new connections to Redis")
				if line, _, _ = strings.Cut(line, "\n"); !strings.Contains(line, tt.cause) {
					t.Errorf("the line lacks its cause: %s", line)
				}
				harness.Eventually(t, "old connections are served", func() bool { return p.Metric("cellproxy_breaker_state") == 1 })
				old.Expect(harness.HourlyCall("k"), harness.HourlyDenied)
				if got, body := p.Get("/readyz"); got != status || !strings.Contains(body, "cannot open new connections") {
					t.Errorf("/readyz: %d %s", got, body)
				}

				end()
				harness.Eventually(t, "the recovery is seen", func() bool {
					_, body := p.Get("/readyz")
					return body == "ok\n" && p.Metric("cellproxy_breaker_state") == 0
				})
			})
		}
	}
}

func TestAChangedPasswordIsReportedOnceGatewaysNeedANewConnection(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "app", "on", ">old", "~*", "+@all")
	p := harness.StartProxy(t, harness.WithGateways(t, harness.TwoLimitRules("", ""), proxy.Config{Upstream: "redis://app:old@" + server.Addr}))
	harness.Dial(t, server.Addr).Expect("ACL SETUSER app resetpass >new", "OK")
	harness.OverGRPC(t, p.GRPCAddr().String()).Expect("user=ann", "-...")
	harness.Eventually(t, "/readyz fails", func() bool {
		status, body := p.Get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, "refuses the credentials")
	})
}
