package follow_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/follow"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// These tests use a real Redis on synctest's clock, which stands still while a reply is awaited.

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

const key = override.HashKey

// A client is one connection, with no deadlines.
type client struct {
	mu      sync.Mutex
	conn    net.Conn
	replies *resp.Replies
	cutOff  atomic.Bool
	// before, if set, sees each command first.
	before func(args []string)
	// failover, if set, is held while a test takes Redis back in time, which no use of a connection outlives.
	failover *sync.RWMutex
}

func dial(t *testing.T, addr string) *client {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &client{conn: conn, replies: resp.NewReplies(conn)}
}

func (c *client) redis(_ context.Context, _ string, use func(override.Conn) error) error {
	if c.failover != nil {
		c.failover.RLock()
		defer c.failover.RUnlock()
	}
	return use(c.ask)
}

func (c *client) ask(args ...string) ([]string, error) {
	if c.cutOff.Load() {
		return nil, errors.New("cut off")
	}
	if c.before != nil {
		c.before(args)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var frame []byte
	_, err := c.conn.Write(resp.AppendCommand(nil, args...))
	if err = errors.Join(err, c.replies.Pass(&frame)); err != nil {
		return nil, err
	}
	reply, _ := resp.Parse(string(frame))
	if reply.IsError() {
		return nil, rediserr.New(reply.Text)
	}
	return flatten(reply), nil
}

func flatten(v resp.Value) (texts []string) {
	if v.Type != '*' {
		return []string{v.Text}
	}
	for _, item := range v.Items {
		texts = append(texts, flatten(item)...)
	}
	return texts
}

func (c *client) must(t *testing.T, args ...string) []string {
	t.Helper()
	reply, err := c.ask(args...)
	if err != nil {
		t.Fatalf("%s: %v", args[0], err)
	}
	return reply
}

// records returns those in Redis, by field.
func (c *client) records(t *testing.T) map[string]string {
	all := map[string]string{}
	for pair := range slices.Chunk(c.must(t, "HGETALL", key), 2) {
		if _, isRecord := override.ParseField(pair[0]); isRecord {
			all[pair[0]] = pair[1]
		}
	}
	return all
}

// A process has a copy.
type process struct {
	*follow.Follower
	*client
	log *harness.Logs
}

func newProcess(t *testing.T, addr string) *process {
	p := &process{client: dial(t, addr), log: new(harness.Logs)}
	p.Follower = follow.New(p.redis, key, slog.New(slog.NewTextHandler(p.log, nil)))
	t.Cleanup(p.Stop)
	return p
}

func start(t *testing.T, addr string) *process {
	p := newProcess(t, addr)
	p.Start(time.Second)
	return p
}

func (p *process) change(changes ...*override.Change) error {
	return p.As(p.redis).Change(context.Background(), changes)
}

func (p *process) mustChange(t *testing.T, changes ...*override.Change) {
	t.Helper()
	if err := p.change(changes...); err != nil {
		t.Fatal(err)
	}
}

func (p *process) copied() map[string]string {
	all := map[string]string{}
	for name, value := range p.Table.All() {
		all[name.Field()] = value
	}
	return all
}

func (p *process) requireCopyOf(t *testing.T, stored map[string]string) {
	t.Helper()
	if copied := p.copied(); !maps.Equal(copied, stored) {
		t.Fatalf("the copy has %d records and Redis %d, or their values differ. The log:\n%s", len(copied), len(stored), p.log)
	}
}

func (p *process) bans(id string) bool {
	d := p.Table.Domain("d")
	if !d.HasBans() {
		return false
	}
	_, banned := d.Ban([]override.Trait{{Entry: id}})
	return banned
}

func set(user int, value string) *override.Change {
	return &override.Change{Name: override.Name{Domain: "d", ID: fmt.Sprint("user=", user)}, Value: value}
}

func many(n int, value string) (changes []*override.Change) {
	for user := range n {
		changes = append(changes, set(user, value))
	}
	return changes
}

func ban(id string, length time.Duration) *override.Change {
	return &override.Change{Name: override.Name{Kind: override.Ban, Domain: "d", ID: id}, Value: fmt.Sprint("until=", time.Now().Add(length).UnixMilli())}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func onRedis(t *testing.T, test func(t *testing.T, addr string)) {
	t.Parallel()
	addr := testredis.Start(t).Addr
	synctest.Test(t, func(t *testing.T) { test(t, addr) })
}

func TestAChangeAppliesAtOnceHereAndWithinASecondElsewhere(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		here, there := start(t, addr), start(t, addr)
		for i := range 20 { // at every phase of the other's looks
			id := fmt.Sprint("ip=", i)
			here.mustChange(t, ban(id, 1100*time.Millisecond))
			if !here.bans(id) {
				t.Fatal("the ban does not apply where it was made")
			}
			if pass(time.Second); !there.bans(id) {
				t.Fatal("the ban does not apply elsewhere after a second")
			}
			if pass(99 * time.Millisecond); !here.bans(id) || !there.bans(id) {
				t.Fatal("the ban has ended early")
			}
			if pass(time.Millisecond); here.bans(id) || there.bans(id) {
				t.Fatal("the ban has not ended on time")
			}
		}
		pass(10 * time.Second)
		if left := here.records(t); len(left) > 0 || here.must(t, "HGET", key, "count:d")[0] != "0" {
			t.Errorf("Redis keeps or counts bans that have ended: %v", left)
		}
		there.requireCopyOf(t, nil)
	})
}

