package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/proxy"
)

// PortBlock returns an address with free ports after it. They lie below those
// of testredis and of outgoing connections, and a UDP port keeps other tests off.
func PortBlock(t testing.TB) string {
	t.Helper()
	const first, blocks, size = 10000, 100, 20
search:
	for _, block := range rand.Perm(blocks) {
		addr := fmt.Sprint("127.0.0.1:", first+block*size)
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		for offset := range size {
			probe, err := net.Listen("tcp", PortAfter(addr, offset))
			if err != nil {
				continue search
			}
			_ = probe.Close()
		}
		// A process that was forked meanwhile holds the probes until it execs.
		for offset := range size {
			Eventually(t, "a probed port is free again", func() bool { return !AcceptsConnections(PortAfter(addr, offset)) })
		}
		return addr
	}
	t.Fatal("no block of ports is free")
	return ""
}

func PortAfter(addr string, offset int) string {
	host, port, _ := net.SplitHostPort(addr)
	number, _ := strconv.Atoi(port)
	return net.JoinHostPort(host, strconv.Itoa(number+offset))
}

func AcceptsConnections(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// StartBeforeCluster returns once the proxy has opened a port for each node.
func StartBeforeCluster(t testing.TB, c *testredis.Cluster, config proxy.Config) *Sidecar {
	t.Helper()
	config.Upstream, config.Listen = c.Nodes[0].Addr, PortBlock(t)
	p := StartProxy(t, config)
	for i := range c.Nodes {
		Eventually(t, "a node's port opens", func() bool { return AcceptsConnections(PortAfter(p.Address, 1+i)) })
	}
	return p
}

var (
	SlotsUsed  atomic.Int64
	keysBySlot = sync.OnceValue(func() []string {
		keys := make([]string, slot.Count)
		for i, found := 0, 0; found < slot.Count; i++ {
			if key := "key" + strconv.Itoa(i); keys[slot.Of(key)] == "" {
				keys[slot.Of(key)] = key
				found++
			}
		}
		return keys
	})
)

// KeyOnMaster returns a key in a slot of its own, which one of so many masters had at the start.
//
// Tests move a cluster's slots to one master only. Where two take slots in quick
// turns, they can choose the same epoch, and then each names the other as the owner.
func KeyOnMaster(master, masters int) string {
	return keysBySlot()[master*slot.Count/masters+int(SlotsUsed.Add(1))%(slot.Count/masters)]
}
