package upstream

import (
	"log/slog"
	"slices"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// A Visit looks at Redis as --upstream's own user. It connects as the proxy
// does, but retries nothing, and returns each failure as it came.
type Visit struct{ up *Upstream }

// NewVisit needs only config's URL, TLS, PasswordFile and Timeout.
func NewVisit(config Config) (*Visit, error) {
	u, err := newQuiet(config)
	return &Visit{u}, err
}

// newQuiet is New for a command that has no log and no metrics.
func newQuiet(config Config) (*Upstream, error) {
	config.Log, config.Metrics = slog.New(slog.DiscardHandler), metrics.New(func() float64 { return 0 })
	config.Changed = func([]string) {}
	return New(config)
}

// Close ends every connection.
func (v *Visit) Close() { v.up.Close() }

// TLS reports whether connections use TLS, and whether certificates are checked.
func (v *Visit) TLS() (used, checked bool) {
	return v.up.Secure(), v.up.Secure() && !v.up.address.tls.InsecureSkipVerify
}

// MasterName is the Sentinel's name for the master, or empty.
func (v *Visit) MasterName() string { return v.up.MasterName() }

// User is whom the visit signs in as.
func (v *Visit) User() string { return v.up.ownCredentials().Name() }

// Passwords are those that a server may be sent, and so could repeat.
func (v *Visit) Passwords() []string {
	passwords := []string{v.up.ownCredentials().Password}
	if sentinel := v.up.address.sentinel; sentinel != nil {
		passwords = append(passwords, sentinel.SentinelPassword)
	}
	return slices.DeleteFunc(passwords, func(password string) bool { return password == "" })
}

// First returns --upstream's server, or the master that its sentinels name.
func (v *Visit) First() (addr string, err error) {
	if v.up.address.sentinel == nil {
		return v.up.address.addr, nil
	}
	all := newSentinels(v.up)
	defer all.close()
	// All are asked at once, so that silent ones cost one timeout together.
	type answer struct {
		addr string
		err  error
	}
	answers := make(chan answer, len(all.clients))
	for i := range all.clients {
		go func() {
			addr, err := (&sentinels{up: v.up, clients: all.clients[i : i+1]}).ask()
			answers <- answer{addr, err}
		}()
	}
	var last answer
	for range all.clients {
		if last = <-answers; last.err == nil {
			break
		}
	}
	return last.addr, last.err
}

// Connect signs in. If Redis turns the connection away, the error is a *Refusal.
func (v *Visit) Connect(addr string) (*Conn, error) {
	return v.up.Node(addr).connect(engine.Identity{Credentials: v.up.ownCredentials()}, nil, v.up.timeout)
}

// Ask sends one command and returns its reply, which may be an error.
func (c *Conn) Ask(args ...string) (resp.Value, error) { return c.ask(args...) }

// A Shard is a master of a cluster, with the first and last slot of each of its spans.
type Shard struct {
	Addr  string
	Slots [][2]int
}

// Shards reads a reply to CLUSTER NODES that came on c.
func (v *Visit) Shards(c *Conn, nodes resp.Value) (shards []Shard) {
	for _, m := range c.Node.members(nodes, c.ask) {
		if m.master && len(m.slots) > 0 {
			shards = append(shards, Shard{v.up.nodeOf(m).Addr, m.slots})
		}
	}
	return shards
}
