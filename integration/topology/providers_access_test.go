package topology

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/standin"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestProviderTokensOfOneUserShareALane(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"app", "default"} {
		server, p := harness.StartPair(t)
		admin := harness.Dial(t, server.Addr)
		admin.Expect("ACL SETUSER other on >pw ~other +@all", "OK")
		for i := range 20 {
			admin.Expect(fmt.Sprintf("ACL SETUSER %s on ~* +@all >token%d", user, i), "OK")
			w := harness.Dial(t, p.Address)
			w.Expect(fmt.Sprintf("AUTH %s token%d", user, i), "OK")
			harness.TakesALane(t, p, w)
		}
		if lanes := p.Metric("cellproxy_lanes"); lanes != 1 {
			t.Errorf("%s has %v lanes", user, lanes)
		}
		harness.Dial(t, p.Address).Expect("AUTH other pw", "OK", "AUTH "+user+" wrong", "-WRONGPASS...", harness.HourlyThrottle("lane"), "-NOPERM...")
	}
}

func TestProviderNamespacesShareNoLane(t *testing.T) {
	t.Parallel()
	_, p := startStandIn(t, standin.Namespaces("one", "two", "three"))
	for _, token := range []string{"one", "two", "three"} {
		w := harness.Dial(t, p.Address)
		w.Expect("AUTH "+token, "OK")
		harness.TakesALane(t, p, w)
		w.Expect(harness.HourlyThrottle("k"), harness.HourlyLeft(9))
	}
}

func TestProviderWithNoAuthCommandIsSentHello(t *testing.T) {
	t.Parallel()
	_, p := harness.StartPair(t, "--requirepass", "pw", "--rename-command", "AUTH", "")
	w := harness.Dial(t, p.Address)
	w.Expect("HELLO 2 AUTH default pw", "[server ...]")
	harness.TakesALane(t, p, w)
}

func TestProviderTokenExpiresOnOneServer(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, p.Address)
	admin.Expect("ACL SETUSER app on ~* +@all >old", "OK")
	w.Expect("AUTH app old", "OK")
	admin.Expect("ACL SETUSER app <old >new", "OK")
	w.Expect(harness.HourlyThrottle("k"), harness.HourlyLeft(9))
}

func TestProviderPasswordFileIsReadAgain(t *testing.T) {
	t.Parallel()
	var seen standin.Transcript
	server, file := testredis.Start(t), filepath.Join(t.TempDir(), "token")
	admin := harness.Dial(t, server.Addr)
	for i, token := range []string{"first", "second"} {
		admin.Expect("ACL SETUSER app on +@all resetpass >"+token, "OK")
		if err := os.WriteFile(file, []byte(token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if i == 0 {
			harness.StartProxy(t, proxy.Config{Upstream: "valkey://app@" + standin.Start(t, server.Addr, seen.Record).Addr, UpstreamPasswordFile: file})
		}
		harness.Eventually(t, "the proxy signs in with "+token, func() bool {
			admin.Do("CLIENT", "KILL", "USER", "app")
			return len(seen.Find(func(e standin.Exchange) bool { return e.Is("auth", "app", token) })) > 0
		})
	}
}

func TestProviderClusters(t *testing.T) {
	t.Parallel()
	c, ca := testredis.StartCluster(t, 2, 0), testredis.NewCA(t)
	reachesBoth := func(t *testing.T, config proxy.Config) {
		w := harness.Dial(t, startClusterFront(t, c, config).Address)
		harness.AwaitDecision(t, w, harness.KeyOnMaster(0, 2))
		harness.AwaitDecision(t, w, harness.KeyOnMaster(1, 2))
	}
	t.Run("the preferred host name is dialled", func(t *testing.T) {
		seed := standin.Cluster{IP: "127.0.0.9", Hostname: "localhost"}.Start(t, c.Addrs())[0].Addr
		reachesBoth(t, proxy.Config{Upstream: seed})
		expectDoctor(t, 0, "a cluster of 2 masters", seed)
		expectDoctor(t, 1, "127.0.0.9", standin.Cluster{IP: "127.0.0.9"}.Start(t, c.Addrs())[0].Addr)
	})
	for _, name := range []string{"127.0.0.1", "localhost", "flag.example", "wrong.example"} {
		t.Run("certificates for "+name, func(t *testing.T) {
			secure := ca.ServerConfig(t, name)
			node := standin.Cluster{IP: "127.0.0.1", TLS: secure}.Start(t, c.Addrs())[0]
			host := "localhost"
			if name == "127.0.0.1" {
				host = name
			}
			url := "valkeys://" + strings.Replace(node.Addr, "127.0.0.1", host, 1)
			flags := []string{"--upstream-ca", ca.File, "--upstream-server-name", "flag.example"}
			if name == "wrong.example" {
				expectDoctor(t, 1, "FAIL  TLS", url, flags...)
				expectDoctor(t, 0, "warn  TLS", url+"?ssl_cert_reqs=none")
				if p := harness.StartProxy(t, proxy.Config{Upstream: url + "?ssl_cert_reqs=none", Listen: harness.PortBlock(t)}); !strings.Contains(p.Logs.String(), "is not checked") {
					t.Error("no warning")
				}
				return
			}
			trust := &tls.Config{RootCAs: ca.Pool, ServerName: "flag.example"}
			reachesBoth(t, proxy.Config{Upstream: url, UpstreamTLS: trust})

			// The sentinel that --upstream names first is down, so the other has a name of its own.
			server := testredis.Start(t)
			ip, port, _ := net.SplitHostPort(standin.StartTLS(t, server.Addr, secure).Addr)
			sentinel := standin.StartTLS(t, server.Addr, secure, standin.Answer(resp.Array(resp.Bulk(ip), resp.Bulk(port)), "sentinel"))
			url = "rediss://" + strings.Replace(harness.PortBlock(t), ip, "localhost", 1) + "?master_name=m&addr=" + sentinel.Addr
			harness.AwaitRedisDecides(t, harness.StartProxy(t, proxy.Config{Upstream: url, UpstreamTLS: trust}))
			expectDoctor(t, 0, "by Sentinel", url, flags...)
		})
	}
	t.Run("a client whose token has expired is closed", func(t *testing.T) {
		setUser := func(rules string) {
			for _, addr := range c.Addrs() {
				harness.Dial(t, addr).Expect("ACL SETUSER app "+rules, "OK")
			}
		}
		setUser("on ~* +@all >old")
		p := startClusterFront(t, c, proxy.Config{}).awaitPorts(t)
		w, key := harness.Dial(t, p.Address), harness.KeyOnMaster(1, 2)
		w.Expect("AUTH app old", "OK")
		setUser("<old >new")
		if replies, err := w.Try(harness.HourlyThrottle(key)); err == nil || os.IsTimeout(err) {
			t.Fatal("the client is still there:", replies, err)
		}
		harness.Dial(t, p.Address).Expect("AUTH app new", "OK", harness.HourlyThrottle(key), harness.HourlyLeft(9))
	})
}
