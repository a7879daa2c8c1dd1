package batch_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// A server is a real Redis, and a Conn to it.
type server struct {
	*testing.T
	client *redis.Client
	alone  bool // each call goes by itself, as in place
	sent   int
	// skew is how far the caller's clock is ahead.
	skew      time.Duration
	shortcuts batch.Shortcuts
	outcome   batch.Outcome
}

func start(t *testing.T) *server { return &server{T: t, client: testredis.Start(t).Client(t)} }

func (s *server) do(command ...any) {
	s.Helper()
	if err := s.client.Do(s.Context(), command...).Err(); err != nil {
		s.Fatal(err)
	}
}

func (s *server) Do(runs []*batch.Eval) {
	for _, run := range runs {
		eval, name := s.client.EvalSha, run.Script.SHA
		if run.SendBody {
			eval, name = s.client.Eval, run.Script.Body
		}
		run.Seal(time.Now().Add(s.skew))
		var args []any
		for _, arg := range run.Args {
			args = append(args, arg)
		}
		keys := run.Keys
		if run.KeysInArgs {
			for _, key := range keys {
				args = append(args, key)
			}
			keys = nil
		}
		s.sent++
		if reply, err := eval(s.Context(), name, keys, args...).Result(); err != nil {
			run.Err = rediserr.New(err.Error())
		} else {
			run.Reply = fmt.Append(nil, reply)
		}
	}
}

// charge is against ten units, of which one comes back each hour.
func charge(key string, cost int64) *engine.Call { return layers(cost, key) }

func layers(cost int64, keys ...string) *engine.Call {
	c := new(engine.Call)
	for _, key := range keys {
		c.Add(key, cell.Limit{Interval: int64(time.Hour), Burst: 10}.General(), cost)
	}
	return c
}

func (s *server) decide(calls []*engine.Call) {
	q := &batch.Queue{Conn: s, Shortcuts: &s.shortcuts, Observe: func(_ int, out batch.Outcome) { s.outcome = out }}
	for !s.alone && len(calls) > 0 {
		n := batch.JobSize(calls)
		<-submit(q, calls[:n]...).Done
		calls = calls[n:]
	}
	for _, c := range calls {
		var run batch.Eval
		run.Hold(c)
		run.SendBody = true
		s.Do([]*batch.Eval{&run})
		if run.Err != nil {
			run.Fail(run.Err)
		} else {
			s.outcome = run.Settle(run.Reply)
		}
	}
}

func bothWays(t *testing.T, test func(s *server)) {
	for name, alone := range map[string]bool{"batched": false, "alone": true} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.alone = alone
			test(s)
		})
	}
}

// expect decides the calls. want has a word for each: what remains,
// "denied", or the error's code.
func (s *server) expect(want string, calls ...*engine.Call) {
	s.Helper()
	s.sent = 0
	s.decide(calls)
	var words []string
	for _, c := range calls {
		res := c.Result()
		switch {
		case errors.Is(c.Err, cell.ErrNotArrival):
			words = append(words, "NOTARRIVAL")
		case c.Err != nil:
			words = append(words, rediserr.Code(c.Err))
		case !res.Allowed:
			words = append(words, "denied")
		default:
			words = append(words, fmt.Sprint(res.Remaining))
		}
	}
	if got := strings.Join(words, " "); got != want {
		s.Errorf("got %s, want %s", got, want)
	}
}

func TestOneBadKeyFailsOnlyItsOwnCalls(t *testing.T) {
	bothWays(t, func(s *server) {
		s.do("RPUSH", "list", "x")
		s.do("SET", "text", "hello")
		for _, cost := range []int64{1, 0, -1, 11} {
			s.do("DEL", "a", "b")
			s.expect("9 WRONGTYPE 9 NOTARRIVAL 8", charge("a", 1), charge("list", cost), charge("b", 1), charge("text", cost), charge("a", 1))
			s.expect("WRONGTYPE NOTARRIVAL 7", layers(cost, "a", "list"), layers(cost, "a", "text"), layers(1, "b", "a"))
			s.expect("6 WRONGTYPE NOTARRIVAL", charge("a", 1), charge("list", cost), charge("text", cost))
		}
		if s.client.LLen(s.Context(), "list").Val() != 1 || s.client.Get(s.Context(), "text").Val() != "hello" {
			s.Error("a value was overwritten")
		}
	})
}

func TestRefusedWritesFailOnlyCallsThatWrite(t *testing.T) {
	host, port, _ := strings.Cut(testredis.Start(t, "--requirepass", "so that no data is replaced").Addr, ":")
	for code, command := range map[string][]any{"OOM": {"CONFIG", "SET", "maxmemory", 1}, "READONLY": {"REPLICAOF", host, port}} {
		bothWays(t, func(s *server) {
			s.expect("6", charge("used", 4))
			s.expect("10", layers(0, "new", "newer"))
			s.do("RPUSH", "list", "x")
			s.do(command...)
			s.expect(code+" 6 denied "+code+" 10 10 WRONGTYPE WRONGTYPE",
				charge("used", 1), charge("used", 0), charge("used", 7),
				charge("new", 1), charge("new", 0), charge("absent", -1),
				charge("list", 1), charge("list", 0))
			s.expect(code+" "+code+" 10 WRONGTYPE", charge("used", 1), charge("new", 1), charge("absent", -1), charge("list", 1))
			s.expect(code+" 6 denied 10", layers(1, "new", "used"), layers(0, "new", "used"), layers(7, "new", "used"), layers(-1, "new", "absent"))
		})
	}
}

