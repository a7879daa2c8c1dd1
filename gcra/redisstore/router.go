package redisstore

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// A router has a queue for each server, so that a slow one holds up no other.
type router struct {
	client redis.UniversalClient
	group  func(key string) uint64
	only   *batch.Queue // where the client shows no servers
	mapped atomic.Bool  // a cluster client has learnt its servers
	// slotted says that the one address of a plain client keeps a script to one slot.
	slotted atomic.Bool

	queues     sync.Map // by the server's *redis.Client
	queuesMade atomic.Int64
}

const (
	// maxQueues bounds the queues of servers that have left.
	maxQueues = 4096
	// A call waits this long for a slow round, and then starts another on a
	// connection of its own, up to maxRounds.
	spacing   = 25 * time.Millisecond
	maxRounds = 8
)

func newRouter(client redis.UniversalClient) *router {
	r := &router{client: client}
	switch client.(type) {
	case *redis.Client:
		r.group = func(key string) uint64 {
			if r.slotted.Load() {
				return uint64(slot.Of(key))
			}
			return 0
		}
		r.only = r.newQueue(client)
	case *redis.ClusterClient:
		r.group = func(key string) uint64 { return uint64(slot.Of(key)) }
	case *redis.Ring:
	default:
		// Keys with one hash tag are together under any client.
		seed := maphash.MakeSeed()
		r.group = func(key string) uint64 { return maphash.String(seed, slot.Tag(key)) }
		r.only = r.newQueue(client)
	}
	return r
}

func (r *router) newQueue(client redis.UniversalClient) *batch.Queue {
	c := &conn{client: client, slotted: &r.slotted}
	return &batch.Queue{
		Conn: c, MaxRounds: maxRounds, Pace: func() batch.Pace { return batch.Pace{Spacing: spacing} }, Group: r.group,
		Observe: func(int, batch.Outcome) { r.mapped.Store(true) },
	}
}

// serverOf returns nil for a cluster whose servers are not yet known, since asking
// for them could take longer than the caller has.
func (r *router) serverOf(key string) (*redis.Client, error) {
	switch client := r.client.(type) {
	case *redis.Ring:
		return client.GetShardClientForKey(key)
	case *redis.ClusterClient:
		if r.mapped.Load() {
			return client.MasterForKey(context.Background(), key)
		}
	}
	return nil, nil
}

// Server implements gocall.Shards.
func (r *router) Server(key string) string {
	if server, _ := r.serverOf(key); server != nil {
		return server.Options().Addr
	}
	return ""
}

func (r *router) queue(key string) (*batch.Queue, error) {
	if r.only != nil {
		return r.only, nil
	}
	server, err := r.serverOf(key)
	if server == nil {
		return r.newQueue(r.client), err // which it shares with no call for another server
	}
	if q, ok := r.queues.Load(server); ok {
		return q.(*batch.Queue), nil
	}
	if r.queuesMade.Add(1)%maxQueues == 0 {
		r.queues.Clear()
	}
	via := r.client // a cluster client follows redirects
	if _, ok := via.(*redis.Ring); ok {
		via = server
	}
	q, _ := r.queues.LoadOrStore(server, r.newQueue(via))
	return q.(*batch.Queue), nil
}

// Together reports whether one script call can have all of the call's keys.
func (r *router) Together(c *engine.Call) bool {
	return !slices.ContainsFunc(c.Charges[1:], func(other engine.Charge) bool {
		if ring, ok := r.client.(*redis.Ring); ok {
			first, err := ring.GetShardClientForKey(c.Key())
			this, _ := ring.GetShardClientForKey(other.Key)
			return err != nil || first != this
		}
		return r.group(other.Key) != r.group(c.Key())
	})
}
