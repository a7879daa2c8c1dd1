package topology

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/proxy"
)

const fallbackWarning = "Redis refuses scripts that cross slots"

var batchModes = []string{"slot", "node"}

// crossingLimits are the limits that can cross slots, as commands that lack a key.
// Each admits 20,000 calls, and regains nothing during a test. A longer sliding window could not cross slots.
var crossingLimits = []string{
	"CL.THROTTLE %s 19999 1 3600", "CL.LIMIT %s 20000 36500d USING fixed", "CL.LIMIT %s 20000 5000d USING sliding",
	"CL.LIMIT %[1]s 20000 36500d USING fixed AND %[1]s:rate 30000 30000d",
}

// sharedCalls counts the calls that have joined another in a script call.
func sharedCalls(p *harness.Sidecar) float64 {
	_, text := p.Get("/metrics")
	return harness.SumSeries(text, "cellproxy_batch_size_sum") - harness.SumSeries(text, "cellproxy_batch_size_count")
}

// keysOnMasters returns so many keys for each of the masters, out of three, all in different slots.
func keysOnMasters(each int, masters ...int) (keys []string) {
	for range each {
		for _, master := range masters {
			keys = append(keys, harness.KeyOnMaster(master, 3))
		}
	}
	return keys
}

// A tally follows one key, which only one client charges.
type tally struct {
	command string
	// charged is as of the last reply, and failed counts the errors since.
	charged, failed int
	// mayFail is for a key whose master will be lost, with the charges that its replica has not heard of.
	mayFail bool
}

// note checks that a reply shows one more charge than the last.
func (k *tally) note(reply string) error {
	var limited, limit, remaining int
	if _, err := fmt.Sscanf(reply, "[%d %d %d", &limited, &limit, &remaining); err != nil {
		if k.failed++; k.mayFail {
			return nil
		}
		return fmt.Errorf("%s got %s", k.command, reply)
	}
	charged := limit - remaining
	if limited != 0 || charged > k.charged+k.failed+1 || charged <= k.charged && !k.mayFail {
		return fmt.Errorf("%s got %s, after %d charges and %d errors", k.command, reply, k.charged, k.failed)
	}
	k.charged, k.failed = charged, 0
	return nil
}

// A spreadLoad has a proxy to itself, and a client for each of crossingLimits.
// Each pipeline has one call in every slot, so calls can share a script only across slots.
type spreadLoad struct {
	*clusterFront
	mode string
	// rounds counts each client's pipelines that had no error.
	rounds []atomic.Int64
	broken atomic.Bool
	stop   func()
	// turn keeps the clients' pipelines apart, since their calls in one slot would share a script.
	turn sync.Mutex
}

// spreadLoads are one load in each of batchModes.
type spreadLoads []*spreadLoad

// startSpreadLoads puts keys in the slot of each tag. Those of doomed may fail.
func startSpreadLoads(t *testing.T, c *testredis.Cluster, tags, doomed []string) (loads spreadLoads) {
	for _, mode := range batchModes {
		l := &spreadLoad{mode: mode, rounds: make([]atomic.Int64, len(crossingLimits))}
		l.clusterFront = startClusterFront(t, c, proxy.Config{ClusterBatch: mode}).awaitPorts(t)
		var stopped atomic.Bool
		var wg sync.WaitGroup
		for client, limit := range crossingLimits {
			var tallies []*tally
			for _, tag := range slices.Concat(tags, doomed) {
				key := spreadKey(tag, mode, client)
				tallies = append(tallies, &tally{command: fmt.Sprintf(limit, key), mayFail: slices.Contains(doomed, tag)})
			}
			w := harness.Dial(t, l.Address)
			wg.Go(func() {
				for !stopped.Load() {
					if err := l.sendRound(w, client, tallies); err != nil {
						t.Errorf("by %s: %v", mode, err)
						l.broken.Store(true)
						return
					}
					time.Sleep(2 * time.Millisecond) // leaves the machine to other tests
				}
			})
		}
		l.stop = func() {
			stopped.Store(true)
			wg.Wait()
		}
		t.Cleanup(l.stop)
		loads = append(loads, l)
	}
	return loads
}

func spreadKey(tag, mode string, client int) string { return fmt.Sprint("{", tag, "}", mode, client) }

