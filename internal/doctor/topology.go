package doctor

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// checkTopology goes on to check each master that it finds.
func (e *exam) checkTopology() {
	if nodes := e.ask("CLUSTER", "NODES"); !nodes.IsError() {
		e.checkCluster(e.redis.Shards(e.conn, nodes))
		return
	}
	key := e.keyPrefix + "{a}"
	spread := rediserr.New(e.ask("EVAL", "return 1", "2", key, e.keyPrefix+"{b}").Text)
	redirect := strings.Fields(e.ask("EVAL", "return 1", "1", key).Text)
	switch {
	case len(redirect) == 3 && redirect[0] == "MOVED":
		e.note(warning, "topology", "Grant +cluster|nodes to --upstream's user.", "a cluster that hides its nodes, so only one is checked")
		if !e.connect(upstream.Resolve(redirect[2], e.conn.Node.Addr)) {
			return
		}
	case rediserr.HasCode(spread, "CROSSSLOT"):
		e.note(good, "topology", "", "scripts keep to one slot, so AND is atomic only for keys with one {hash tag}")
	case e.redis.MasterName() != "":
		e.note(good, "topology", "", "the master %s, by Sentinel", e.redis.MasterName())
	default:
		e.note(good, "topology", "", "one server")
	}
	e.checkMaster(key)
}

// checkCluster reports the first master in full, and of the others only new faults.
func (e *exam) checkCluster(shards []upstream.Shard) {
	masters, unserved := make([]exam, len(shards)), slot.Count
	var all sync.WaitGroup
	for i, shard := range shards {
		for _, span := range shard.Slots {
			unserved -= span[1] - span[0] + 1
		}
		master := &masters[i]
		master.redis = e.redis
		all.Go(func() {
			if master.connect(shard.Addr) {
				master.checkMaster(keyIn(shard, e.keyPrefix))
			}
		})
	}
	all.Wait()
	if unserved > 0 {
		e.note(failure, "topology", "Give every slot a master.", "a cluster in which %d slots have none", unserved)
	} else {
		e.note(good, "topology", "", "a cluster of %d masters", len(shards))
	}
	for i, master := range masters {
		for _, f := range master.report {
			isNewFault := f.grade != good && !slices.Contains(e.report, f)
			if i == 0 || isNewFault {
				e.report = append(e.report, f)
			}
		}
	}
}

// keyIn finds a hash tag for one of the shard's slots. It gives up where prefix has a tag already.
func keyIn(shard upstream.Shard, prefix string) (key string) {
	for tag := range 16 * slot.Count {
		key = fmt.Sprintf("%s{%d}", prefix, tag)
		number := slot.Of(key)
		if slices.ContainsFunc(shard.Slots, func(span [2]int) bool { return span[0] <= number && number <= span[1] }) {
			break
		}
	}
	return key
}
