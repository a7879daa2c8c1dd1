package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/redisstore"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/lua54"
	"github.com/cellproxy/cellproxy/internal/dev/standin"
	"github.com/cellproxy/cellproxy/internal/dev/storetest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/proxy"
)

// everyLimiter is calls and their replies. Each call's keys share a slot.
var everyLimiter = []string{
	harness.HourlyThrottle("a"), harness.HourlyLeft(9), harness.HourlyThrottle("b"), harness.HourlyLeft(9), harness.HourlyThrottle("a"), harness.HourlyLeft(8),
	"CL.LIMIT {c}1 5 1d AND {c}2 2 1d", "[0 2 1 0 ... 1]",
	"CL.LIMIT {j}1 5 1d AND {j}2 2 1mo USING calendar", "[0 2 1 0 ... 1]",
	"CL.LIMIT {d}1 9 1m USING sliding AND {d}2 1 1m USING log AT 0", "[0 1 0 0 60000 1]",
	"RL.REDUCE e 2 60", "2",
	"CL.LIMIT i 5 1d USING calendar", "[0 5 4 0 ... 0]",
	"CL.ACQUIRE h 3 1h job", "[0 3 2 0]",
	"CL.LIMIT f 5 1d USING fixed", "[0 5 4 0 ... 0]", "CL.LIMIT g 5 1d USING sliding", "[0 5 4 0 ... 0]",
	"CL.CHECK login unknown=1", "[0 ...]",
	"CL.CHECK login user=a", "[0 5 4 ...]", "CL.EXPLAIN login user=a", "[[... remaining 4 ...]]", "CL.RESET login user=a", "1",
	"CL.THROTTLE a 1 0 1", "-...Zero rates...",
}

func startStandIn(t *testing.T, behaviours ...standin.Behaviour) (*standin.Server, *harness.Sidecar) {
	front := standin.Start(t, testredis.Start(t).Addr, behaviours...)
	return front, harness.StartProxy(t, proxy.Config{Upstream: front.Addr, Rules: harness.ExampleRules})
}

func limitEveryWay(t *testing.T, p *harness.Sidecar, signIn ...string) {
	for _, deliver := range harness.Deliveries {
		w := harness.Dial(t, p.Address)
		w.Expect(append(signIn, "FLUSHALL", "OK")...)
		deliver(w, everyLimiter...)
	}
}

func TestProvidersServeEveryLimiter(t *testing.T) {
	t.Parallel()
	for name, behaviour := range map[string]func(testing.TB) standin.Behaviour{
		"CROSSSLOT":     func(testing.TB) standin.Behaviour { return standin.OneSlot(standin.CrossSlotErrors[0]) },
		"ERR CROSSSLOT": func(testing.TB) standin.Behaviour { return standin.OneSlot(standin.CrossSlotErrors[1]) },
		"keys required": func(testing.TB) standin.Behaviour { return standin.KeysRequired() },
		"namespaces":    func(testing.TB) standin.Behaviour { return standin.Namespaces("token") },
		"Lua 5.4":       lua54.Scripts,
	} {
		t.Run(name, func(t *testing.T) {
			front, p := startStandIn(t, behaviour(t))
			options, signIn := &redis.Options{Addr: front.Addr, ReadTimeout: harness.Patience}, []string(nil)
			if name == "namespaces" {
				options.Password, signIn = "token", []string{"AUTH token", "OK"}
			}
			limitEveryWay(t, p, signIn...)
			client := redis.NewClient(options)
			defer client.Close()
			storetest.Run(t, func(*testing.T) gcra.Store { return redisstore.New(client) })
			expectDoctor(t, 0, "ran CL.THROTTLE, fixed, sliding, counters, log, permits, RL.*", "redis://:"+options.Password+"@"+front.Addr)
		})
	}
}

func TestProviderWithOneSlotIsLearntOnce(t *testing.T) {
	t.Parallel()
	const layers, reply = "CL.LIMIT x 5 1d AND y 2 1d", "[0 2 1 0 ... 1]"
	for _, refusal := range standin.CrossSlotErrors {
		for _, firstInPlace := range []bool{false, true} {
			var seen standin.Transcript
			_, p := startStandIn(t, seen.Record, standin.OneSlot(refusal))
			w := harness.Dial(t, p.Address)
			if firstInPlace {
				w = harness.DialInPlace(t, p)
			}
			w.Expect(layers, reply)
			seen.Clear()
			w.Expect(harness.HourlyThrottle("a"), harness.HourlyLeft(9), harness.HourlyThrottle("b"), harness.HourlyLeft(9), layers, "[0 2 0 0 ... 1]")
			if refused := seen.Find(func(e standin.Exchange) bool { return e.Reply.Text == refusal }); len(refused) > 0 {
				t.Errorf("%d more script calls got %s", len(refused), refusal)
			}
		}
	}
}

