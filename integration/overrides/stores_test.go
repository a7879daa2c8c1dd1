package overrides

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/gcra/rules"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/proxy"
)

// A fleet is two proxies and a Go program on one Redis.
type fleet struct {
	t             *testing.T
	first, second *harness.Wire
	program       *rules.Limiter
}

func newFleet(t *testing.T, upstream string, client redis.UniversalClient) *fleet {
	connect := func() *harness.Wire {
		config := withRules(t, proxy.Config{Upstream: upstream, Listen: harness.PortBlock(t)})
		return harness.Dial(t, harness.StartProxy(t, config).Address)
	}
	return &fleet{t, connect(), connect(), openInGo(t, client)}
}

// awaitLimit returns once all three give a user that limit, which is 0 under a ban.
func (f *fleet) awaitLimit(user string, limit int64) {
	f.t.Helper()
	for _, w := range []*harness.Wire{f.first, f.second} {
		await(w, "CL.CHECK d user="+user+" COST 0", fmt.Sprintf("[%d %d ...]", max(0, 1-limit), limit))
	}
	harness.Eventually(f.t, fmt.Sprint("the Go program gives ", user, " a limit of ", limit), func() bool {
		d, err := f.program.Allow(f.t.Context(), "d", rules.For("user", user).WithCost(0))
		return err == nil && d.Limit == limit
	})
}

// exchange has each make a change that the others must see, to users whose names have a prefix.
func (f *fleet) exchange(prefix string) {
	f.t.Helper()
	a, b, c := prefix+"a", prefix+"b", prefix+"c"
	await(f.first, "CL.OVERRIDE d user="+a+" COUNT 7", "OK")
	await(f.second, "CL.BAN d user="+b+" FOR 1h", "OK")
	harness.Eventually(f.t, "the Go program sets an override", func() bool {
		return f.program.Override(f.t.Context(), "d", rules.Override{Descriptor: rules.For("user", c), Count: new(int64(9))}) == nil
	})
	f.awaitLimit(a, 7)
	f.awaitLimit(b, 0)
	f.awaitLimit(c, 9)
	if removed, err := f.program.Lift(f.t.Context(), "d", rules.For("user", b), ""); removed != 1 || err != nil {
		f.t.Fatalf("the Go program lifts %d: %v", removed, err)
	}
	f.first.Expect("CL.LIFT d user="+c, "1")
	f.awaitLimit(b, 2)
	f.awaitLimit(c, 2)
}

func TestTwoProxiesAndAGoProgramSeeEachOthersChanges(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	// They are in database 0, whichever the program's client uses.
	client := redis.NewClient(&redis.Options{Addr: server.Addr, DB: 3, PoolSize: 1, ReadTimeout: harness.Patience})
	f := newFleet(t, server.Addr, client)
	f.exchange("")
	if client.Exists(t.Context(), override.HashKey).Val() != 0 {
		t.Error("the program's connection has left its database, or has put the overrides there")
	}
	harness.Dial(t, startOn(t, server.Addr).Address).Expect("CL.CHECK d user=a", "[0 7 6 ...]")
	if d, err := openInGo(t, server.Client(t)).Allow(t.Context(), "d", rules.For("user", "a")); d.Limit != 7 || err != nil {
		t.Errorf("a program's first call gets %+v, %v", d, err)
	}
	f.first.Expect("FLUSHALL", "OK")
	f.awaitLimit("a", 2)
}

func TestOnAClusterWhoseSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, 3, 0)
	f := newFleet(t, cluster.Nodes[0].Addr, cluster.Client(t))
	f.exchange("before-")

	const users = 40
	for user := range users {
		f.first.Expect(fmt.Sprint("CL.CHECK d login=", user), "[0 ...]")
	}
	if found := readAll(f.second, "CL.USAGE", "d", ""); len(found) != users {
		t.Errorf("CL.USAGE finds %d counters of %d", len(found), users)
	}

	slot, to := cluster.Slot(t, override.HashKey), cluster.Nodes[0]
	if cluster.Owner(t, slot) == to {
		to = cluster.Nodes[1]
	}
	migration := cluster.BeginMigration(t, slot, to)
	migration.MoveKeys(t, override.HashKey)
	f.exchange("during-")
	migration.Finish(t)
	f.exchange("after-")
	if found := readAll(f.second, "CL.OVERRIDES", "d", ""); len(found) != 3 {
		t.Errorf("CL.OVERRIDES finds %q", found)
	}
}