func (l *spreadLoad) sendRound(w *harness.Wire, client int, tallies []*tally) error {
	var commands []string
	for _, k := range tallies {
		commands = append(commands, k.command)
	}
	l.turn.Lock()
	replies, err := w.Try(commands...)
	l.turn.Unlock()
	if err != nil {
		return err
	}
	for i, k := range tallies {
		if err := k.note(replies[i]); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(replies, harness.IsError) {
		l.rounds[client].Add(1)
	}
	return nil
}

// advance waits until every client has begun and ended a pipeline with no error,
// and checks that scripts crossed slots meanwhile only where they should.
func (loads spreadLoads) advance(t *testing.T) {
	t.Helper()
	for _, l := range loads {
		before := sharedCalls(l.Sidecar)
		for client := range l.rounds {
			target := l.rounds[client].Load() + 2
			harness.Eventually(t, "the load goes on", func() bool { return l.broken.Load() || l.rounds[client].Load() >= target })
		}
		if l.broken.Load() {
			t.FailNow()
		}
		if shared := sharedCalls(l.Sidecar) - before; (shared > 0) != (l.mode == "node") || strings.Contains(l.Logs.String(), fallbackWarning) {
			t.Fatalf("by %s, %v calls joined one of another slot", l.mode, shared)
		}
	}
}

func (f *clusterFront) spreadReshard(t *testing.T) {
	tags := keysOnMasters(6, 0, 1, 2)
	// The first slot is on its way before it has any keys.
	early := f.cluster.BeginMigration(t, slot.Of(tags[0]), f.cluster.Nodes[2])
	loads := startSpreadLoads(t, f.cluster, tags, nil)
	loads.advance(t)
	early.Finish(t)
	// Two slots move at a time, so that a script can meet both.
	for _, pair := range [][]string{{tags[3], tags[6]}, {tags[1], tags[4]}} {
		var migrations []*testredis.Migration
		for _, tag := range pair {
			migrations = append(migrations, f.cluster.BeginMigration(t, slot.Of(tag), f.cluster.Nodes[2]))
		}
		loads.advance(t)
		for client := range crossingLimits {
			for i, m := range migrations {
				m.MoveKeys(t, spreadKey(pair[i], "slot", client), spreadKey(pair[i], "node", client))
			}
			loads.advance(t)
		}
		for _, m := range migrations {
			m.Finish(t)
		}
		loads.advance(t)
	}
}

func (f *clusterFront) atomicReshard(t *testing.T) {
	tags := keysOnMasters(6, 0, 1, 2)
	loads := startSpreadLoads(t, f.cluster, tags, nil)
	loads.advance(t)
	f.cluster.MigrateAtomically(t, f.cluster.Nodes[2], slot.Of(tags[1]), slot.Of(tags[4]))
	loads.advance(t)
}

func (f *clusterFront) keyPatterns(t *testing.T) {
	for _, node := range f.cluster.Nodes {
		harness.Dial(t, node.Addr).Expect("ACL SETUSER ann on >hers +@all ~ann:*", "OK")
	}
	for _, mode := range batchModes {
		p := startClusterFront(t, f.cluster, proxy.Config{ClusterBatch: mode}).awaitPorts(t)
		ann, admin := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
		ann.Expect("AUTH ann hers", "OK")
		for _, limit := range crossingLimits {
			var hers, others []string
			for _, tag := range keysOnMasters(2, 0, 1, 2) {
				own, absent, present := fmt.Sprintf(limit, "ann:{"+tag+"}"), fmt.Sprintf(limit, "{"+tag+"}a"), fmt.Sprintf(limit, "{"+tag+"}b")
				admin.Expect(present, afterCharges(1))
				hers = append(hers, own, afterCharges(1), absent, "-NOPERM ...", present, "-NOPERM ...", own, afterCharges(2))
				others = append(others, own, afterCharges(3), absent, afterCharges(1), present, afterCharges(2))
			}
			ann.Expect(hers...)
			admin.Expect(others...)

			// A forbidden key is no reason to stop crossing slots.
			var pairs []string
			for _, tag := range keysOnMasters(4, 1) {
				pairs = append(pairs, fmt.Sprintf(limit, "ann:{"+tag+"}"), afterCharges(1))
			}
			before := sharedCalls(p.Sidecar)
			ann.Expect(pairs...)
			if shared := sharedCalls(p.Sidecar) - before; (shared > 0) != (mode == "node") {
				t.Errorf("by %s, %v calls of %q joined one of another slot", mode, shared, limit)
			}
		}
	}
}

// afterCharges is the reply of one of crossingLimits after so many charges.
func afterCharges(charged int) string { return fmt.Sprintf("[0 20000 %d ...]", 20_000-charged) }

func TestClusterBatchRefusals(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, 1, 0)
	t.Run("a server that keeps scripts to one slot gets batches by slot", func(t *testing.T) { testFallback(t, c) })
	t.Run("a slot that nobody serves is an outage for its keys alone", func(t *testing.T) { testUnservedSlot(t, c) })
}

