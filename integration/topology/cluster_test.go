package topology

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/proxy"
)

const clusterRules = `
domain: d
descriptors:
  - {key: a, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 2}}
  - {key: b, rate_limit: {algorithm: log, unit: day, requests_per_unit: 5}}
`

// TestCluster shares one cluster. The subtests that change it come last.
func TestCluster(t *testing.T) {
	t.Parallel()
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(rules, []byte(clusterRules), 0o600); err != nil {
		t.Fatal(err)
	}
	f := startClusterFront(t, testredis.StartCluster(t, 3, 1), proxy.Config{Rules: rules}).awaitPorts(t)
	byNode := startClusterFront(t, f.cluster, proxy.Config{Rules: rules, ClusterBatch: "node"}).awaitPorts(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"any port reaches the owner", f.anyPortReachesTheOwner},
		{"a mixed pipeline keeps its order", f.mixedPipelines},
		{"a transaction runs on the owner's port and is redirected on others", f.transactions},
		{"the other limiters work in one slot and across slots", f.otherLimiters},
		{"every address is the proxy's", f.addresses},
		{"a script cannot make the proxy connect elsewhere", f.scriptedRedirect},
		{"go-redis stays behind the proxy", f.goRedis},
		{"rueidis stays behind the proxy", f.rueidis},
		{"a mixed pipeline keeps its order, by node", byNode.mixedPipelines},
		{"key patterns hold in both modes", f.keyPatterns},
		{"a migrating slot is followed key by key", f.migration},
		{"a migrating slot is followed key by key, by node", byNode.migration},
		{"a reshard under load admits exactly the capacity", f.reshard},
		{"a reshard under load admits exactly the capacity, by node", byNode.reshard},
		{"pipelines over many slots are charged once during a reshard", f.spreadReshard},
		{"pipelines over many slots are charged once during an atomic migration", f.atomicReshard},
		{"decisions resume in both modes after a master is lost", f.masterLoss},
		{"load reaches every master", f.loadCommand},
	} {
		t.Run(test.name, test.run)
	}
}

func (f *clusterFront) everyPort() []string {
	return append(slices.Sorted(maps.Values(f.ports)), f.Address)
}

func (f *clusterFront) anyPortReachesTheOwner(t *testing.T) {
	for master, node := range f.cluster.Nodes[:3] {
		key := harness.KeyOnMaster(master, 3)
		for i, addr := range f.everyPort() {
			harness.Dial(t, addr).Expect(harness.HourlyThrottle(key), harness.HourlyLeft(9-i))
		}
		harness.Dial(t, node.Addr).Expect("EXISTS "+key, "1")
	}
	for node, addr := range f.ports {
		harness.Dial(t, addr).Expect("CLUSTER MYID", f.cluster.ID(node))
	}
}

func (f *clusterFront) mixedPipelines(t *testing.T) {
	for _, addr := range f.everyPort() {
		keys := []string{harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3)}
		var pairs []string
		for round := range 5 {
			for _, key := range keys {
				pairs = append(pairs, "ECHO "+key, key, harness.HourlyThrottle(key), harness.HourlyLeft(9-2*round))
			}
			for _, key := range keys {
				pairs = append(pairs, harness.HourlyThrottle(key), harness.HourlyLeft(8-2*round))
			}
			pairs = append(pairs, "CL.THROTTLE "+keys[round%3]+" x 1 1", "-Cell error: Store error: Couldn't parse as integer: x")
		}
		harness.Dial(t, addr).Expect(pairs...)
	}
	own, far := harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3)
	harness.Dial(t, f.ports[f.cluster.Nodes[0]]).Expect(
		harness.HourlyThrottle(own), harness.HourlyLeft(9), "DEL "+own, "1", harness.HourlyThrottle(far), harness.HourlyLeft(9), harness.HourlyThrottle(own), harness.HourlyLeft(9),
		// Behind a blocking command, a call goes in place and is redirected there.
		"BLPOP {"+own+"}list 0.01", "nil", harness.HourlyThrottle(far), harness.HourlyLeft(8), harness.HourlyThrottle(own), harness.HourlyLeft(8), harness.HourlyThrottle(far), harness.HourlyLeft(7))
}

func (f *clusterFront) transactions(t *testing.T) {
	key, owner := harness.KeyOnMaster(1, 3), f.ports[f.cluster.Nodes[1]]
	for _, addr := range f.everyPort() {
		if addr != owner {
			harness.Dial(t, addr).Expect("MULTI", "OK", harness.HourlyThrottle(key), fmt.Sprint("-MOVED ", slot.Of(key), " ", owner), "EXEC", "-EXECABORT ...")
		}
	}
	harness.Dial(t, owner).Expect("MULTI", "OK", harness.HourlyThrottle(key), "QUEUED", "EXISTS "+key, "QUEUED", harness.HourlyThrottle(key), "QUEUED",
		"EXEC", "["+harness.HourlyLeft(9)+" 1 "+harness.HourlyLeft(8)+"]")
}

