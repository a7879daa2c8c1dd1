package outage

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

const faultTimeout = 200 * time.Millisecond

// TestFaults runs rounds of load through several proxies, each round with every
// fault in a seeded order, and checks each round's history.
//
//	callers ─┐   ┌─ three proxies in this process ─┐
//	writers ─┼───┤                                 ├─► forwarder ─► master ─► replica
//	queue   ─┘   └─ one in a process of its own ───┘
//
// The faults are in faults_kinds_test.go and faults_limits_test.go, and the servers in faults_site_test.go.
// Each kind of client has a file, with the checks on its history.
func TestFaults(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("CELLPROXY_SOAK"), "2s"))
	if err != nil {
		t.Fatalf("CELLPROXY_SOAK: %v", err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("CELLPROXY_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("CELLPROXY_SEED: %v", err)
	}
	site := startFaultSite(t)
	atFirst := goleak.IgnoreCurrent()
	site.startLink(t)
	link := site.link
	var proxies []*harness.Sidecar
	for i := range 3 {
		proxies = append(proxies, harness.StartProxy(t, proxy.Config{Upstream: site.url(), Timeout: faultTimeout, Rules: site.rulesOf(i)}))
	}
	// The forwarder has two goroutines for each connection.
	goroutines := func() int64 { return int64(runtime.NumGoroutine()) - 2*link.Open() }
	heap, running, random := liveHeap(), goroutines(), rand.New(rand.NewPCG(seed, 0))
	began := time.Now()
	for n := 0; time.Since(began) < duration && !t.Failed(); n++ {
		t.Run(fmt.Sprintf("seed %d round %d", seed, n), func(t *testing.T) {
			round := &faultRound{t: t, name: strconv.Itoa(n), site: site, sidecars: proxies, random: random}
			round.run()
		})
	}
	for _, p := range proxies {
		harness.Eventually(t, "the clients are gone", func() bool { return p.Metric("cellproxy_clients")+p.Metric("cellproxy_buffered_reply_bytes") == 0 })
	}
	// Each proxy may have started the goroutine that learns Redis's idle timeout.
	each := int64(len(proxies))
	harness.Eventually(t, "only lanes and housekeeping are left", func() bool { return goroutines() <= running+2+each && link.Open() <= 5*each })
	// For CL.TOP, each proxy makes a summary of 1.2 MiB for each half minute, and keeps ten.
	summaries := each * min(10, int64(time.Since(began)/(30*time.Second))+1)
	if grown := liveHeap() - heap; grown > 4<<20+summaries*1250<<10 {
		t.Errorf("the heap has grown by %d KiB", grown>>10)
	}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for _, p := range proxies {
		if err := p.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	}
	harness.Eventually(t, "the proxies' connections are closed", func() bool { return link.Open() == 0 })
	link.Close()
	goleak.VerifyNone(t, atFirst)
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

type faultRound struct {
	t      *testing.T
	name   string
	site   *faultSite
	random *rand.Rand // for the round's own goroutine

	sidecars []*harness.Sidecar
	// restarted is the proxy in a process of its own. It is nil while it restarts.
	restarted atomic.Pointer[harness.Process]

	serial, decided, failed atomic.Int64
}

// Proxies are numbered from 0, and this one is the process.
const (
	processProxy = 3
	faultProxies = 4
)

func (r *faultRound) run() {
	r.startProcess()
	ctx, stop := context.WithCancel(r.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	calls, writes := make([][]*faultCall, 3*faultProxies), make([][]*faultWrite, 2*faultProxies)
	for i := range calls {
		random := r.newRandom()
		clients.Go(func() {
			r.stayConnected(ctx, i%faultProxies, func(w *harness.Wire) { calls[i] = append(calls[i], r.converse(ctx, random, w, r.nextCall)...) })
		})
	}
	for i := range writes {
		random := r.newRandom()
		clients.Go(func() {
			r.stayConnected(ctx, i%faultProxies, func(w *harness.Wire) { writes[i] = append(writes[i], r.keepWriting(ctx, random, w)...) })
		})
	}
	for _, i := range r.random.Perm(len(faults)) {
		r.endure(faults[i])
	}
	r.await("Redis decides", &r.decided, 200)
	stop()
	clients.Wait()
	r.check(slices.Concat(calls...), slices.Concat(writes...))
}

// endure gives each fault a queue of its own, because some faults may lose a
// popped job and others may not.
func (r *faultRound) endure(f fault) {
	queue := r.startQueue()
	defer queue.stop()
	r.await("Redis decides", &r.decided, 200+r.random.Int64N(400))
	r.await("workers get jobs", &queue.popped, 50)
	r.t.Log("fault:", f.name)
	f.inflict(r)
	r.awaitRecovery()
	queue.stop()
	queue.check(f)
}

func (r *faultRound) check(calls []*faultCall, writes []*faultWrite) {
	admin := signIn(r.t, r.site.master.Addr)
	admitted, lost := r.checkBound(calls), r.checkCharges(admin, calls)
	r.checkRules(calls)
	r.checkWrites(admin, writes)
	r.t.Logf("%d calls, %d failed, %d of those charged once, %d admitted under the shared limit; %d writes",
		len(calls), r.failed.Load(), lost, admitted, len(writes))
	// The next restart need not replay this round.
	admin.Expect("FLUSHALL", "OK", "BGREWRITEAOF", "...")
	harness.Eventually(r.t, "the AOF is rewritten", func() bool { return aofIsWritten(admin) })
}

func (r *faultRound) newRandom() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), 0)) }

