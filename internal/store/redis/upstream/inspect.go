package upstream

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// An Inspector looks at Redis as --upstream's own user. It connects as the proxy
// does, but retries nothing, and returns each failure as it came.
type Inspector struct{ *Upstream }

// NewInspector needs only config's URL, TLS, PasswordFile and Timeout.
func NewInspector(config Config) (Inspector, error) {
	config.Log, config.Metrics = slog.New(slog.DiscardHandler), metrics.New(func() float64 { return 0 })
	config.Changed = func([]string) {}
	u, err := New(config)
	return Inspector{u}, err
}

// Passwords are those that a server may be sent, and so could repeat.
func (in Inspector) Passwords() []string {
	passwords := []string{in.credentials().Password}
	if in.Sentinel != nil {
		passwords = append(passwords, in.Sentinel.SentinelPassword)
	}
	return slices.DeleteFunc(passwords, func(password string) bool { return password == "" })
}

// First returns --upstream's server, or the master that its sentinels name.
func (in Inspector) First() (addr string, err error) {
	if in.Sentinel == nil {
		return in.Addr, nil
	}
	p := newSentinelPoller(in.topology)
	// All are asked at once, so that silent ones cost one timeout together.
	addrs, errs := make(chan string, len(p.clients)), make(chan error, len(p.clients))
	for _, client := range p.clients {
		go func() {
			if addr, err := p.ask(client); err == nil {
				addrs <- addr
			} else {
				errs <- err
			}
		}()
	}
	for range p.clients {
		select {
		case addr = <-addrs:
			return addr, nil
		case err = <-errs:
		}
	}
	return "", err
}

// Connect signs in. If Redis turns the connection away, the error is a *Refusal.
func (in Inspector) Connect(addr string) (*Conn, error) {
	n := in.node(addr)
	c, err := n.connect(in.ownIdentity(), nil, in.Timeout)
	if err != nil {
		return nil, err
	}
	return &Conn{c, n}, nil
}

// A Shard is a master of a cluster, with the first and last slot of each of its spans.
type Shard struct {
	Addr  string
	Slots [][2]int
}

// Shards reads a reply to CLUSTER NODES that came on c.
func (in Inspector) Shards(c *Conn, nodes resp.Value) (shards []Shard) {
	for _, m := range in.parseMembers(nodes, c.Node.Addr, c.Ask) {
		if m.master && len(m.slots) > 0 {
			shards = append(shards, Shard{in.nodeOf(m).Addr, m.slots})
		}
	}
	return shards
}

// Broadcast sends commands that are safe to repeat to the server at config.URL, or to
// every master of its cluster, and returns the last one's replies.
func Broadcast(config Config, commands [][]string) ([]string, error) {
	config.Timeout = 5 * time.Second
	in, err := NewInspector(config)
	if err != nil {
		return nil, err
	}
	in.Start()
	defer in.Close()
	first := in.Default()
	if first == nil {
		return nil, errNoNode
	}
	nodes, err := in.masters(first)
	if err != nil {
		return nil, err
	}
	replies := make([]string, len(commands))
	for _, n := range nodes {
		for i, command := range commands {
			var reply resp.Value
			if reply, err = n.admin.ask(command...); err != nil {
				return nil, err
			}
			replies[i] = reply.Text
			if reply.IsError() {
				return nil, fmt.Errorf("%s refused %s %s: %.120s", n.Addr, command[0], command[1], reply.Text)
			}
		}
	}
	return replies, nil
}

// masters leaves out those that have failed and been replaced.
func (in Inspector) masters(first *Node) (nodes []*Node, err error) {
	reply, err := first.admin.ask("CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	if reply.IsError() {
		// Any user may say HELLO.
		hello, err := first.admin.ask("HELLO", "2")
		if mode := hello.Field("mode"); mode != nil && mode.Text == "cluster" {
			return nil, fmt.Errorf("%s refused CLUSTER NODES, so its cluster's other masters are unknown: give --upstream a user who may ask", first.Addr)
		}
		return []*Node{first}, err
	}
	for _, m := range in.parseMembers(reply, first.Addr, first.admin.ask) {
		if m.master && (!m.failed || len(m.slots) > 0) {
			nodes = append(nodes, in.mention(in.nodeOf(m).Addr))
		}
	}
	return nodes, nil
}
