package topology

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func sentinelURL(g *testredis.Sentinel) string {
	return "redis://" + g.Addrs()[0] + "?master_name=" + g.MasterName
}

// A dialWatch is a go-redis hook that reports connections to anywhere else.
type dialWatch struct {
	t    *testing.T
	only string
}

func (d dialWatch) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err == nil && conn.RemoteAddr().String() != d.only {
			d.t.Errorf("the client connected to %s", conn.RemoteAddr())
		}
		return conn, err
	}
}

func (dialWatch) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (dialWatch) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestSentinelFailoverLeavesTheOldMaster(t *testing.T) {
	t.Parallel()
	g := testredis.StartSentinel(t, "--requirepass", "secret")
	// Nothing listens at the first sentinel's address.
	p := harness.StartProxy(t, proxy.Config{Upstream: "redis://" + harness.PortBlock(t) + "?master_name=" + g.MasterName + "&addr=" + g.Addrs()[0]})
	host, port, _ := net.SplitHostPort(p.Address)
	harness.Dial(t, p.Address).Expect(
		"SENTINEL get-master-addr-by-name mymaster", "["+host+" "+port+"]",
		"SENTINEL MASTERS", "[[name mymaster ip "+host+" port "+port+" ...]]",
		"SENTINEL MASTER mymaster", "[name mymaster ip "+host+" port "+port+" ...]",
		"SENTINEL REPLICAS mymaster", "[]", "SENTINEL SENTINELS mymaster", "[]",
		"SENTINEL GET-MASTER-ADDR-BY-NAME other", "nil", "SENTINEL MASTER other", "-ERR No such master with that name",
		"SENTINEL FAILOVER mymaster", "-ERR cellproxy answers only ...", "SENTINEL", "-ERR cellproxy answers only ...")
	named := harness.StartProxy(t, proxy.Config{Upstream: sentinelURL(g), AnnounceHost: "limits.example"})
	harness.Dial(t, named.Address).Expect("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster", "[limits.example ...]")

	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: g.MasterName, SentinelAddrs: []string{p.Address}, Password: "secret"})
	defer client.Close()
	client.AddHook(dialWatch{t, p.Address})
	requireLeft := func(want int64) {
		t.Helper()
		if got, err := client.Do(t.Context(), "CL.THROTTLE", "k", 9, 1, 3600).Int64Slice(); err != nil || got[2] != want {
			t.Fatalf("got %v, %v, want %d remaining", got, err, want)
		}
	}
	w, subscriber := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	harness.Eventually(t, "the master is found", func() bool { return w.Do("AUTH", "secret") == "OK" })
	requireLeft(9)
	w.Expect("SELECT 2", "OK", harness.HourlyThrottle("k")+" 3", harness.HourlyLeft(7), "SET mark 1", "OK", "WAIT 1 0", "1")
	subscriber.Expect("AUTH secret", "OK", "SUBSCRIBE news", "[subscribe news 1]")

	heir := g.Failover(t)
	if !subscriber.Closed() {
		t.Error("a subscriber was left on the old master")
	}
	old := g.Master.Client(t)
	harness.Eventually(t, "the old master has no lanes", func() bool {
		list, err := old.ClientList(t.Context()).Result()
		return err == nil && !strings.Contains(list, "name=cellproxy")
	})
	w.Expect(harness.HourlyThrottle("k"), harness.HourlyLeft(6), "INFO server", "...tcp_port:"+strings.Split(heir.Addr, ":")[1]+"...", "GET mark", "1")
	requireLeft(8)
}

func TestSentinelMasterLoss(t *testing.T) {
	t.Parallel()
	g := testredis.StartSentinel(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: sentinelURL(g)})
	harness.AwaitDecision(t, harness.Dial(t, p.Address), "k")
	measureFailover(t, p.Address, "k", g.Master)

	// The last master that was named stays in use while no sentinel answers.
	g.Sentinels[0].Kill(t)
	harness.Eventually(t, "the sentinel is missed", func() bool { return strings.Contains(p.Logs.String(), "no sentinel names the master") })
	harness.Dial(t, p.Address).Expect(harness.HourlyThrottle("a"), harness.HourlyLeft(9))

	late := harness.StartProxy(t, proxy.Config{Upstream: sentinelURL(g), Timeout: 5 * time.Second})
	w := harness.Dial(t, late.Address)
	w.Expect(harness.HourlyThrottle("a"), "-Cell error: Store error: Redis is unavailable: no sentinel has named a master...",
		"SENTINEL GET-MASTER-ADDR-BY-NAME mymaster", "[127.0.0.1 ...]")
	g.Sentinels[0].Restart(t)
	harness.Eventually(t, "the master is found", func() bool {
		return harness.Matches(w.Do(strings.Fields(harness.HourlyThrottle("a")+" 0")...), harness.HourlyLeft(9))
	})
}