func (r *faultRound) await(what string, counter *atomic.Int64, more int64) {
	r.t.Helper()
	goal := counter.Load() + more
	harness.Eventually(r.t, what, func() bool { return counter.Load() >= goal })
}

// awaitRecovery returns when every proxy has had Redis charge a call.
func (r *faultRound) awaitRecovery() {
	for i := range faultProxies {
		harness.Eventually(r.t, fmt.Sprintf("proxy %d recovers", i), func() bool {
			w := r.connect(i)
			if w == nil {
				return false
			}
			defer w.Close()
			replies, err := w.Try(harness.HourlyCall(fmt.Sprintf("probe:%s:%d", r.name, r.serial.Add(1))))
			return err == nil && replies[0] == harness.HourlyAllowed
		})
	}
}

func (r *faultRound) startProcess() {
	cmd := harness.Command(r.t, "--upstream", r.site.url(), "--timeout", faultTimeout.String(), "--shutdown-timeout", "1h", "--rules", r.site.rulesOf(processProxy))
	r.restarted.Store(harness.StartProcess(r.t, cmd))
}

// dial returns nil if the proxy is restarting.
func (r *faultRound) dial(proxy int) *harness.Wire {
	if proxy != processProxy {
		w, err := harness.TryDial(r.sidecars[proxy].Address)
		if err != nil {
			r.t.Error(err)
		}
		return w
	}
	p := r.restarted.Load()
	if p == nil {
		return nil
	}
	w, err := harness.TryDial(p.Address)
	if err != nil && r.restarted.Load() == p {
		r.t.Error(err)
	}
	return w
}

// connect returns a client that has signed in, or nil if a fault is in the way.
func (r *faultRound) connect(proxy int) *harness.Wire {
	w := r.dial(proxy)
	if w == nil {
		return nil
	}
	replies, err := w.Try("AUTH " + faultPassword)
	switch {
	case err == nil && replies[0] == "OK":
		return w
	case os.IsTimeout(err) || err == nil && !isFaultsError(replies[0]):
		r.t.Errorf("AUTH got %q, %v", replies, err)
	}
	r.failed.Add(1)
	_ = w.Close()
	return nil
}

// stayConnected calls use with one connection after another, until ctx ends.
func (r *faultRound) stayConnected(ctx context.Context, proxy int, use func(*harness.Wire)) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if w := r.connect(proxy); w != nil {
			use(w)
			_ = w.Close()
		}
	}
}

// isFaultsError reports whether a reply is an error that some fault explains.
func isFaultsError(reply string) bool {
	causes := []string{"Redis is unavailable", "timed out", harness.OverloadedText, "LOADING", "READONLY", "NOREPLICAS", "OOM", "UNBLOCKED"}
	return harness.IsError(reply) && slices.ContainsFunc(causes, func(cause string) bool { return strings.Contains(reply, cause) })
}
