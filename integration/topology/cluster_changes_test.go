package topology

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestClusterWithNodesAway(t *testing.T) {
	t.Parallel()
	// With no replicas, nothing is gained by finding a node failed.
	c := testredis.StartCluster(t, 3, 0, "--cluster-node-timeout", "60000")
	const unavailable = "-Cell error: Store error: Redis is unavailable..."

	t.Run("host names are followed and hidden", func(t *testing.T) {
		early := startClusterFront(t, c, proxy.Config{}).awaitPorts(t)
		// Redis 6 has no host names, and there only --upstream gives one.
		if c.Nodes[0].AtLeast(7, 0) {
			for _, node := range c.Nodes {
				harness.Dial(t, node.Addr).Expect("CONFIG SET cluster-announce-hostname localhost cluster-preferred-endpoint-type hostname", "OK")
			}
			for _, node := range c.Nodes {
				w := harness.Dial(t, node.Addr)
				harness.Eventually(t, "the names spread", func() bool { return strings.Count(w.Do("CLUSTER", "NODES"), ",localhost") == 3 })
			}
		}
		early.requireAnnounced(t, "127.0.0.1")
		f := startClusterFront(t, c, proxy.Config{Upstream: strings.Replace(c.Nodes[0].Addr, "127.0.0.1", "localhost", 1)}).awaitPorts(t)
		f.requireAnnounced(t, "127.0.0.1")
		key, w := harness.KeyOnMaster(0, 3), harness.Dial(t, f.Address)
		m := c.BeginMigration(t, slot.Of(key), c.Nodes[2])
		w.Expect(harness.HourlyThrottle(key), harness.HourlyLeft(9), "GET "+key, fmt.Sprint("-ASK ", slot.Of(key), " ", f.ports[c.Nodes[2]]))
		m.Finish(t)
		w.Expect(harness.HourlyThrottle(key), harness.HourlyLeft(8))
		if harness.AcceptsConnections(harness.PortAfter(f.Address, 4)) {
			t.Error("a node has a second port, for its other name")
		}
	})

	for _, fault := range []struct {
		name       string
		begin, end func(*testredis.Server, testing.TB)
	}{
		{"frozen", (*testredis.Server).Freeze, (*testredis.Server).Thaw},
		{"down", (*testredis.Server).Kill, (*testredis.Server).Restart},
	} {
		t.Run("a node that is "+fault.name+" leaves the others' keys alone", func(t *testing.T) {
			f := startClusterFront(t, c, proxy.Config{Timeout: 2 * time.Second}).awaitPorts(t)
			lost, a, b := harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3)
			old := harness.Dial(t, f.Address)
			old.Expect(harness.HourlyThrottle(lost), harness.HourlyLeft(9), harness.HourlyThrottle(a), harness.HourlyLeft(9))
			load := startThrottleLoad(t, f.ports[c.Nodes[1]], 1, 1000, harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3))
			load.advance(t, 10)
			fault.begin(c.Nodes[0], t)
			old.Expect(harness.HourlyThrottle(a), harness.HourlyLeft(8), harness.HourlyThrottle(lost), unavailable, harness.HourlyThrottle(b), harness.HourlyLeft(9))
			load.advance(t, 10)
			load.stop()
			load.requireNoError(t)
			harness.Dial(t, f.Address).Expect(harness.HourlyThrottle(lost), unavailable, harness.HourlyThrottle(a), harness.HourlyLeft(7), "PING", "PONG")
			harness.Dial(t, f.ports[c.Nodes[0]]).Expect(harness.HourlyThrottle(b), harness.HourlyLeft(8))
			fault.end(c.Nodes[0], t)
			harness.AwaitDecision(t, old, lost)
		})
	}

	t.Run("a cluster that is down at start-up is found later", func(t *testing.T) {
		for _, node := range c.Nodes {
			node.Kill(t)
		}
		f := startClusterFront(t, c, proxy.Config{})
		w := harness.Dial(t, f.Address)
		w.Expect(harness.HourlyThrottle(harness.KeyOnMaster(1, 3)), unavailable)
		for _, node := range c.Nodes {
			node.Restart(t)
		}
		for master := range 3 {
			key := harness.KeyOnMaster(master, 3)
			harness.AwaitDecision(t, w, key)
			w.Expect(harness.HourlyThrottle(key), harness.HourlyLeft(9))
		}
		f.awaitPorts(t)
		for node, addr := range f.ports {
			harness.Dial(t, addr).Expect("CLUSTER MYID", c.ID(node))
		}
	})
}