func testUnservedSlot(t *testing.T, c *testredis.Cluster) {
	for _, mode := range batchModes {
		p := startClusterFront(t, c, proxy.Config{ClusterBatch: mode}).awaitPorts(t)
		w, keys := harness.Dial(t, p.Address), keysOnMasters(3, 0)
		harness.Dial(t, c.Nodes[0].Addr).Expect(fmt.Sprint("CLUSTER DELSLOTS ", slot.Of(keys[1])), "OK")
		w.Expect(harness.HourlyThrottle(keys[0]), harness.HourlyLeft(9), harness.HourlyThrottle(keys[1]), "-CLUSTERDOWN ...", harness.HourlyThrottle(keys[2]), harness.HourlyLeft(9))
	}
}

// No stock server refuses a script for declaring no keys. So a go-between changes
// such scripts into ones that it does refuse, as a provider's proxy might.
func testFallback(t *testing.T, c *testredis.Cluster) {
	node := c.Nodes[0]
	nodes := harness.Dial(t, node.Addr).Do("CLUSTER", "NODES")
	refusals := map[string]func(body string, args []string) []string{
		"the keys are checked first": func(body string, args []string) []string {
			return slices.Concat([]string{"EVAL", body, strconv.Itoa(len(args) - 2)}, args[2:], args[:2])
		},
		"the script is refused whole": func(string, []string) []string { return []string{"EVAL"} },
	}
	if node.AtLeast(7, 0) {
		refusals["the script is kept to its first slot"] = func(body string, args []string) []string {
			return append([]string{"EVAL", "#!lua\n" + body, "0"}, args...)
		}
	}
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			var crossings atomic.Int64
			addr := startRewriter(t, node.Addr, func(own string, request []string) []string {
				switch name := strings.ToUpper(request[0]); {
				case name == "CLUSTER" && strings.EqualFold(request[1], "NODES"):
					return []string{"ECHO", strings.Replace(nodes, node.Addr, own, 1)}
				case name != "EVAL" && name != "EVALSHA" || request[2] != "0" || len(request) < 6:
					return request
				case name == "EVALSHA":
					return []string{"EVALSHA", strings.Repeat("0", 40), "0"} // NOSCRIPT brings the body
				}
				crossings.Add(1)
				return refusal(request[1], request[3:])
			})
			p := startClusterFront(t, c, proxy.Config{Upstream: addr, ClusterBatch: "node"}).awaitPorts(t)

			w, tags := harness.Dial(t, p.Address), keysOnMasters(4, 0, 1)
			var refused int64
			for round := range 3 {
				for client, limit := range crossingLimits {
					var pairs []string
					for again := range 2 {
						for _, tag := range tags {
							pairs = append(pairs, fmt.Sprintf(limit, spreadKey(tag, "node", client)), afterCharges(2*round+again+1))
						}
					}
					w.Expect(pairs...)
					if refused == 0 {
						refused = crossings.Load()
					}
				}
			}
			if tried := crossings.Load(); tried == 0 || tried != refused {
				t.Errorf("%d scripts crossed slots, %d of them in the first pipeline", tried, refused)
			}
			if warnings := strings.Count(p.Logs.String(), fallbackWarning); warnings != 1 {
				t.Errorf("the proxy warned %d times, want once", warnings)
			}
		})
	}
}

// startRewriter returns an address that leads to target, and edits each request on the way.
// edit is given that address too.
func startRewriter(t *testing.T, target string, edit func(own string, request []string) []string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	own := listener.Addr().String()
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			context.AfterFunc(t.Context(), func() { _ = client.Close() })
			wg.Go(func() {
				defer client.Close()
				_, _ = io.Copy(client, server)
			})
			wg.Go(func() {
				defer server.Close()
				rewriteRequests(server, client, func(request []string) []string { return edit(own, request) })
			})
		}
	})
	return own
}

func rewriteRequests(server io.Writer, client io.Reader, edit func(request []string) []string) {
	for requests := resp.NewRequests(client, func() error { return nil }); ; {
		request, err := requests.Next()
		if err != nil {
			return
		}
		if len(request.Args) == 0 { // the empty line that keeps a connection alive
			continue
		}
		_, _ = server.Write(resp.AppendCommand(nil, edit(request.Args)...)) // a failure ends the replies too
	}
}
