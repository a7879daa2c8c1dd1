package upstream

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// A topology is the nodes that are in use, and which of them has each key.
type topology struct {
	*shared
	// main is the server, the master, or the cluster's node that --upstream names.
	main   atomic.Pointer[Node]
	owners [slot.Count]atomic.Pointer[Node]

	mu      sync.RWMutex
	nodes   map[string]*Node // by address, and by host name and port
	members []*Node          // of a cluster, masters first
}

// Default is the node for clients that asked for none, or nil while no sentinel
// has named a master. In a cluster it is a reachable one, if any is.
func (t *topology) Default() *Node {
	main := t.main.Load()
	if main == nil || main.Reachable() || !t.Clustered() {
		return main
	}
	return cmp.Or(t.firstNode((*Node).Reachable), main)
}

// firstNode returns the main node or else the first member that passes a test, or nil.
func (t *topology) firstNode(passes func(*Node) bool) *Node {
	if main := t.main.Load(); main != nil && passes(main) {
		return main
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if i := slices.IndexFunc(t.members, passes); i >= 0 {
		return t.members[i]
	}
	return nil
}

// Owner is the node to which a call for key goes first.
func (t *topology) Owner(key string) *Node {
	if t.Clustered() {
		if n := t.owners[slot.Of(key)].Load(); n != nil {
			return n
		}
	}
	return t.Default()
}

// Find returns the node at an address that Redis gave, or nil.
func (t *topology) Find(addr string) *Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.nodes[addr]
}

// node is Find, but starts using an address that is new.
func (t *topology) node(addr string) *Node {
	if n := t.Find(addr); n != nil {
		return n
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.nodes[addr] == nil {
		t.nodes[addr] = newNode(t.shared, addr)
	}
	return t.nodes[addr]
}

// CrossSlot reports whether a call's keys cannot be in one script call.
func (t *topology) CrossSlot(c *engine.Call) bool {
	for i := 1; i < len(c.Charges); i++ {
		if t.group(c.Charges[i].Key) != t.group(c.Key()) {
			return true
		}
	}
	return false
}

// clearSlots forgets that n owns any slots.
func (t *topology) clearSlots(n *Node) {
	for i := range t.owners {
		t.owners[i].CompareAndSwap(n, nil)
	}
}

// RedirectTarget returns the cluster's node at addr, from a redirect that a client got
// on from, or nil if it has none. A script can word its error as a redirect, and
// the proxy must not connect and sign in wherever that says.
func (t *topology) RedirectTarget(addr string, from *Node, id engine.Identity) *Node {
	if t.Clustered() && t.Find(addr) != nil {
		return t.mention(addr)
	}
	ask := func(args ...string) (resp.Value, error) { return from.admin.askFor(id, args...) }
	reply, err := ask("CLUSTER", "NODES")
	if err != nil || reply.IsError() {
		return nil
	}
	t.FoundCluster()
	for _, m := range t.parseMembers(reply, from.Addr, ask) {
		if m.addr == addr || m.alias == addr {
			n := t.mention(t.nodeOf(m).Addr)
			t.mu.Lock()
			t.nodes[addr] = n
			t.mu.Unlock()
			return n
		}
	}
	return nil
}

// ListedNode returns the node at an address in a map of the cluster that a client
// got on from. A new host name may be that of a node which is known by its IP
// address, so from is asked.
func (t *topology) ListedNode(addr string, from *Node, id engine.Identity) *Node {
	if _, err := netip.ParseAddrPort(addr); err != nil {
		if n := t.RedirectTarget(addr, from, id); n != nil {
			return n
		}
	}
	return t.mention(addr)
}

// redirect reads "MOVED slot host:port" or "ASK slot host:port" from a node.
func (t *topology) redirect(text string, from *Node) *Node {
	fields := strings.Fields(text)
	if len(fields) != 3 {
		return nil
	}
	number, err := strconv.Atoi(fields[1])
	if err != nil || number < 0 || number >= slot.Count {
		return nil
	}
	n := t.mention(Resolve(fields[2], from.Addr))
	t.FoundCluster()
	if fields[0] == "MOVED" {
		t.owners[number].Store(n)
		signal(t.pollNow)
	}
	return n
}

// mention returns the node at an address that a cluster has just given.
func (t *topology) mention(addr string) *Node {
	n := t.node(addr)
	n.mentioned.Store(true)
	return n
}

// FoundCluster notes a reply that only a cluster gives, to the proxy or to a client.
func (t *topology) FoundCluster() {
	t.slotted.Store(true)
	if !t.clustered.Swap(true) {
		t.shortcuts.AcrossSlots.Store(t.BatchByNode)
		signal(t.pollNow)
	}
}

// parseMembers reads the reply to CLUSTER NODES from the node at askedAddr. That lists
// every node by its IP address, and any host name beside it. Only CLUSTER SLOTS shows
// which of the two the cluster wants clients to dial, so it may ask for that.
func (t *topology) parseMembers(nodes resp.Value, askedAddr string, ask func(...string) (resp.Value, error)) []member {
	members := parseNodes(nodes.Text, askedAddr)
	if !slices.ContainsFunc(members, func(m member) bool { return m.alias != "" }) {
		return members
	}
	if slots, err := ask("CLUSTER", "SLOTS"); err == nil && !slots.IsError() {
		t.prefersNames.Store(namesHosts(slots, members))
	}
	return members
}

// nodeOf returns a member's node, which from now on is dialled as the cluster prefers.
func (t *topology) nodeOf(m member) *Node {
	n := t.node(m.addr)
	n.alias.Store(&m.alias)
	return n
}
