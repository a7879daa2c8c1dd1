package upstream

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	pollPeriod    = 2 * time.Second
	urgentPeriod  = 200 * time.Millisecond // while a master is out of reach
	settledPeriod = 24 * time.Hour         // for a server that is no cluster
	// News of a node takes seconds to reach all the others, so it has left only
	// when none has spoken of it for this long.
	forgetAfter = 5 * time.Second
)

// A clusterPoller finds out whether Redis is a cluster, and keeps its map current.
type clusterPoller struct {
	*topology
	seed     *Node    // whom to ask while no member is reachable
	addrs    []string // as last told to Changed
	turn     int      // counts the polls, so that nodes are asked in turn
	lastSeen map[*Node]time.Time
	mapped   bool // a node has given the map, and none has refused it since
}

// poll asks one node for the map, and returns how long to wait for the next poll.
func (p *clusterPoller) poll() time.Duration {
	asked := p.choose()
	reply, err := asked.admin.ask("CLUSTER", "NODES")
	switch refusal := errorOf(reply); {
	case err != nil || errors.Is(refusal, engine.ErrOutage):
		p.tryNextSeed()
	case !reply.IsError():
		p.mapped = true
		return p.apply(p.parseMembers(reply, asked.Addr, asked.admin.ask))
	case !p.Clustered():
		return settledPeriod
	default:
		p.mapped = false
		p.warnTopology.Do(func() {
			p.Log.Warn("the proxy may not ask for CLUSTER NODES, so it knows only the nodes that redirects name: give --upstream a user who may",
				"reply", rediserr.Code(refusal))
		})
	}
	if !p.mapped && p.Clustered() {
		return p.dropUnreachable()
	}
	return urgentPeriod
}

func (p *clusterPoller) tryNextSeed() {
	if len(p.Seeds) > 0 && !p.Clustered() {
		seeds := append([]string{p.Addr}, p.Seeds...)
		p.turn++
		p.seed = p.node(seeds[p.turn%len(seeds)])
	}
}

// choose takes the reachable nodes in turn, and else goes back to --upstream.
func (p *clusterPoller) choose() *Node {
	p.mu.RLock()
	members := p.members
	p.mu.RUnlock()
	for range members {
		p.turn++
		if members[p.turn%len(members)].Reachable() {
			return members[p.turn%len(members)]
		}
	}
	if p.seed.ctx.Err() != nil {
		p.seed = p.node(p.Addr)
	}
	return p.seed
}

// apply takes on the map that a node has given, and returns the wait for the next poll.
func (p *clusterPoller) apply(members []member) time.Duration {
	// A node that was reset or forgotten knows only itself.
	knowsSlots := slices.ContainsFunc(members, func(m member) bool { return len(m.slots) > 0 })
	if len(members) == 0 || len(p.addrs) > 1 && !knowsSlots {
		return urgentPeriod
	}
	pause := pollPeriod
	known := map[string]*Node{}
	var masters, replicas []*Node
	for _, m := range members {
		n := p.nodeOf(m)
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
				p.owners[i].Store(n)
			}
		}
		if len(m.slots) > 0 && n.breaker.state() != serving {
			pause = urgentPeriod
		}
	}
	if main := p.main.Load(); known[main.Addr] != main {
		myself := max(slices.IndexFunc(members, func(m member) bool { return m.myself }), 0)
		p.main.Store(known[members[myself].addr])
	}
	p.FoundCluster()
	p.setMembers(known, append(masters, replicas...))
	return pause
}

// dropUnreachable is for a cluster whose map the proxy may not ask for. It forgets the
// slots of a node that is out of reach, so that their calls go to another, whose
// redirect names any successor.
func (p *clusterPoller) dropUnreachable() time.Duration {
	pause := pollPeriod
	p.mu.RLock()
	nodes := slices.SortedFunc(maps.Values(p.nodes), func(a, b *Node) int { return cmp.Compare(a.Addr, b.Addr) })
	known := maps.Clone(p.nodes)
	p.mu.RUnlock()
	nodes = slices.DeleteFunc(slices.Compact(nodes), func(n *Node) bool {
		if n.Reachable() {
			return false
		}
		p.clearSlots(n)
		pause = urgentPeriod
		return n != p.main.Load()
	})
	maps.DeleteFunc(known, func(_ string, n *Node) bool { return !slices.Contains(nodes, n) })
	p.setMembers(known, nodes)
	return pause
}

// setMembers makes these the cluster's members, and retires the nodes that have left.
// known has them by address and by host name.
func (p *clusterPoller) setMembers(known map[string]*Node, members []*Node) {
	now := time.Now()
	for _, n := range members {
		p.lastSeen[n] = now
	}
	var addrs []string
	p.mu.Lock()
	for _, n := range p.nodes {
		if _, listed := p.lastSeen[n]; n.mentioned.Swap(false) {
			p.lastSeen[n] = now
		} else if !listed {
			p.lastSeen[n] = time.Time{} // another name for a member, such as that in --upstream
		}
	}
	for n, when := range p.lastSeen {
		if now.Sub(when) > forgetAfter {
			delete(p.lastSeen, n)
			n.retire()
			p.clearSlots(n)
		} else if other := known[n.Addr]; other == nil || other == n {
			known[n.Addr], addrs = n, append(addrs, n.Addr)
		}
	}
	p.nodes, p.members = known, members
	p.mu.Unlock()
	slices.Sort(addrs)
	if !slices.Equal(addrs, p.addrs) {
		p.addrs = addrs
		p.Changed(addrs)
	}
}
