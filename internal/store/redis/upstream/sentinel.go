package upstream

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

const sentinelPeriod = 200 * time.Millisecond

// A sentinelPoller follows the master by asking the sentinels for its address.
type sentinelPoller struct {
	*topology
	clients []*redis.SentinelClient
	current int  // which of them to ask first
	lost    bool // none named the master at the last poll
}

func newSentinelPoller(t *topology) *sentinelPoller {
	p, o := &sentinelPoller{topology: t}, t.Sentinel
	for _, addr := range o.SentinelAddrs {
		client := redis.NewSentinelClient(&redis.Options{
			Addr: addr, Username: o.SentinelUsername, Password: o.SentinelPassword, TLSConfig: t.TLSFor(addr),
			PoolSize: 1, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, DisableIdentity: true, Protocol: 2,
		})
		context.AfterFunc(t.ctx, func() { _ = client.Close() })
		p.clients = append(p.clients, client)
	}
	return p
}

// poll asks the sentinels until one names the master, and returns how long to wait for the next poll.
func (p *sentinelPoller) poll() time.Duration {
	if old := p.main.Load(); old != nil && old.breaker.state() != serving {
		p.current++ // this sentinel may be cut off along with the master
	}
	var err error
	for range p.clients {
		var addr string
		if addr, err = p.ask(p.clients[p.current%len(p.clients)]); err == nil {
			p.follow(addr)
			break
		}
		p.current++
	}
	if err != nil && !p.lost && p.ctx.Err() == nil {
		p.Log.Warn("no sentinel names the master: check master_name and the sentinels' addresses", "master", p.MasterName(), "cause", err)
	}
	p.lost = err != nil
	return sentinelPeriod
}

func (p *sentinelPoller) ask(sentinel *redis.SentinelClient) (addr string, err error) {
	ctx, cancel := context.WithTimeout(p.ctx, p.adminTimeout())
	defer cancel()
	hostPort, err := sentinel.GetMasterAddrByName(ctx, p.MasterName()).Result()
	if len(hostPort) == 2 {
		return net.JoinHostPort(hostPort[0], hostPort[1]), nil
	}
	if err == nil || errors.Is(err, redis.Nil) {
		err = errors.New("the sentinel knows no master of that name")
	}
	return "", err
}

// follow makes the node at addr the master, and retires any other.
func (p *sentinelPoller) follow(addr string) {
	master := p.node(addr)
	old := p.main.Swap(master)
	if old == master {
		return
	}
	if old != nil {
		p.Log.Info("following a new master", "from", old.Addr, "to", addr)
		p.mu.Lock()
		delete(p.nodes, old.Addr)
		p.mu.Unlock()
		old.retire()
	}
	signal(master.checkNow)
}
