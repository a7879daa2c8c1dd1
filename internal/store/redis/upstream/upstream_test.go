package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// unstarted returns an Upstream that has connected to nothing.
func unstarted(t *testing.T, config Config) *Upstream {
	t.Helper()
	config.URL, config.Timeout, config.MaxLanes = cmp.Or(config.URL, "127.0.0.1:1"), cmp.Or(config.Timeout, time.Minute), cmp.Or(config.MaxLanes, 100)
	in, err := NewInspector(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.Close)
	return in.Upstream
}

// closed returns an Upstream whose nodes connect to nothing, and have no health checks.
func closed(t *testing.T) *Upstream {
	u := unstarted(t, Config{})
	u.Close()
	return u
}

func started(t *testing.T, config Config) *Upstream {
	u := unstarted(t, config)
	u.Start()
	return u
}

// throttle charges a limit of 10 that regains nothing during a test.
func throttle(u *Upstream, id engine.Identity, key string) *engine.Call {
	c := new(engine.Call)
	c.Add(key, cell.Limit{Interval: int64(time.Hour), Burst: 10}.General(), 1)
	u.Decide(&engine.Request{Identity: id, Calls: []*engine.Call{c}})
	return c
}

func TestAFrozenRedisIsAnOutageAndOpensTheBreaker(t *testing.T) {
	server := testredis.Start(t)
	u := started(t, Config{URL: server.Addr, Timeout: time.Second})
	if c := throttle(u, engine.Identity{}, "k"); c.Err != nil || c.Result().Remaining != 9 {
		t.Fatalf("%+v, %v", c.Result(), c.Err)
	}
	server.Freeze(t)
	defer server.Thaw(t)
	if c := throttle(u, engine.Identity{}, "k"); !errors.Is(c.Err, engine.ErrOutage) {
		t.Errorf("the call got %v", c.Err)
	}
	if u.Default().Alive() || u.Serving() {
		t.Error("Redis is taken to be serving")
	}
}

func TestLanesAreSharedCappedAndClosedWhenIdle(t *testing.T) {
	u := started(t, Config{URL: testredis.Start(t).Addr, MaxLanes: 2})
	for i, want := range []error{nil, nil, nil, engine.ErrDeclined} {
		if c := throttle(u, engine.Identity{DB: max(0, i-1)}, "k"); !errors.Is(c.Err, want) {
			t.Errorf("call %d got %v, want %v", i, c.Err, want)
		}
	}
	pool := &u.Default().lanes
	pool.mu.Lock()
	pool.lanes[laneKey{db: 1}].lastUsed = time.Now().Add(-2 * laneLifetime)
	pool.mu.Unlock()
	pool.sweep()
	if c := throttle(u, engine.Identity{DB: 2}, "k"); c.Err != nil || u.openLanes.Load() != 2 {
		t.Errorf("after a lane was idle: %v, with %d lanes", c.Err, u.openLanes.Load())
	}
}

// A gateway's call cannot go in place, and its error may be taken for permission.
func TestClientsCannotTakeTheLaneThatGatewaysNeed(t *testing.T) {
	u := started(t, Config{URL: testredis.Start(t).Addr, MaxLanes: 1})
	for _, id := range []engine.Identity{{DB: 1}, u.Identity()} {
		if c := throttle(u, id, "k"); c.Err != nil {
			t.Errorf("%+v got %v", id, c.Err)
		}
	}
}

func TestAReplyIsLateOnlyIfItHasNotReachedTheSocket(t *testing.T) {
	u := started(t, Config{URL: testredis.Start(t).Addr})
	for _, tt := range []struct {
		command []string
		late    bool
	}{{[]string{"PING"}, false}, {[]string{"BLPOP", "empty", "0"}, true}} {
		c, err := u.Default().open(engine.Identity{}, nil, u.Timeout)
		if err != nil {
			t.Fatal(err)
		}
		p := newPipeline(c, u.Default().idleProbe, false)
		p.write(resp.AppendCommand(nil, tt.command...))
		for !tt.late && !c.Readable() {
			time.Sleep(time.Millisecond)
		}
		p.awaited = time.Now().Add(-u.Timeout) // the proxy comes to read a whole timeout later
		go func() {
			for tt.late && p.overdue.Load() == nil {
				time.Sleep(time.Millisecond)
			}
			if tt.late {
				_ = c.Close()
			}
		}()
		if _, err := c.readReply(); (err != nil) != tt.late || (p.overdue.Load() != nil) != tt.late {
			t.Errorf("%s: %v, and overdue since %v", tt.command[0], err, p.overdue.Load())
		}
	}
}

func TestCommandsHaveTheirKeysAndSayWhetherTheyBlock(t *testing.T) {
	n := started(t, Config{URL: testredis.Start(t).Addr}).Default()
	n.learnCommands(engine.Identity{})
	commands := n.Commands(engine.Identity{}, time.Now())
	for name, want := range map[string]Command{
		"get": {FirstKey: 1, LastKey: 1, KeyStep: 1}, "mset": {FirstKey: 1, LastKey: -1, KeyStep: 2},
		"blpop": {Blocks: true, FirstKey: 1, LastKey: -2, KeyStep: 1}, "eval": {}, "ping": {},
	} {
		if got, ok := commands[name]; !ok || got != want {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
	}
}

func TestScriptReply(t *testing.T) {
	for frame, want := range map[string]string{
		":12\r\n": "12 <nil>", "$4\r\na\r\nb\r\n": "a\r\nb <nil>", "-NOPERM no\r\n": " NOPERM no", "$-1\r\n": " <nil>", "*0\r\n": " <nil>",
	} {
		if body, err := ScriptReply([]byte(frame)); fmt.Sprintf("%s %v", body, err) != want {
			t.Errorf("%q: %q, %v", frame, body, err)
		}
	}
}

func TestMinRTTForgetsAfterTwoPeriods(t *testing.T) {
	var m minRTT
	start := time.Now()
	for _, step := range []struct{ at, took, want time.Duration }{
		{0, 5, 5}, {time.Second, 2, 2}, {minRTTPeriod * 3 / 2, 9, 2}, {minRTTPeriod * 3, 20, 9},
	} {
		if m.observe(start.Add(step.at), start.Add(step.at+step.took)); m.get() != step.want {
			t.Errorf("at %v: %v, want %v", step.at, m.get(), step.want)
		}
	}
}