func (f *clusterFront) otherLimiters(t *testing.T) {
	for i, addr := range f.everyPort() {
		w, tag := harness.Dial(t, addr), "{"+harness.KeyOnMaster(1, 3)+"}"
		for _, keys := range [][2]string{{tag + "a", tag + "b"}, {harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3)}} {
			both := fmt.Sprintf("CL.LIMIT %s 5 1d USING log AND %s 2 1d", keys[0], keys[1])
			w.Expect(both, "[0 2 1 0 ... 1]", "PING", "PONG", both, "[0 2 0 0 ... 1]", both, "[1 2 0 ... 1]",
				"CL.LIMIT "+keys[0]+" 5 1d USING log", "[0 5 2 0 ... 0]")
		}
		check := fmt.Sprintf("CL.CHECK d b=%d AND a=%d", i, i)
		w.Expect(check, "[0 2 1 0 ... 1]", check, "[0 2 0 0 ... 1]", check, "[1 2 0 ... 1]", fmt.Sprint("CL.CHECK d b=", i), "[0 5 2 0 ... 0]")
		for master := range 3 {
			bucket := harness.KeyOnMaster(master, 3) + " 3 3600"
			w.Expect("RL.REDUCE "+bucket, "3", "PING", "PONG", "RL.SESSIONIZE "+bucket, "[2 ...]", "RL.GET "+bucket, "1")
			key := harness.KeyOnMaster(master, 3)
			w.Expect("CL.ACQUIRE "+key+" 1 1h a", "[0 1 0 0]", "CL.ACQUIRE "+key+" 1 1h b", "[1 1 0 ...]", "CL.RELEASE "+key+" a", "1",
				"CL.LIMIT "+key+" 5 1mo USING calendar", "[0 5 4 0 ... 0]")
		}
		budget := fmt.Sprintf("CL.LIMIT %s 5 1d USING calendar TAKE %%d AND %s 2 1d TAKE %%d AT 0", harness.KeyOnMaster(1, 3), harness.KeyOnMaster(2, 3))
		w.Expect(fmt.Sprintf(budget, 4, 3)+" FORCE", "[1 2 0 -1 ... 1]", fmt.Sprintf(budget, 0, -3), "[0 5 1 0 ... 0]")
	}
	own, far := harness.KeyOnMaster(0, 3), harness.KeyOnMaster(1, 3)
	harness.Dial(t, f.ports[f.cluster.Nodes[0]]).Expect(
		"MULTI", "OK", "CL.LIMIT "+own+" 5 1d AND "+far+" 2 1d", "-CROSSSLOT ...", "EXEC", "-EXECABORT ...",
		"MULTI", "OK", "CL.LIMIT "+own+" 5 1d AND {"+own+"}b 2 1d", "QUEUED", "RL.REDUCE {"+own+"}c 3 60", "QUEUED", "EXEC", "[[0 2 1 0 ... 1] 3]",
		"CL.LIMIT "+far+" 2 1d", "[0 2 1 0 ... 0]")
}

func (f *clusterFront) addresses(t *testing.T) {
	f.requireAnnounced(t, "127.0.0.1")
	named := startClusterFront(t, f.cluster, proxy.Config{AnnounceHost: "limits.example"}).awaitPorts(t)
	named.requireAnnounced(t, "limits.example")
}

