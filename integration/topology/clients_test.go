//go:build clients

package topology

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// redisPyPrelude prints every address that the program connects to.
const redisPyPrelude = `
import sys, redis
sys.addaudithook(lambda event, args: event == "socket.connect" and print("%s:%d" % args[1][:2]))
host, port, keys = sys.argv[1], int(sys.argv[2]), sys.argv[3:]

def throttle(client):
    for key in keys:
        reply = client.execute_command("CL.THROTTLE", key, 9, 1, 3600)
        assert reply[:3] == [0, 10, 9], reply
    pipe = client.pipeline()
    for key in keys:
        pipe.execute_command("CL.THROTTLE", key, 9, 1, 3600)
        pipe.get(key)
    replies = pipe.execute()
    assert [reply[2] for reply in replies[::2]] == [8] * len(keys) and all(replies[1::2]), replies
`

// redisPyConnections runs a program, and returns where it connected.
func redisPyConnections(t *testing.T, program, addr string, keys ...string) map[string]bool {
	t.Helper()
	host, port, _ := net.SplitHostPort(addr)
	out, err := exec.Command("/usr/bin/python3", append([]string{"-c", redisPyPrelude + program, host, port}, keys...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	addrs := map[string]bool{}
	for addr := range strings.FieldsSeq(string(out)) {
		addrs[addr] = true
	}
	return addrs
}

func TestClientsOfAClusterStayBehindTheProxy(t *testing.T) {
	t.Parallel()
	f := startClusterFront(t, testredis.StartCluster(t, 3, 0), proxy.Config{}).awaitPorts(t)
	addrs := redisPyConnections(t, "throttle(redis.RedisCluster(host, port))", f.Address, harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3))
	for addr := range addrs {
		if !f.isOwn(addr) {
			t.Errorf("redis-py connected to %s", addr)
		}
	}
	if len(addrs) != 4 {
		t.Errorf("redis-py connected to %v, want the proxy's own port and each node's", addrs)
	}
}

func TestClientsOfASentinelStayBehindTheProxy(t *testing.T) {
	t.Parallel()
	p := harness.StartProxy(t, proxy.Config{Upstream: sentinelURL(testredis.StartSentinel(t))})
	harness.AwaitDecision(t, harness.Dial(t, p.Address), "k")
	addrs := redisPyConnections(t, `
sentinel = redis.Sentinel([(host, port)])
throttle(sentinel.master_for("mymaster"))
assert sentinel.slave_for("mymaster").exists("k")
`, p.Address, "k")
	if len(addrs) != 1 || !addrs[p.Address] {
		t.Errorf("redis-py connected to %v, want only %s", addrs, p.Address)
	}
}