func TestFollowingTakesOneSmallCommandASecond(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		writer := start(t, addr)
		writer.mustChange(t, many(3000, "count=5")...)
		p := newProcess(t, addr)
		sent := make(chan string, 1000)
		p.before = func(args []string) { sent <- strings.Join(args, " ") }
		sentSince := func() (commands []string) {
			for len(sent) > 0 {
				commands = append(commands, <-sent)
			}
			return commands
		}
		p.Start(time.Second)
		sentSince()
		writer.mustChange(t, many(3000, "count=5")...) // the same again, as from a nightly job
		pass(time.Minute)
		commands := sentSince()
		if n := len(commands); n < 60 || n > 64 || !slices.Equal(slices.Compact(commands), []string{"HMGET cl:overrides version"}) {
			t.Errorf("a minute took %d commands: %.200q", n, slices.Compact(commands))
		}
		writer.mustChange(t, set(7, "count=6"))
		pass(time.Second)
		if commands = sentSince(); len(commands) > 3 || p.copied()["override:d:user=7"] != "count=6" {
			t.Errorf("one change took %.200q", commands)
		}
	})
}

func TestEveryCopyEndsEqualToTheStore(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		admin, failover := dial(t, addr), new(sync.RWMutex)
		start := func(t *testing.T, addr string) *process {
			p := newProcess(t, addr)
			p.failover = failover
			p.Start(time.Second)
			return p
		}
		for seed := range uint64(6) {
			random := rand.New(rand.NewPCG(seed, 26))
			processes := []*process{start(t, addr), start(t, addr), start(t, addr)}
			var replica string // the hash as a replica that has stopped following has it
			for range 40 {
				var writers sync.WaitGroup
				for _, p := range processes {
					changes := []*override.Change{ban(fmt.Sprint("ip=", random.IntN(9)), time.Duration(random.IntN(9000))*time.Millisecond)}
					for range random.IntN(4) {
						changes = append(changes, set(random.IntN(30), []string{"", "count=1", "count=2", "unlimited=1"}[random.IntN(4)]))
					}
					offender := fmt.Sprint("ip=", random.IntN(9))
					writers.Go(func() {
						p.Table.BanFor("d", offender, override.Terms{Until: time.Now().Add(time.Hour).UnixMilli()})
						_ = p.change(changes...) // it may be cut off
					})
				}
				switch i := random.IntN(len(processes)); random.IntN(10) {
				case 0:
					admin.must(t, "FLUSHALL")
				case 1, 2:
					replica = admin.must(t, "DUMP", key)[0]
				case 3, 4:
					if replica != "" {
						failover.Lock()
						admin.must(t, "RESTORE", key, "0", replica, "REPLACE")
						failover.Unlock()
					}
				case 5, 6:
					processes[i].cutOff.Store(!processes[i].cutOff.Load())
				case 7:
					processes[i].Stop()
					processes[i] = start(t, addr)
				}
				writers.Wait()
				pass(time.Duration(random.IntN(1500)) * time.Millisecond)
			}
			for _, p := range processes {
				p.cutOff.Store(false)
			}
			pass(20 * time.Second)
			for _, p := range processes {
				p.requireCopyOf(t, admin.records(t))
				p.Stop()
			}
		}
	})
}