// requireAnnounced checks that each node is described by host and its own port on the proxy.
func (f *clusterFront) requireAnnounced(t *testing.T, host string) {
	t.Helper()
	first := f.cluster.Nodes[0]
	want := map[string]string{}
	for node, addr := range f.ports {
		_, port, _ := net.SplitHostPort(addr)
		want[f.cluster.ID(node)] = host + ":" + port
	}
	for _, protocol := range []string{"2", "3"} {
		w := harness.Dial(t, f.ports[first])
		w.Do("HELLO", protocol)
		got := map[string]map[string]string{"SLOTS": {}, "NODES": {}}
		w.Send("CLUSTER SLOTS")
		for _, span := range w.Value().Items {
			for _, node := range span.Items[2:] {
				got["SLOTS"][node.Items[2].Text] = node.Items[0].Text + ":" + node.Items[1].Text
				if len(node.Items) > 3 && len(node.Items[3].Items) > 0 {
					t.Errorf("CLUSTER SLOTS gives other names: %s", harness.Show(node))
				}
			}
		}
		nodes := strings.TrimPrefix(w.Do("CLUSTER", "NODES"), "txt:")
		for line := range strings.Lines(nodes) {
			fields := strings.Fields(line)
			addr, bus, _ := strings.Cut(fields[1], "@")
			if got["NODES"][fields[0]] = addr; strings.Contains(bus, ",") {
				t.Errorf("CLUSTER NODES gives another name: %s", line)
			}
		}
		if first.AtLeast(7, 0) {
			got["SHARDS"] = map[string]string{}
			w.Send("CLUSTER SHARDS")
			for _, shard := range w.Value().Items {
				for _, node := range shard.Field("nodes").Items {
					got["SHARDS"][node.Field("id").Text] = node.Field("endpoint").Text + ":" + node.Field("port").Text
					if name := node.Field("hostname"); node.Field("ip").Text != host || name != nil && name.Text != "" && name.Text != host {
						t.Errorf("CLUSTER SHARDS gives another name: %s", harness.Show(node))
					}
				}
			}
		}
		for command, addrs := range got {
			if !maps.Equal(addrs, want) {
				t.Errorf("CLUSTER %s in RESP%s\n got %v\nwant %v", command, protocol, addrs, want)
			}
		}
		if len(f.cluster.Nodes) > 3 {
			replica := f.cluster.ID(f.cluster.Nodes[3])
			line := "[" + replica + " " + want[replica] + "@...]"
			w.Expect("CLUSTER REPLICAS "+f.cluster.ID(first), line, "CLUSTER SLAVES "+f.cluster.ID(first), line)
		}
		key := harness.KeyOnMaster(1, 3)
		w.Expect("GET "+key, fmt.Sprint("-MOVED ", slot.Of(key), " ", want[f.cluster.ID(f.cluster.Nodes[1])]))
	}
}

func (f *clusterFront) scriptedRedirect(t *testing.T) {
	// The proxy would open a port for the stranger, and name that.
	for _, code := range []string{"MOVED", "ASK"} {
		text := code + " 1 " + harness.PortBlock(t)
		if got := harness.Dial(t, f.Address).Do("EVAL", "return {err=ARGV[1]}", "0", text); got != "-"+text {
			t.Errorf("the script's error %q came as %q", text, got)
		}
	}
}

func (f *clusterFront) goRedis(t *testing.T) {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{f.Address}})
	defer client.Close()
	client.OnNewNode(func(node *redis.Client) {
		if addr := node.Options().Addr; !f.isOwn(addr) {
			t.Errorf("the client uses %s", addr)
		}
	})
	ctx := t.Context()
	for master := range 3 {
		key := harness.KeyOnMaster(master, 3)
		replies := []*redis.Cmd{client.Do(ctx, "CL.THROTTLE", key, 9, 1, 3600)}
		for _, pipe := range []redis.Pipeliner{client.Pipeline(), client.TxPipeline()} {
			replies = append(replies, pipe.Do(ctx, "CL.THROTTLE", key, 9, 1, 3600))
			exists := pipe.Exists(ctx, key)
			if _, err := pipe.Exec(ctx); err != nil || exists.Val() != 1 {
				t.Fatalf("a pipeline: %v, %v", err, exists)
			}
		}
		for i, reply := range replies {
			if got, err := reply.Int64Slice(); err != nil || got[2] != int64(9-i) {
				t.Errorf("call %d: %v", i, reply)
			}
		}
	}
}

func (f *clusterFront) rueidis(t *testing.T) {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{f.Address}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for master := range 3 {
		key := harness.KeyOnMaster(master, 3)
		replies := client.DoMulti(t.Context(),
			client.B().ClThrottle().Key(key).MaxBurst(9).CountPerPeriod(1).Period(3600).Build(), client.B().Exists().Key(key).Build())
		if got, err := replies[0].AsIntSlice(); err != nil || got[2] != 9 {
			t.Errorf("CL.THROTTLE: %v, %v", got, err)
		}
		if got, err := replies[1].AsInt64(); got != 1 {
			t.Errorf("EXISTS: %v, %v", got, err)
		}
	}
	nodes := slices.Collect(maps.Keys(client.Nodes()))
	if client.Mode() != rueidis.ClientModeCluster || len(nodes) < 3 || slices.ContainsFunc(nodes, func(addr string) bool { return !f.isOwn(addr) }) {
		t.Errorf("the client is in mode %s, and uses %v", client.Mode(), nodes)
	}
}