func TestProviderQuotaGetsTheOutagePolicy(t *testing.T) {
	t.Parallel()
	var spent atomic.Bool
	front := standin.Start(t, testredis.Start(t).Addr, standin.Quota("ERR max requests limit exceeded. Limit: 1", &spent))
	doors := []harness.PolicyDoor{harness.ProxyPolicyDoor(t, front.Addr, "deny"), harness.GoPolicyDoor(t, front.Addr, "deny")}
	for _, want := range []string{"[0 ...]", "[1 ...]"} {
		for i, door := range doors {
			if got := door(1, "k", 100); !harness.Matches(got, want) {
				t.Errorf("door %d: got %s, want %s", i, got, want)
			}
		}
		spent.Store(true)
	}
	expectDoctor(t, 1, "plan's limits", front.Addr)
}

func TestProviderNoticesNameNoAddress(t *testing.T) {
	t.Parallel()
	front, p := startStandIn(t, standin.Answer(resp.Status("OK"), "client", "maint_notifications"))
	w := harness.Dial(t, p.Address)
	w.Expect("HELLO 3", "...", "CLIENT MAINT_NOTIFICATIONS ON", "OK")
	front.Push(resp.Bulk("SMIGRATING"), resp.Int(1), resp.Bulk("0-9"))
	front.Push(resp.Bulk("SMIGRATED"), resp.Int(2), resp.Array(resp.Bulk(front.Addr)))
	front.Push(resp.Status("MOVING"), resp.Int(3), resp.Int(15), resp.Bulk(front.Addr))
	w.Hears("[MOVING 3 15 nil]")
	w.Expect(harness.HourlyThrottle("k"), harness.HourlyLeft(9))
}

func TestProviderBlockingCommandHoldsCallsBack(t *testing.T) {
	t.Parallel()
	var seen standin.Transcript
	server := testredis.Start(t)
	front := standin.Start(t, server.Addr, seen.Record, standin.NewCommand("waitpop", "blpop"))
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: front.Addr}).Address)
	harness.Eventually(t, "the proxy asks for COMMAND", func() bool {
		w.Expect("PING", "PONG", harness.HourlyThrottle("k")+" 0", harness.HourlyLeft(10))
		return len(seen.Find(func(e standin.Exchange) bool { return e.Is("command") })) > 0
	})
	w.Send("WAITPOP q 0", harness.HourlyThrottle("k"))
	harness.AwaitBlocked(t, admin, "1")
	admin.Expect("EXISTS k", "0", "RPUSH q job", "1")
	w.Hears("[q job]", harness.HourlyLeft(9))
}

func TestProviderWithLua54RunsEveryScript(t *testing.T) {
	t.Parallel()
	var seen standin.Transcript
	_, p := startStandIn(t, seen.Record, lua54.Scripts(t))
	limitEveryWay(t, p)
	w := harness.Dial(t, p.Address)
	harness.TakesALane(t, p, w)
	if replies, err := w.Try(harness.HourlyThrottle("a"), harness.HourlyThrottle("new")); err != nil ||
		!harness.Matches(replies[0], harness.HourlyLeft(7)) || !harness.Matches(replies[1], harness.HourlyLeft(9)) {
		t.Errorf("two throttles on distinct keys: %v, %v", replies, err)
	}
	w.Expect("CL.OVERRIDE login user=b COUNT 7", "OK", "CL.CHECK login user=b", "[0 7 6 ...]", "CL.LIFT login user=b", "1", "CL.OVERRIDES login 0", "[0 []]")
	for name, args := range map[string]string{"throttle": "4 1 60", "limit": "5 1m USING sliding", "rl": "sessionize 5 60", "permit": "acquire 3 1h job", "shadow": ""} {
		bodies := []string{script.Source(name), script.New(name).Body}
		if name == "shadow" {
			bodies = []string{"return redis.call('CL.THROTTLE', KEYS[1], 4, 1, 60)"}
		}
		for _, body := range bodies {
			w.WriteRaw(resp.AppendCommand(nil, append([]string{"EVAL", body, "1", name}, strings.Fields(args)...)...))
			if reply := w.Value(); len(reply.Items) == 0 || slices.ContainsFunc(reply.Items, func(v resp.Value) bool { return v.Type != ':' }) {
				t.Errorf("%s: want integers, got %+v", name, reply)
			}
		}
	}
	files, _ := filepath.Glob("../../internal/store/redis/script/src/*.lua")
	var all strings.Builder
	for _, file := range files {
		text, _ := os.ReadFile(file)
		fmt.Fprintln(&all, string(text))
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".lua")
		if strings.Contains(all.String(), "--#include "+name+"\n") {
			continue
		}
		body := script.New(name).Body
		if len(seen.Find(func(e standin.Exchange) bool {
			return e.Is("eval") && strings.Contains(e.Request[1], body) && !e.Reply.IsError()
		})) == 0 {
			t.Errorf("%s.lua has not run: add a call that uses it", name)
		}
	}
}