func TestAFailoverIsNoticedEvenIfAsManyChangesFollowIt(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		writer, p := start(t, addr), start(t, addr)
		writer.mustChange(t, set(1, "count=1"))
		for _, later := range []int{0, 1, 2} {
			replica := writer.must(t, "DUMP", key)[0]
			p.mustChange(t, ban("ip=lost", time.Hour))
			writer.must(t, "RESTORE", key, "0", replica, "REPLACE")
			writer.mustChange(t, many(later, fmt.Sprint("count=", 10+later))...)
			pass(time.Second)
			p.requireCopyOf(t, writer.records(t))
			if warnings := strings.Count(p.log.String(), "loaded afresh"); warnings != later+1 {
				t.Fatalf("after %d failovers:\n%s", later+1, p.log)
			}
		}
	})
}

func TestChangesWhileACopyLoadsAreNotMissed(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		writer, p := start(t, addr), newProcess(t, addr)
		writer.mustChange(t, many(2000, "count=1")...)
		pages := 0
		p.before = func(args []string) {
			if pages < 20 && args[0] == "HSCAN" {
				pages++
				writer.mustChange(t, append(many(100, fmt.Sprint("count=", pages)), set(1000+pages, ""))...)
			}
		}
		p.Start(time.Second)
		if p.requireCopyOf(t, writer.records(t)); pages < 3 {
			t.Errorf("the load took only %d pages", pages)
		}
	})
}

func TestARecordThatIsFlushedWhileACopyLoadsIsNotKept(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		writer, p, commands := start(t, addr), newProcess(t, addr), 0
		p.before = func([]string) {
			switch commands++; commands {
			case 2: // after the version, before the page
				writer.mustChange(t, set(1, "count=1"))
			case 3:
				writer.must(t, "FLUSHALL")
			}
		}
		p.Start(time.Second)
		pass(time.Second)
		p.requireCopyOf(t, nil)
	})
}

// The flood also outruns the log, for the process that is cut off.
func TestAFloodStaysWithinItsCapAndPushesOutNobody(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		flooded, away := start(t, addr), start(t, addr)
		flooded.mustChange(t, ban("ip=person", time.Hour))
		pass(time.Second)
		away.cutOff.Store(true)
		terms := override.Terms{Until: time.Now().Add(time.Hour).UnixMilli()}
		for i := range 1_000_000 {
			flooded.Table.BanFor("d", "ip="+strconv.Itoa(i), terms)
		}
		pass(time.Second)
		if away.Age() < time.Second || !away.bans("ip=person") {
			t.Errorf("the copy that is cut off has lost its ban, or is only %v old", away.Age())
		}
		flooded.mustChange(t, ban("ip=later", time.Hour))
		away.cutOff.Store(false)
		away.Table.BanFor("d", "ip=more", terms) // its copy has room, so it is Redis that must refuse
		pass(time.Second)
		for _, p := range []*process{flooded, away} {
			counts := p.Table.Counts()["d"]
			if counts != (override.Counts{override.Ban: 2, override.BanFor: override.MaxBanFor}) || !p.bans("ip=person") || p.bans("ip=more") {
				t.Errorf("a copy has %v", counts)
			}
		}
		if !strings.Contains(away.log.String(), "loaded afresh") {
			t.Errorf("the log of the copy that fell behind:\n%s", away.log)
		}
	})
}