// A full Redis lets a script delete a key, and after that lets it write too.
func TestAFullRedisChargesNoCallInPart(t *testing.T) {
	s := start(t)
	s.expect("9", charge("refunded", 1))
	s.do("CONFIG", "SET", "maxmemory", 1)
	s.decide([]*engine.Call{charge("a", 0), charge("refunded", -1), layers(1, "a", "b")})
	s.expect("10 10", charge("a", 0), charge("b", 0))
}

func TestAnUndeclaredKeyThatMayOnlyBeReadChargesNoCallInPart(t *testing.T) {
	node := testredis.Start(t)
	s := &server{T: t, client: node.Client(t)}
	s.shortcuts.AcrossSlots.Store(true)
	s.do("ACL", "SETUSER", "default", "resetkeys", "~ok:*")
	if node.AtLeast(7, 0) { // before that, a key that may be read may be written
		s.do("ACL", "SETUSER", "default", "%R~read:*")
	}
	s.expect("NOPERM 9 NOPERM", layers(1, "ok:a", "read:a"), layers(1, "ok:a", "ok:b"), layers(1, "read:b", "ok:b"))
	s.expect("9 9", charge("ok:a", 0), charge("ok:b", 0))
}

// withQuota adds a limit of a hundred a day to a call.
func withQuota(c *engine.Call, key string) *engine.Call {
	daily, _ := calendar.ParsePeriod("1d")
	c.Add(key, calendar.NewLimit(100, daily), 1)
	return c
}

func TestCallsOfAnyMixShareOneScriptCall(t *testing.T) {
	s := start(t)
	forced, shadowed, refund := charge("a", 20), withQuota(charge("a", 1), "quota"), charge("a", 0)
	forced.Charges[0].Force, shadowed.Charges[0].Shadow, refund.Charges[0].Refund = true, true, 15
	calls := []*engine.Call{charge("b", 1), forced, shadowed, refund, withQuota(layers(1, "a", "b"), "quota")}
	s.expect("9", layers(1, "x", "y")) // which loads the script
	s.sent = 0
	if s.decide(calls); s.sent != 1 {
		t.Errorf("%d script calls were sent", s.sent)
	}
	s.expect("4 8", charge("a", 0), charge("b", 0))
}

func TestACalendarForAnotherTimeFailsOnlyItsOwnCalls(t *testing.T) {
	for _, acrossSlots := range []bool{false, true} {
		s := start(t)
		s.shortcuts.AcrossSlots.Store(acrossSlots)
		s.expect("9", charge("a", 1))
		s.skew = 72 * time.Hour
		s.expect("8 ERR 9", charge("a", 1), withQuota(charge("b", 1), "quota"), charge("b", 1))
		if s.shortcuts.AcrossSlots.Load() != acrossSlots {
			t.Error("scripts have stopped crossing slots")
		}
	}
}

func TestAFlushedScriptIsSentAgainUnseen(t *testing.T) {
	s := start(t)
	for _, step := range []struct {
		flush bool
		want  string
		sent  int
	}{{false, "9 9", 2}, {false, "8 8", 1}, {true, "7 7", 2}} {
		if step.flush {
			s.do("SCRIPT", "FLUSH")
		}
		if s.expect(step.want, charge("a", 1), charge("b", 1)); s.sent != step.sent {
			t.Errorf("%+v: %d sent", step, s.sent)
		}
	}
}

func TestAForbiddenKeyFailsOnlyItsOwnCalls(t *testing.T) {
	s := start(t)
	s.do("ACL", "SETUSER", "default", "resetkeys", "~ok:*")
	s.expect("9 NOPERM 9 7 NOPERM", charge("ok:a", 1), charge("no", 1), charge("ok:b", 1), charge("ok:a", 2), charge("no", 0))
	s.expect("6 NOPERM 7", layers(1, "ok:a", "ok:b"), layers(1, "ok:b", "no"), layers(1, "ok:b"))
	s.expect("NOPERM 6", layers(1, "ok:b", "no"), charge("ok:b", 1))
}

func TestTheCallersClockStandsInForAForbiddenTime(t *testing.T) {
	bothWays(t, func(s *server) {
		if s.expect("9", charge("a", 1)); s.outcome.CallerClock {
			s.Errorf("with TIME: %+v", s.outcome)
		}
		s.do("ACL", "SETUSER", "default", "-time")
		for i, c := range []*engine.Call{charge("a", 1), layers(1, "a", "b")} {
			if s.expect(fmt.Sprint(8-i), c); !s.outcome.CallerClock {
				s.Errorf("call %d without TIME: %+v", i, s.outcome)
			}
		}
	})
}

func TestSplitChargesAllOrNoneAndAPeekNothing(t *testing.T) {
	s := start(t)
	s.expect("3", charge("b", 7))
	for _, tt := range []struct {
		cost          int64
		peek, allowed bool
		left          string
	}{{4, false, false, "10 3"}, {1, true, true, "10 3"}, {1, false, true, "9 2"}} {
		c := layers(tt.cost, "a", "b")
		c.Peek = tt.peek
		engine.Split(c, s.decide)
		if res := c.Result(); c.Err != nil || res.Allowed != tt.allowed || res.Index != 1 {
			t.Errorf("%+v: %+v, %v", tt, res, c.Err)
		}
		s.expect(tt.left, charge("a", 0), charge("b", 0))
	}
}

func TestAKeyInDebtIsChargedOnceWhereItsShortWayIsForbidden(t *testing.T) {
	for _, rule := range []string{"-incrby", "-pexpire"} {
		s := start(t)
		s.do("ACL", "SETUSER", "default", rule)
		for remaining := 9; remaining > 4; remaining-- {
			s.expect(fmt.Sprint(remaining), charge("a", 1))
		}
	}
}
