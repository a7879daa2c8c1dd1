package upstream

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

const (
	surveyPeriod  = 2 * time.Second
	urgentPeriod  = 200 * time.Millisecond // while a master is out of reach
	settledPeriod = 24 * time.Hour         // for a server that is no cluster
	// News of a node takes seconds to reach all the others, so it has left only
	// when none has spoken of it for this long.
	absence = 5 * time.Second
)

// A survey finds out whether Redis is a cluster, and keeps its map current.
type survey struct {
	up     *Upstream
	seed   *Node
	addrs  []string
	turn   int
	heard  map[*Node]time.Time
	mapped bool // a node has given the map, and none has refused it since
}

func (s *survey) look() time.Duration {
	u := s.up
	if s.seed == nil {
		s.seed, s.heard = u.main.Load(), map[*Node]time.Time{}
	}
	asked := s.choose()
	reply, err := asked.ask("CLUSTER", "NODES")
	switch refusal := errorOf(reply); {
	case err != nil || errors.Is(refusal, engine.ErrOutage):
		s.tryNextSeed()
	case !reply.IsError():
		s.mapped = true
		return s.apply(asked.members(reply, asked.ask))
	case !u.Clustered():
		return settledPeriod
	default:
		s.mapped = false
		u.warnOnce(&u.warnedTopology, "the proxy may not ask for CLUSTER NODES, so it knows only the nodes that redirects name: give --upstream a user who may",
			"reply", rediserr.Code(refusal))
	}
	if !s.mapped && u.Clustered() {
		return s.infer()
	}
	return urgentPeriod
}

func (s *survey) tryNextSeed() {
	u := s.up
	if len(u.seeds) > 0 && !u.Clustered() {
		seeds := append([]string{u.address.addr}, u.seeds...)
		s.turn++
		s.seed = u.Node(seeds[s.turn%len(seeds)])
	}
}

// choose takes the reachable nodes in turn, and else goes back to --upstream.
func (s *survey) choose() *Node {
	s.up.mu.RLock()
	members := s.up.members
	s.up.mu.RUnlock()
	for range members {
		s.turn++
		if members[s.turn%len(members)].Reachable() {
			return members[s.turn%len(members)]
		}
	}
	if s.seed.ctx.Err() != nil {
		s.seed = s.up.Node(s.up.address.addr)
	}
	return s.seed
}

func (s *survey) apply(members []member) time.Duration {
	u := s.up
	// A node that was reset or forgotten knows only itself.
	if len(members) == 0 || len(s.addrs) > 1 && !slices.ContainsFunc(members, func(m member) bool { return len(m.slots) > 0 }) {
		return urgentPeriod
	}
	pause := surveyPeriod
	known := map[string]*Node{}
	var masters, replicas []*Node
	for _, m := range members {
		n := u.nodeOf(m)
		known[m.addr] = n
		if m.alias != "" {
			known[m.alias] = n
		}
		if m.master {
			masters = append(masters, n)
		} else {
			replicas = append(replicas, n)
		}
		for _, span := range m.slots {
			for i := span[0]; i <= span[1]; i++ {
				u.owners[i].Store(n)
			}
		}
		if len(m.slots) > 0 && n.breaker.health() != serving {
			pause = urgentPeriod
		}
	}
	if main := u.main.Load(); known[main.Addr] != main {
		myself := max(slices.IndexFunc(members, func(m member) bool { return m.myself }), 0)
		u.main.Store(known[members[myself].addr])
	}
	u.becomeCluster()
	s.replace(known, append(masters, replicas...))
	return pause
}

// infer does without the map. It forgets the slots of a node that is out of
// reach, so that their calls go to another, whose redirect names any successor.
func (s *survey) infer() time.Duration {
	u, pause := s.up, surveyPeriod
	u.mu.RLock()
	nodes := slices.SortedFunc(maps.Values(u.nodes), func(a, b *Node) int { return cmp.Compare(a.Addr, b.Addr) })
	known := maps.Clone(u.nodes)
	u.mu.RUnlock()
	nodes = slices.DeleteFunc(slices.Compact(nodes), func(n *Node) bool {
		if n.Reachable() {
			return false
		}
		u.disown(n)
		pause = urgentPeriod
		return n != u.main.Load()
	})
	maps.DeleteFunc(known, func(_ string, n *Node) bool { return !slices.Contains(nodes, n) })
	s.replace(known, nodes)
	return pause
}