func TestAFullDomainRefusesOnlyNewRecords(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		p := start(t, addr)
		p.must(t, "HSET", key, "count:d", "999999")
		changes := []*override.Change{set(1, "count=1"), set(2, "count=1"), set(1, "count=2"), set(1, ""), set(3, "count=1")}
		p.mustChange(t, changes...)
		for i, c := range changes {
			if c.Full != (i == 1) {
				t.Errorf("change %d: %+v", i, c)
			}
		}
		p.requireCopyOf(t, map[string]string{"override:d:user=3": "count=1"})
	})
}

func TestOneProcessesBriefBanDoesNotCutShortAnothersLongOne(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		here, there := start(t, addr), start(t, addr)
		banFor := func(p *process, length time.Duration) {
			p.Table.BanFor("d", "ip=1", override.Terms{Until: time.Now().Add(length).UnixMilli()})
			pass(100 * time.Millisecond) // it is stored, and the other has yet to look
		}
		banFor(here, time.Hour)
		banFor(there, time.Second)
		if pass(time.Minute); !here.bans("ip=1") || !there.bans("ip=1") {
			t.Errorf("the ban of an hour has ended after a minute: %v", here.records(t))
		}
	})
}

func TestTheScriptAndATableChangeAlike(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		p, table, random := start(t, addr), new(override.Table), rand.New(rand.NewPCG(1, 26))
		values := []string{"", "", "count=1", "count=2 note=a b  \r\n\x00\xff"}
		for range 500 {
			c := set(random.IntN(5), values[random.IntN(len(values))])
			c.If = values[random.IntN(len(values))]
			twin := *c
			p.mustChange(t, c)
			if err := table.Change(t.Context(), []*override.Change{&twin}); err != nil || twin != *c {
				t.Fatalf("Redis gives %+v, and a table %+v, %v", c, twin, err)
			}
			if held := maps.Collect(table.All()); !maps.Equal(held, maps.Collect(p.Table.All())) {
				t.Fatalf("after %+v, Redis has %v, and a table %v", c, p.copied(), held)
			}
		}
	})
}

func TestADamagedRecordIsSkippedAndLosesNoOther(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		start(t, addr).mustChange(t, set(1, "count=1"))
		dial(t, addr).must(t, "HSET", key, "override:d:user=2", "count=many", "override:d:user=3", "\xff", "ban:d:ip=1", "note=no end",
			"ban:d", "until=4102444800000", "override:d:user=4", "count=4 newer=term", "other", "field", "version", "what is this", "count:d", "lots")
		p := start(t, addr)
		p.requireCopyOf(t, map[string]string{"override:d:user=1": "count=1", "override:d:user=4": "count=4 newer=term"})
		if log := p.log.String(); !strings.Contains(log, "level=WARN") || !strings.Contains(log, "skipped=4") {
			t.Errorf("the log:\n%s", log)
		}
		p.mustChange(t, set(2, "count=2"))
		if len(p.copied()) != 3 {
			t.Errorf("setting a damaged record again leaves %v", p.copied())
		}
	})
}

func TestAUserWhoMayNotRemoveFieldsLiftsNothing(t *testing.T) {
	onRedis(t, func(t *testing.T, addr string) {
		p, caller := start(t, addr), dial(t, addr)
		p.mustChange(t, ban("ip=1", time.Hour))
		caller.must(t, "ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-hdel")
		caller.must(t, "AUTH", "app", "pw")
		lift := ban("ip=1", 0)
		lift.Value = ""
		err := p.As(caller.redis).Change(t.Context(), []*override.Change{lift})
		if pass(time.Second); err == nil || !p.bans("ip=1") {
			t.Errorf("the error is %v, and the copy has %v", err, p.copied())
		}
		p.requireCopyOf(t, p.records(t))
	})
}
