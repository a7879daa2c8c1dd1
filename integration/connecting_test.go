package integration

import (
	"net/http"
	"os"
	"strings"
	"testing"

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
		link := startForwarder(t, old.Addr)
		config = proxy.Config{Upstream: "rediss://" + link.Addr(), UpstreamTLS: ca.ClientConfig()}
		return config, func() { link.Repoint(renewed.Addr) }, func() { link.Repoint(old.Addr) }
	}
}

func atMaxclients(t *testing.T) (config proxy.Config, begin, end func()) {
	server := testredis.Start(t)
	admin := dial(t, server.Addr)
	set := func(n string) func() { return func() { admin.expect("CONFIG SET maxclients "+n, "OK") } }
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
				p := startProxy(t, config)
				awaitRedisDecides(t, p)
				old := dial(t, p.addr)
				old.expect(hourlyCall("k"), hourlyAllowed)
				begin()
				_, _ = dial(t, p.addr).try(hourlyCall("k")) // which the policy answers

				eventually(t, "the failure is logged", func() bool { return strings.Contains(p.logs.String(), "cannot open new connections to Redis") })
				_, line, _ := strings.Cut(p.logs.String(), "cannot open new connections to Redis")
				if line, _, _ = strings.Cut(line, "\n"); !strings.Contains(line, tt.cause) {
					t.Errorf("the line lacks its cause: %s", line)
				}
				eventually(t, "old connections are served", func() bool { return p.metric("cellproxy_breaker_state") == 1 })
				old.expect(hourlyCall("k"), hourlyDenied)
				if got, body := p.get("/readyz"); got != status || !strings.Contains(body, "cannot open new connections") {
					t.Errorf("/readyz: %d %s", got, body)
				}

				end()
				eventually(t, "the recovery is seen", func() bool {
					_, body := p.get("/readyz")
					return body == "ok\n" && p.metric("cellproxy_breaker_state") == 0
				})
			})
		}
	}
}

func TestAChangedPasswordIsReportedOnceGatewaysNeedANewConnection(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "app", "on", ">old", "~*", "+@all")
	p := startProxy(t, withGateways(t, twoLimitRules("", ""), proxy.Config{Upstream: "redis://app:old@" + server.Addr}))
	dial(t, server.Addr).expect("ACL SETUSER app resetpass >new", "OK")
	overGRPC(t, p.GRPCAddr().String()).expect("user=ann", "-...")
	eventually(t, "/readyz fails", func() bool {
		status, body := p.get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, "refuses the credentials")
	})
}
