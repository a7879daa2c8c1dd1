package main

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/forwarder"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// deployedLimit allows a key 100 calls a second, so no call of these loads is denied.
const deployedLimit = "100 100 1"

// deployed measures the loads that deployments make, beside the module.
func deployed(l *lab) string {
	t := newTable("Load", "Peer", "cellproxy", "Throughput", "Peer's CPU", "Redis CPU", "Ratio")
	row := func(title string, peer, ours series) {
		t.row(title, peer.of(rate).thousands(), ours.of(rate).thousands(), ours.over(peer, rate).ratio(),
			peer.of(redisCPU).micros(), ours.of(redisCPU).micros(), ours.over(peer, redisCPU).ratio())
	}
	for _, measure := range []func(*lab, func(string, series, series)){sidecars, multiplexed, onCluster, windows} {
		measure(l, row)
		l.stopAll()
	}
	return t.String()
}

func deployedRequests(c contender) func([]byte, int) []byte {
	args := slices.Concat(c.verb, []string{""}, strings.Fields(deployedLimit))
	return func(dst []byte, _ int) []byte {
		args[len(c.verb)] = keyNames[rand.IntN(manyKeys)]
		return resp.AppendCommand(dst, args...)
	}
}

// paced makes calls on each address, pausing for about that long between them.
func paced(addrs []string, calls int, pause time.Duration, requests func() func([]byte, int) []byte) sample {
	var mu sync.Mutex
	var waits spread
	s := together(len(addrs), calls, func(w int) error {
		return exchange(addrs[w], calls/len(addrs), 1, requests(), allowedReply, func(d time.Duration) bool {
			mu.Lock()
			waits = append(waits, micros(d))
			mu.Unlock()
			time.Sleep(pause/2 + rand.N(pause))
			return true
		})
	})
	slices.Sort(waits)
	s.p50, s.p99 = waits.median(), waits.quantile(.99)
	return s
}

func sidecars(l *lab, row func(string, series, series)) {
	const proxies, conns, calls = 8, 32, 19_200
	r := l.redis()
	fleet := l.viaProxy(r)
	for range proxies - 1 {
		fleet.sidecars = append(fleet.sidecars, l.viaProxy(r).proxy)
	}
	all := l.race(sidecarsRow, []contender{l.peer(), fleet}, func(c contender) sample {
		fronts := append([]*server{c.front}, c.sidecars...)
		var addrs []string
		for i := range conns {
			addrs = append(addrs, fronts[i%len(fronts)].addr)
		}
		return l.measure(c, calls, func() sample {
			return paced(addrs, calls, 2*time.Millisecond, func() func([]byte, int) []byte { return deployedRequests(c) })
		})
	})
	l.headline(sidecarsRow, all[1], all[0])
	row("8 sidecars, 32 connections, a call each 2 ms", all[0], all[1])
}

func multiplexed(l *lab, row func(string, series, series)) {
	const conns, depth, calls = 4, 64, 384_000
	all := l.race(multiplexedRow, []contender{l.peer(), l.viaProxy(l.redis())}, func(c contender) sample {
		return l.measure(c, calls, func() sample {
			return together(conns, calls, func(int) error {
				throttle := deployedRequests(c)
				return exchange(c.front.addr, calls/conns, depth, func(dst []byte, i int) []byte {
					if i%2 == 0 {
						return resp.AppendCommand(dst, "GET", otherKeys[rand.IntN(manyKeys)])
					}
					return throttle(dst, i)
				}, allowedReply, nil)
			})
		})
	})
	l.headline(multiplexedRow, all[1], all[0])
	row("4 connections, pipeline 64, GET and CL.THROTTLE in turn", all[0], all[1])
}

var otherKeys = func() (names []string) {
	for _, name := range keyNames {
		names = append(names, "other:"+name)
	}
	return names
}()

// onCluster's peer is the module on one server, since a cluster's clients split their pipelines.
func onCluster(l *lab, row func(string, series, series)) {
	nodes := l.cluster(3)
	contenders := []contender{l.peer(), l.viaProxy(nodes[0]).named("by slot"), l.viaProxy(nodes[0], "--cluster-batch", "node").named("by node")}
	contenders[1].redis, contenders[2].redis = nodes, nodes
	ld := load{calls: 400_000, conns: 50, pipeline: 16, keys: manyKeys, args: deployedLimit}
	all := l.race(clusterRow, contenders, func(c contender) sample {
		return l.measure(c, ld.calls, func() sample { return l.benchmark(c, ld) })
	})
	l.headline(clusterRow, all[1], all[0])
	l.headline(nodeBatchRow, all[2], all[0])
	row("A cluster, 50 connections, pipeline 16", all[0], all[1])
	row("The same, with `--cluster-batch node`", all[0], all[2])
}

func windows(l *lab, row func(string, series, series)) {
	fixed := l.viaProxy(l.redis())
	fixed.verb = []string{"CL.LIMIT"}
	sliding, peer := fixed, l.peer()
	fixed.name, sliding.name = "fixed", "sliding"
	all := l.race("`CL.LIMIT`", []contender{peer, fixed, sliding}, func(c contender) sample {
		ld := load{calls: 400_000, conns: 50, pipeline: 16, keys: manyKeys, args: deployedLimit}
		if c.proxy != nil {
			ld.args = "100 1 USING " + c.name
		}
		return l.measure(c, ld.calls, func() sample { return l.benchmark(c, ld) })
	})
	row("`CL.LIMIT` `fixed`, 50 connections, pipeline 16", all[0], all[1])
	row("`CL.LIMIT` `sliding`, the same", all[0], all[2])
}

// distant puts a relay that adds a millisecond before Redis.
func distant(l *lab) string {
	const conns, calls = 50, 15_000
	afar := func(s *server) *server {
		f := must(forwarder.Start(s.addr))
		f.SetDelay(time.Millisecond)
		l.forwarders = append(l.forwarders, f)
		far := *s
		far.addr = f.Addr()
		return &far
	}
	peer, r := l.peer(), l.redis()
	peer.front = afar(peer.front)
	ours := l.viaProxy(afar(r))
	relayed := ours
	relayed.name, relayed.verb = "a GET through cellproxy", nil
	contenders := []contender{peer, ours, relayed}
	all := l.alternate(contenders, func(c contender) sample {
		return l.measure(c, calls, func() sample {
			return paced(slices.Repeat([]string{c.front.addr}, conns), calls, 5*time.Millisecond, func() func([]byte, int) []byte {
				if c.verb == nil {
					return func(dst []byte, _ int) []byte { return resp.AppendCommand(dst, "GET", "other") }
				}
				return deployedRequests(c)
			})
		})
	})
	t := newTable("Redis 1 ms away, 50 connections, a call each 5 ms", "p50", "Ratio", "p99", "Ratio")
	for i, s := range all {
		t.row(contenders[i].name, s.of(p50).micros(), s.over(all[0], p50).ratio(), s.of(p99).micros(), s.over(all[0], p99).ratio())
	}
	return t.String()
}