func TestAFailoverThatLosesWritesIsFollowed(t *testing.T) {
	t.Parallel()
	group := testredis.StartSentinel(t)
	upstream := "redis://" + group.Addrs()[0] + "?master_name=" + group.MasterName
	f := newFleet(t, upstream, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: group.MasterName, SentinelAddrs: group.Addrs()}))
	f.first.Expect("CL.OVERRIDE d user=kept COUNT 5", "OK")
	await(harness.Dial(t, group.Replica.Addr), "HLEN cl:overrides", "4")

	// The replica gets no more, since the master has dropped it and will not take it back.
	harness.Dial(t, group.Master.Addr).Expect("ACL SETUSER default -psync -sync", "OK", "CLIENT KILL TYPE replica", "1")
	f.first.Expect("CL.BAN d user=lost FOR 1h", "OK")
	f.awaitLimit("lost", 0)
	group.Master.Kill(t)
	group.CurrentMaster(t)

	// A proxy closes its clients when their Redis is lost.
	f.first, f.second = harness.Dial(t, f.first.RemoteAddr().String()), harness.Dial(t, f.second.RemoteAddr().String())
	f.awaitLimit("lost", 2)
	f.awaitLimit("kept", 5)
	f.exchange("")
}

func TestTheyOutliveARestartAndMoveToRedisWithASnapshot(t *testing.T) {
	t.Parallel()
	config := withRules(t, proxy.Config{Snapshot: filepath.Join(t.TempDir(), "snapshot")})
	p := harness.StartProxy(t, config)
	w := harness.Dial(t, p.Address)
	var commands []string
	for user := range 1500 { // more than one command of the file holds
		commands = append(commands, fmt.Sprintf("CL.OVERRIDE d user=%d COUNT 7", user))
	}
	_, err := w.Try(append(commands, "CL.BAN site ip=198.51.100.0/24 FOR 1h", "CL.CHECK d guess=a COST 2", "CL.CHECK d user=1")...)
	must(t, err)
	w.Do("CL.OVERRIDE", "d", "account=\xff \r\n", "LIMIT", "quota", "SINCE", "2027-01-15", "NOTE", "a\r\nb")
	listed := slices.Sorted(slices.Values(readAll(w, "CL.OVERRIDES", "d", "")))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, p.Shutdown(ctx))

	check := func(w *harness.Wire) {
		t.Helper()
		await(w, "CL.CHECK site ip=198.51.100.7", bannedAnHour)
		w.Expect("CL.CHECK d guess=a", bannedAnHour, "CL.CHECK d user=1 PEEK", "[0 7 5 ...]")
		if now := slices.Sorted(slices.Values(readAll(w, "CL.OVERRIDES", "d", ""))); len(now) != 1502 || !slices.Equal(now, listed) {
			t.Errorf("%d are listed, and they differ", len(now))
		}
	}
	check(harness.Dial(t, harness.StartProxy(t, config).Address))

	server := testredis.Start(t)
	running := harness.Dial(t, startOn(t, server.Addr).Address)
	file, err := os.Open(config.Snapshot)
	must(t, err)
	defer file.Close()
	pipe := exec.Command(harness.NeedProgram(t, "redis-cli"), "-u", "redis://"+server.Addr, "--pipe")
	pipe.Stdin = file
	if output, err := pipe.CombinedOutput(); err != nil || !strings.Contains(string(output), "errors: 0") {
		t.Fatalf("%v: %s", err, output)
	}
	check(running)
	running.Expect("TTL cl:overrides", "-1", "CL.LIFT d user=1", "1", "HMGET cl:overrides count:d count_ban_for:d", "[1500 1]", "CL.CHECK d user=1", "[0 2 1 ...]")
}