// replace makes these the cluster's members, and retires the nodes that have left.
func (s *survey) replace(known map[string]*Node, members []*Node) {
	u, now := s.up, time.Now()
	for _, n := range members {
		s.heard[n] = now
	}
	var addrs []string
	u.mu.Lock()
	for _, n := range u.nodes {
		if _, listed := s.heard[n]; n.redirected.Swap(false) {
			s.heard[n] = now
		} else if !listed {
			s.heard[n] = time.Time{} // another name for a member, such as that in --upstream
		}
	}
	for n, when := range s.heard {
		if now.Sub(when) > absence {
			delete(s.heard, n)
			n.retire()
			u.disown(n)
		} else if other := known[n.Addr]; other == nil || other == n {
			known[n.Addr], addrs = n, append(addrs, n.Addr)
		}
	}
	u.nodes, u.members = known, members
	u.mu.Unlock()
	slices.Sort(addrs)
	if !slices.Equal(addrs, s.addrs) {
		s.addrs = addrs
		u.changed(addrs)
	}
}

func (u *Upstream) disown(n *Node) {
	for i := range u.owners {
		if u.owners[i].Load() == n {
			u.owners[i].CompareAndSwap(n, nil)
		}
	}
}

// Confirm returns the cluster's node at addr, from a redirect that a client got
// on from, or nil if it has none. A script can word its error as a redirect, and
// the proxy must not connect and sign in wherever that says.
func (u *Upstream) Confirm(addr string, from *Node, id engine.Identity) *Node {
	if u.Clustered() && u.Find(addr) != nil {
		return u.Named(addr)
	}
	ask := func(args ...string) (resp.Value, error) { return from.askFor(id, args...) }
	reply, err := ask("CLUSTER", "NODES")
	if err != nil || reply.IsError() {
		return nil
	}
	u.FoundCluster()
	for _, m := range from.members(reply, ask) {
		if m.addr == addr || m.alias == addr {
			n := u.Named(u.nodeOf(m).Addr)
			u.mu.Lock()
			u.nodes[addr] = n
			u.mu.Unlock()
			return n
		}
	}
	return nil
}

// Listed returns the node at an address in a map of the cluster that a client
// got on from. A new host name may be that of a node which is known by its IP
// address, so from is asked.
func (u *Upstream) Listed(addr string, from *Node, id engine.Identity) *Node {
	if _, err := netip.ParseAddrPort(addr); err != nil {
		if n := u.Confirm(addr, from, id); n != nil {
			return n
		}
	}
	return u.Named(addr)
}

// redirect reads "MOVED slot host:port" or "ASK slot host:port" from a node.
func (u *Upstream) redirect(text string, from *Node) *Node {
	fields := strings.Fields(text)
	if len(fields) != 3 {
		return nil
	}
	number, err := strconv.Atoi(fields[1])
	if err != nil || number < 0 || number >= slot.Count {
		return nil
	}
	n := u.Named(Resolve(fields[2], from.Addr))
	u.FoundCluster()
	if fields[0] == "MOVED" {
		u.owners[number].Store(n)
		signal(u.wake)
	}
	return n
}

// Named returns the node at an address that a cluster has just given.
func (u *Upstream) Named(addr string) *Node {
	n := u.Node(addr)
	n.redirected.Store(true)
	return n
}

// FoundCluster notes a reply that only a cluster gives. It matters where the
// proxy's own user may not ask.
func (u *Upstream) FoundCluster() {
	if u.becomeCluster() {
		signal(u.wake)
	}
}

// becomeCluster reports whether that is news.
func (u *Upstream) becomeCluster() bool {
	u.slotted.Store(true)
	if u.clustered.Swap(true) {
		return false
	}
	u.shortcuts.AcrossSlots.Store(u.batchByNode)
	return true
}
