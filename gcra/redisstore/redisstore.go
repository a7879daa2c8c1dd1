// Package redisstore keeps gcra's limits in Redis 6.0 or later, where they are
// shared with other processes, with cellproxy and with redis-cell.
//
// Concurrent calls share one script call. Each runs at most once, whatever the
// client's retry options say, so a call that returns an error may or may not
// have been charged, but never twice.
package redisstore

import (
	"context"
	"fmt"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// New returns a store on a plain, failover, cluster or ring client. It needs no
// closing, and does not close the client.
//
// Several buckets are charged atomically where their keys are on one server
// that takes them together, in one cluster slot, or on one shard of a ring. Otherwise all are looked at and then each is
// charged: a race can then charge a denied request, but never admits too many.
func New(client redis.UniversalClient) gcra.Store {
	return gocall.StoreOf(&store{newRouter(client)}).(gcra.Store)
}

type store struct{ *router }

// A single is a job of one call, with all that it needs in one allocation.
type single struct {
	job   batch.Job
	call  engine.Call
	calls [1]*engine.Call
}

var singles = sync.Pool{New: func() any {
	s := &single{job: batch.Job{Done: make(chan struct{}, 1)}}
	s.calls[0] = &s.call
	s.job.Calls = s.calls[:]
	return s
}}

func (s *store) DecideCall(ctx context.Context, c *engine.Call) {
	s.decide(ctx, c)
	if c.Err != nil {
		c.Err = fmt.Errorf("redisstore: %w", c.Err)
	}
}

func (s *store) Traits() gocall.Traits {
	if s.only == nil {
		return gocall.Traits{Unguarded: true, Redis: s.withConn, Shards: s.router}
	}
	return gocall.Traits{Unguarded: true, Redis: s.withConn}
}

// decide sends a call again only after a refusal which proves that it did not run.
func (s *store) decide(ctx context.Context, c *engine.Call) {
	if !s.Together(c) {
		gocall.Split(ctx, s.decide, c)
		return
	}
	for range 3 {
		s.send(ctx, c)
		if !rediserr.HasCode(c.Err, "TRYAGAIN", "CROSSSLOT") {
			return
		}
		if len(c.Charges) > 1 {
			gocall.Split(ctx, s.decide, c) // a migrating slot takes keys only one at a time
			return
		}
		// The key expired in a migrating slot, and will now be sent on.
	}
}

// send gives the queue a copy of the call, which it keeps if ctx ends first.
func (s *store) send(ctx context.Context, c *engine.Call) {
	var queue *batch.Queue
	if c.Err = ctx.Err(); c.Err != nil {
		return
	}
	if queue, c.Err = s.queue(c.Key()); c.Err != nil {
		return
	}
	one := singles.Get().(*single)
	one.call.Charges = append(one.call.Charges[:0], c.Charges...)
	one.call.Options, one.call.Holder = c.Options, c.Holder
	queue.Submit(&one.job)
	select {
	case <-one.job.Done:
		copy(c.Charges, one.call.Charges)
		c.Err = one.call.Err
		one.call.Reset()
		singles.Put(one)
	case <-ctx.Done():
		c.Err = ctx.Err()
		if queue.Abandon(&one.job) {
			c.Err = fmt.Errorf("%w: %w", engine.ErrOverloaded, c.Err)
		}
	}
}
