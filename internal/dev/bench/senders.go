package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// addresses has one for each caller.
var addresses = func() (all []string) {
	for n := range manyKeys {
		all = append(all, net.IPv4(10, byte(n>>16), byte(n>>8), byte(n)).String())
	}
	return all
}()

// descriptorValue is what caller n has for a key of the rules.
func descriptorValue(key string, n int) string {
	switch key {
	case "site":
		return "example.com"
	case "ip":
		return addresses[n]
	default:
		return strconv.Itoa(n)
	}
}

func (ld ruleLoad) checkCommand(n int) string {
	var descriptors []string
	for _, key := range ld.keys {
		descriptors = append(descriptors, key+"="+descriptorValue(key, n))
	}
	return "CL.CHECK api " + strings.Join(descriptors, " AND ") + ld.options()
}

// limitCommand starts every key with a hash tag.
func (ld ruleLoad) limitCommand(tag string) func(n int) string {
	command := "CL.LIMIT " + tag + strings.Join(ld.limits, " AND "+tag) + ld.options()
	return func(n int) string { return strings.ReplaceAll(command, "#", strconv.Itoa(n)) }
}

func (ld ruleLoad) options() string {
	if ld.force {
		return " FORCE"
	}
	return ""
}

// pipelines sends caller n's command on 50 connections, 16 at a time.
// redis-benchmark would not do: it counts no denials, and cannot put one number in two keys.
func pipelines(command func(n int) string) sender {
	requests := make([][]byte, manyKeys)
	for n := range requests {
		requests[n] = resp.AppendCommand(nil, strings.Fields(command(n))...)
	}
	request := func(dst []byte, _ int) []byte { return append(dst, requests[rand.IntN(manyKeys)]...) }
	return func(c contender, calls int, allowed *atomic.Int64) sample {
		verify := func(frame []byte) error {
			_, items, _ := strings.Cut(resp.View(frame), "\r\n")
			if strings.HasPrefix(items, ":0\r\n") {
				allowed.Add(1)
			} else if !strings.HasPrefix(items, ":1\r\n") {
				return fmt.Errorf("%s answered %q", c.name, frame)
			}
			return nil
		}
		conns := min(calls, gatewayConns)
		return together(conns, calls, func(int) error { return exchange(c.front.addr, calls/conns, 16, request, verify, nil) })
	}
}

func (ld ruleLoad) fromGo(ctx context.Context, r *server, file string) sender {
	limiter := must(rules.Open(redisstore.New(r.client), file))
	decide := limiter.Allow
	if ld.force {
		decide = limiter.Force
	}
	return func(_ contender, calls int, allowed *atomic.Int64) sample {
		workers := min(calls, gatewayConns)
		return together(workers, calls, func(int) error {
			descriptors := make([]rules.Descriptor, len(ld.keys))
			for range calls / workers {
				n := rand.IntN(manyKeys)
				for i, key := range ld.keys {
					descriptors[i] = rules.For(key, descriptorValue(key, n))
				}
				decision, err := decide(ctx, "api", descriptors...)
				if err != nil {
					return err
				}
				if decision.Allowed {
					allowed.Add(1)
				}
			}
			return nil
		})
	}
}

func (ruleLoad) throughAuth(c contender, calls int, allowed *atomic.Int64) sample {
	return closedLoop(c.front.http, calls, func(conn net.Conn) caller {
		client := newHTTPClient(conn)
		return func(int) error {
			n := rand.IntN(manyKeys)
			status, err := client.do("GET /auth/api HTTP/1.1\r\nHost: h\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /",
				"\r\nX-Forwarded-Host: ", descriptorValue("site", n), "\r\nX-Forwarded-For: ", descriptorValue("ip", n),
				"\r\nX-Account: ", descriptorValue("account", n), "\r\n\r\n")
			if status == http.StatusOK {
				allowed.Add(1)
			} else if err == nil && status != http.StatusTooManyRequests {
				return fmt.Errorf("/auth answered %d", status)
			}
			return err
		}
	})
}