func TestClusterPortsAreStable(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, 2, 0)
	f := startClusterFront(t, c, proxy.Config{}).awaitPorts(t)
	requirePorts := func() {
		t.Helper()
		for node, addr := range f.ports {
			harness.Eventually(t, "a node's port opens", func() bool { return harness.AcceptsConnections(addr) })
			w := harness.Dial(t, addr)
			w.Expect("CLUSTER MYID", c.ID(node))
			_ = w.Close()
		}
	}
	requirePorts()

	if err := f.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	f = startClusterFront(t, c, proxy.Config{Listen: f.Address, Upstream: c.Nodes[1].Addr})
	requirePorts()

	visitor, visitorPort := c.AddNode(t), harness.PortAfter(f.Address, 3)
	f.ports[visitor] = visitorPort
	requirePorts()

	// While only some nodes know of one, its clients are left alone.
	w := harness.Dial(t, visitorPort)
	id := w.Do("CLIENT", "ID")
	harness.Dial(t, c.Nodes[0].Addr).Expect("CLUSTER FORGET "+c.ID(visitor), "OK")
	for range 20 {
		// A redirect makes the proxy ask the next node for the map.
		key := harness.KeyOnMaster(0, 2)
		c.Migrate(t, slot.Of(key), c.Nodes[1])
		harness.Dial(t, f.Address).Expect(harness.HourlyThrottle(key), harness.HourlyLeft(9))
		w.Expect("CLIENT ID", id)
		time.Sleep(10 * time.Millisecond)
	}

	harness.Dial(t, visitor.Addr).Expect("CLUSTER RESET HARD", "OK")
	harness.Dial(t, c.Nodes[1].Addr).Do("CLUSTER", "FORGET", c.ID(visitor)) // Redis 7.2 and later have heard already
	delete(f.ports, visitor)
	harness.Eventually(t, "the port of a node that has left closes", func() bool { return !harness.AcceptsConnections(visitorPort) })
	requirePorts()

	host, port, _ := net.SplitHostPort(visitor.Addr)
	harness.Dial(t, c.Nodes[0].Addr).Expect("CLUSTER MEET "+host+" "+port, "OK")
	own := harness.Dial(t, f.ports[c.Nodes[0]])
	newID := harness.Dial(t, visitor.Addr).Do("CLUSTER", "MYID")
	harness.Eventually(t, "the node has its old port again", func() bool { return strings.Contains(own.Do("CLUSTER", "NODES"), newID+" "+visitorPort+"@") })
	harness.Dial(t, visitorPort).Expect("CLUSTER MYID", newID)
}

func TestClusterWithAPassword(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, 3, 1, "--requirepass", "secret")
	signedIn := func(addr string) *harness.Wire {
		w := harness.Dial(t, addr)
		w.Expect("AUTH secret", "OK")
		return w
	}
	told := startClusterFront(t, c, proxy.Config{Upstream: "redis://:secret@" + c.Nodes[0].Addr}).awaitPorts(t)
	untold := startClusterFront(t, c, proxy.Config{})

	// The first that this proxy hears of a cluster is a redirect for a client.
	far := harness.KeyOnMaster(1, 3)
	redirect := strings.Fields(signedIn(untold.Address).Do("GET", far))
	if redirect[0] != "-MOVED" || !untold.isOwn(redirect[2]) {
		t.Fatalf("got %v, want a redirect to the proxy", redirect)
	}
	signedIn(redirect[2]).Expect("GET "+far, "nil")

	type user struct {
		*harness.Wire
		key string
	}
	var users []user
	for _, f := range []*clusterFront{told, untold, startClusterFront(t, c, proxy.Config{})} {
		harness.Dial(t, f.Address).Expect(harness.HourlyThrottle(far), "-NOAUTH ...", "CLUSTER SLOTS", "-NOAUTH ...", "AUTH wrong", "-WRONGPASS ...")
		w, keys := signedIn(f.Address), []string{harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3)}
		w.Expect(harness.HourlyThrottle(keys[0]), harness.HourlyLeft(9), harness.HourlyThrottle(keys[1]), harness.HourlyLeft(9), harness.HourlyThrottle(keys[2]), harness.HourlyLeft(9))
		w.Expect("CL.LIMIT "+keys[1]+" 1 1h BURST 10 AND "+keys[2]+" 1 1h BURST 10", "[0 10 8 ...]")
		harness.Dial(t, f.Address).Expect(harness.HourlyThrottle(keys[0]), "-NOAUTH ...")
		users = append(users, user{w, keys[0]})
	}
	for line := range strings.Lines(signedIn(untold.Address).Do("CLUSTER", "NODES")) {
		if addr, _, _ := strings.Cut(strings.Fields(line)[1], "@"); !untold.isOwn(addr) {
			t.Errorf("CLUSTER NODES gives %s", line)
		}
	}

	// A replica that is cut off forgets exactly what was charged since.
	master, replica := signedIn(c.Nodes[0].Addr), signedIn(c.Nodes[3].Addr)
	replica.Expect("READONLY", "OK")
	for _, u := range users {
		harness.Eventually(t, "the replica has the key", func() bool { return replica.Do("EXISTS", u.key) == "1" })
	}
	replica.Expect("CONFIG SET masterauth wrong", "OK")
	master.Expect("CLIENT KILL TYPE replica", "1")
	for _, u := range users {
		u.Expect(harness.HourlyThrottle(u.key)+" 5", harness.HourlyLeft(4))
	}
	// This proxy hears of other nodes only just before it loses the one that it was given.
	hasty := user{signedIn(startClusterFront(t, c, proxy.Config{}).Address), users[0].key}
	hasty.Expect(harness.HourlyThrottle(far), harness.HourlyLeft(9))
	c.Nodes[0].Kill(t)
	for _, u := range append(users, hasty) {
		harness.Eventually(t, "the replica's count applies", func() bool {
			return harness.Matches(u.Do(strings.Fields(harness.HourlyThrottle(u.key)+" 0")...), harness.HourlyLeft(9))
		})
	}
}
