package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const gatewayRules = "domain: api\ndescriptors:\n  - {key: user, rate_limit: {unit: year, requests_per_unit: 1000}}\n"

// gateways compares `cellproxy envoy` with envoyproxy/ratelimit, which ENVOY_RATELIMIT names.
func gateways(l *lab) string {
	root := filepath.Join(l.dir, "runtime")
	check(os.MkdirAll(filepath.Join(root, "ratelimit", "config"), 0o700))
	check(os.WriteFile(filepath.Join(root, "ratelimit", "config", "api.yaml"), []byte(gatewayRules), 0o600))
	grpcAddrs := map[*server]string{}
	start := func(name string, command ...string) contender {
		r, http, grpc := l.redis(), freeAddr(), freeAddr()
		// env execs the command, so its process is the one that is measured.
		s := l.start(http, "env", append([]string{
			"HOST=127.0.0.1", "GRPC_HOST=127.0.0.1", "DEBUG_HOST=127.0.0.1", "PORT=" + port(http), "GRPC_PORT=" + port(grpc), "DEBUG_PORT=" + port(freeAddr()),
			"USE_STATSD=false", "USE_PROMETHEUS=true", "PROMETHEUS_ADDR=" + freeAddr(), "REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + r.addr,
			"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
		}, command...)...)
		l.await(name+" serves gRPC", func() bool {
			conn, err := net.Dial("tcp", grpc)
			return err == nil && conn.Close() == nil
		})
		grpcAddrs[s] = grpc
		return contender{name: name, front: s, proxy: s, redis: []*server{r}}
	}
	var contenders []contender
	if path := os.Getenv("ENVOY_RATELIMIT"); path != "" {
		contenders = append(contenders, start("envoyproxy/ratelimit", path))
	}
	contenders = append(contenders, start("cellproxy envoy", filepath.Join(l.dir, "cellproxy"), "envoy"))

	t := newTable("Door", "Server", "Calls/s", "Ratio", "p99", "Ratio", "Redis CPU per call", "Ratio", "Own CPU per call")
	for _, door := range []string{"`/json`", "gRPC"} {
		all := l.alternate(contenders, func(c contender) sample {
			const calls = 100_000
			s := l.measure(c, calls, func() sample {
				if door == "gRPC" {
					return closedLoop(grpcAddrs[c.front], calls, newGRPCCaller)
				}
				return closedLoop(c.front.addr, calls, newJSONCaller)
			})
			if keys := must(c.redis[0].client.DBSize(l.ctx).Result()); keys != gatewayKeys {
				check(fmt.Errorf("%s left %d keys", c.name, keys))
			}
			return s
		})
		for i, s := range all {
			ratio := func(f figure) string {
				if i == 0 {
					return ""
				}
				return s.over(all[0], f).ratio()
			}
			t.row(door, contenders[i].name, s.of(rate).thousands(), ratio(rate), s.of(p99).micros(), ratio(p99),
				s.of(redisCPU).micros(), ratio(redisCPU), s.of(proxyCPU).micros())
		}
	}
	return t.String()
}

const gatewayConns, gatewayKeys = 50, 100_000

// A caller makes the call with some number, and checks its answer.
type caller func(i int) error

// closedLoop has one call under way on each connection.
func closedLoop(addr string, calls int, open func(net.Conn) caller) sample {
	waits := make([]time.Duration, calls)
	failures := make([]error, gatewayConns)
	var next atomic.Int64
	var clients sync.WaitGroup
	began := time.Now()
	for c := range gatewayConns {
		conn := must(net.Dial("tcp", addr))
		_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
		clients.Go(func() {
			defer func() { _ = conn.Close() }()
			call := open(conn)
			for i := int(next.Add(1)) - 1; i < calls && failures[c] == nil; i = int(next.Add(1)) - 1 {
				sent := time.Now()
				failures[c] = call(i)
				waits[i] = time.Since(sent)
			}
		})
	}
	clients.Wait()
	took := time.Since(began)
	for _, err := range failures {
		check(err)
	}
	slices.Sort(waits)
	return sample{rate: float64(calls) / took.Seconds(), p99: micros(waits[calls*99/100])}
}