func (f *clusterFront) migration(t *testing.T) {
	tag := "{" + harness.KeyOnMaster(0, 3) + "}"
	stays, moves, fresh := tag+"stays", tag+"moves", tag+"fresh"
	from, to := f.cluster.Nodes[0], f.cluster.Nodes[2]
	w := harness.Dial(t, f.ports[from])
	w.Expect(harness.HourlyThrottle(stays), harness.HourlyLeft(9), harness.HourlyThrottle(moves), harness.HourlyLeft(9))
	m := f.cluster.BeginMigration(t, slot.Of(tag), to)
	m.MoveKeys(t, moves)
	w.Expect(harness.HourlyThrottle(stays), harness.HourlyLeft(8), harness.HourlyThrottle(moves), harness.HourlyLeft(8), harness.HourlyThrottle(fresh), harness.HourlyLeft(9))
	w.Expect("PING", "PONG", harness.HourlyThrottle(moves), harness.HourlyLeft(7), "GET "+moves, fmt.Sprint("-ASK ", slot.Of(tag), " ", f.ports[to]))
	w.Expect("CL.LIMIT "+stays+" 1 1h BURST 10 AND "+moves+" 1 1h BURST 10", "[0 10 6 0 ... 1]")
	harness.Dial(t, f.ports[to]).Expect("ASKING", "OK", harness.HourlyThrottle(moves), harness.HourlyLeft(5), "ASKING", "OK", "EXISTS "+fresh, "1")
	m.Finish(t)
	w.Expect("PING", "PONG", harness.HourlyThrottle(stays), harness.HourlyLeft(6), harness.HourlyThrottle(moves), harness.HourlyLeft(4), harness.HourlyThrottle(fresh), harness.HourlyLeft(8))
}

func (f *clusterFront) reshard(t *testing.T) {
	const capacity = 100_000
	var keys []string
	for i := range 6 {
		tag := "{" + harness.KeyOnMaster(i%2, 3) + "}"
		keys = append(keys, tag+"a", tag+"b")
	}
	load := startThrottleLoad(t, f.Address, 12, capacity, keys...)
	// Each slot's two keys are apart for a while.
	for i := 0; i < len(keys); i += 2 {
		m := f.cluster.BeginMigration(t, slot.Of(keys[i]), f.cluster.Nodes[2])
		load.advance(t, 100)
		m.MoveKeys(t, keys[i])
		load.advance(t, 100)
		m.Finish(t)
	}
	if load.denied.Load() > 0 {
		t.Fatal("the capacity ran out before the reshard ended")
	}
	// Take most of what is left in lumps, and let the load race for the rest.
	w := harness.Dial(t, f.Address)
	for i, key := range keys {
		for lump := 1 << 16; lump >= 64; lump /= 2 {
			if harness.Matches(w.Do("CL.THROTTLE", key, fmt.Sprint(capacity-1), "1", "3600", fmt.Sprint(lump)), "[0 ...]") {
				load.admitted[i].Add(int64(lump))
			}
		}
	}
	for _, key := range keys {
		harness.Eventually(t, "the capacity is used up", func() bool {
			return harness.Matches(w.Do("CL.THROTTLE", key, fmt.Sprint(capacity-1), "1", "3600", "0"), "[0 100000 0 ...]")
		})
	}
	load.advance(t, 100)
	load.stop()
	load.requireNoError(t)
	for i, key := range keys {
		if got := load.admitted[i].Load(); got != capacity {
			t.Errorf("%s admitted %d, want %d", key, got, capacity)
		}
	}
}

func (f *clusterFront) masterLoss(t *testing.T) {
	loads := startSpreadLoads(t, f.cluster, keysOnMasters(3, 1, 2), keysOnMasters(4, 0))
	loads.advance(t)
	// It is the node that --upstream names.
	measureFailover(t, f.Address, harness.KeyOnMaster(0, 3), f.cluster.Nodes[0])
	loads.advance(t)
	heir := f.cluster.Nodes[3]
	key := harness.KeyOnMaster(0, 3)
	w := harness.Dial(t, f.ports[f.cluster.Nodes[1]])
	harness.Eventually(t, "the heir's port is named", func() bool { return w.Do("GET", key) == fmt.Sprint("-MOVED ", slot.Of(key), " ", f.ports[heir]) })
}

func (f *clusterFront) loadCommand(t *testing.T) {
	// After masterLoss, a replica has taken the place of a master that is still listed.
	var masters []*testredis.Server
	for master := range 3 {
		masters = append(masters, f.cluster.Owner(t, slot.Of(harness.KeyOnMaster(master, 3))))
	}
	out, err := harness.Command(t, "load", "--upstream", masters[0].Addr).CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(lines) != 4 {
		t.Fatalf("%v: %s", err, out)
	}
	for _, master := range masters {
		for _, line := range lines {
			harness.Dial(t, master.Addr).Expect("SCRIPT EXISTS "+strings.Fields(line)[1], "[1]")
		}
	}
	harness.Dial(t, masters[0].Addr).Expect("ACL SETUSER loader on >secret ~* +@all -cluster", "OK")
	out, err = harness.Command(t, "load", "--upstream", "redis://loader:secret@"+masters[0].Addr).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "refused CLUSTER NODES") {
		t.Errorf("a user who cannot list the masters got %v: %s", err, out)
	}
}
