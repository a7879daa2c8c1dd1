package outage

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// A fault is one thing that goes wrong in the fault test.
type fault struct {
	name string
	// inflict returns when the fault's cause is gone.
	inflict func(*faultRound)
	// breaksConnections says that a worker with a direct connection to Redis
	// could lose the job that it had just popped, too.
	breaksConnections bool
}

var faults = []fault{
	{name: "Redis freezes", inflict: (*faultRound).freezeRedis},
	{name: "Redis is killed", inflict: (*faultRound).killRedis, breaksConnections: true},
	{name: "scripts are flushed", inflict: (*faultRound).flushScripts},
	{name: "replies to limiter calls are lost", inflict: (*faultRound).cutReplies},
	{name: "a proxy gets SIGTERM and restarts", inflict: (*faultRound).restartProxy},
	{name: "the address moves to a new master", inflict: (*faultRound).repoint, breaksConnections: true},
	{name: "Redis is slow", inflict: (*faultRound).slowRedis},
	{name: "a proxy is overloaded", inflict: (*faultRound).overload},
	{name: "clients never sign in", inflict: (*faultRound).admitStrangers},
	{name: "proxies reload changed rules in turn", inflict: (*faultRound).reloadInTurn},
	{name: "a node of a cluster dies", inflict: (*faultRound).killNode},
}

// faultLength is how long a fault lasts that has no end of its own.
const faultLength = 3 * faultTimeout

func (r *faultRound) freezeRedis() {
	r.site.master.Freeze(r.t)
	defer r.site.master.Thaw(r.t)
	// Every caller may come to wait on an ECHO, which has no timeout. Then no more calls fail.
	goal, since := r.failed.Load()+20, time.Now()
	harness.Eventually(r.t, "calls time out", func() bool { return r.failed.Load() >= goal || time.Since(since) > 10*faultTimeout })
}

func (r *faultRound) killRedis() {
	r.site.master.Kill(r.t)
	r.await("calls fail", &r.failed, 20)
	r.site.master.Restart(r.t)
}

func (r *faultRound) flushScripts() { signIn(r.t, r.site.master.Addr).Expect("SCRIPT FLUSH", "OK") }

func (r *faultRound) cutReplies() {
	r.site.cutsDue.Store(10)
	harness.Eventually(r.t, "the cuts are made", func() bool { return r.site.cutsDue.Load() <= 0 })
}

// restartProxy does so several times, since each is one short chance to lose a job.
func (r *faultRound) restartProxy() {
	for range 4 {
		p := r.restarted.Swap(nil)
		harness.BeginShutdown(r.t, p)
		harness.RequireCleanExit(r.t, p)
		r.startProcess()
		r.awaitRecovery()
		r.await("Redis decides", &r.decided, 200)
	}
}

func (r *faultRound) repoint() { r.site.switchOver(r.t) }

// slowRedis makes a round trip take a little less than the timeout, and then a little more.
func (r *faultRound) slowRedis() {
	defer r.site.link.SetDelay(0)
	for _, least := range []time.Duration{faultTimeout / 2, faultTimeout} {
		r.site.link.SetDelay(least + time.Duration(r.random.Int64N(int64(faultTimeout/2))))
		time.Sleep(faultLength)
	}
}

// swarm runs n clients for the length of a fault.
func swarm(ctx context.Context, n int, client func(ctx context.Context, i int)) {
	ctx, cancel := context.WithTimeout(ctx, faultLength)
	defer cancel()
	var clients sync.WaitGroup
	for i := range n {
		clients.Go(func() { client(ctx, i) })
	}
	clients.Wait()
}

func (r *faultRound) overload() {
	proxy := r.random.IntN(faultProxies)
	swarm(r.t.Context(), 300, func(ctx context.Context, i int) {
		call := heavyCall(fmt.Sprint(i))
		r.stayConnected(ctx, proxy, func(w *harness.Wire) {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				replies, err := w.Try(call)
				if os.IsTimeout(err) || err == nil && harness.IsError(replies[0]) && !isFaultsError(replies[0]) {
					r.t.Errorf("a heavy call got %q, %v", replies, err)
				}
				if err != nil {
					return
				}
			}
		})
	})
}

func (r *faultRound) admitStrangers() {
	calls := slices.Repeat([]string{"CL.LIMIT stranger:k 1 1h USING log"}, 50)
	swarm(r.t.Context(), 40, func(ctx context.Context, i int) {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			w := r.dial(i % faultProxies)
			if w == nil {
				return
			}
			replies, err := w.Try(calls...)
			_ = w.Close()
			if os.IsTimeout(err) || harness.CountPrefixed(replies, "-") != len(replies) {
				r.t.Errorf("a client that never signed in got %q, %v", replies, err)
				return
			}
		}
	})
	if n := r.site.strangersScripts.Swap(0); n > 0 {
		r.t.Errorf("scripts were sent to Redis %d times for clients that never signed in", n)
	}
	signIn(r.t, r.site.master.Addr).Expect("EXISTS stranger:k", "0")
}
