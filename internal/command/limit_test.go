package command_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

func TestKnownValues(t *testing.T) {
	places := limitstest.Start(t)
	for name, transcript := range map[string]string{
		"fixed admits two counts across a boundary": `
			CL.LIMIT f 5 1m USING fixed COST 5 AT 59000 => 0 5 0 0 1000 0
			CL.LIMIT f 5 1m USING fixed AT 59999        => 1 5 0 1 1 0
			CL.LIMIT f 5 1m USING fixed COST 5 AT 60000 => 0 5 0 0 60000 0`,
		"a strict log counts its denial": `
			CL.LIMIT l 2 60 USING log STRICT AT 1000   => 0 2 1 0 60000 0
			CL.LIMIT l 2 60 USING log STRICT AT 30000  => 0 2 0 0 60000 0
			CL.LIMIT l 2 60 USING log STRICT AT 50000  => 1 2 0 40000 60000 0
			CL.LIMIT l 2 60 USING log STRICT AT 100000 => 0 2 0 0 60000 0`,
		"sliding weighs the last window": `
			CL.LIMIT s 7 1m USING sliding COST 5 AT 0     => 0 7 2 0 108001 0
			CL.LIMIT s 7 1m USING sliding COST 3 AT 78000 => 0 7 1 0 82001 0
			CL.LIMIT s 7 1m USING sliding AT 78000        => 0 7 0 0 87001 0
			CL.LIMIT s 7 1m USING sliding AT 78000        => 1 7 0 6001 87001 0`,
		"counters is harsh by a slice": `
			CL.LIMIT c 3 1h USING counters COST 3 AT 36030000 => 0 3 0 0 3630000 0
			CL.LIMIT c 3 1h USING counters AT 39635000        => 1 3 0 25000 25000 0
			CL.LIMIT c 3 1h USING counters AT 39660000        => 0 3 2 0 3660000 0`,
		"MAXWAIT hands out slots": `
			CL.LIMIT q 1 1 MAXWAIT 2 AT 0 => 0 1 0 0 1000 0
			CL.LIMIT q 1 1 MAXWAIT 2 AT 0 => 0 1 0 1000 2000 0
			CL.LIMIT q 1 1 MAXWAIT 2 AT 0 => 0 1 0 2000 3000 0
			CL.LIMIT q 1 1 MAXWAIT 2 AT 0 => 1 1 0 1000 3000 0`,
		"a denied call charges no layer": `
			CL.LIMIT a 9 1m USING log AND b 1 1m AT 0 => 0 1 0 0 60000 1
			CL.LIMIT a 9 1m USING log AND b 1 1m AT 0 => 1 1 0 60000 60000 1
			CL.LIMIT a 9 1m USING log COST 0 AT 0     => 0 9 8 0 60000 0`,
		"a count of 0 denies for good, and binds": `
			CL.LIMIT z 0 1m COST 0 BURST 5               => 1 0 0 -1 0 0
			CL.LIMIT y 1 1m AND z 0 1m USING log STRICT  => 1 0 0 -1 0 1`,
		"a new period starts afresh and a new count applies at once": `
			CL.LIMIT p 2 1m USING fixed COST 2 AT 0 => 0 2 0 0 60000 0
			CL.LIMIT p 3 1m USING fixed AT 0        => 0 3 0 0 60000 0
			CL.LIMIT p 3 2m USING fixed AT 0        => 0 3 2 0 120000 0`,
		"keywords and units ignore case": `
			cl.limit k +5 060 using FIXED cost 02 peek at 0 => 0 5 3 0 60000 0
			cl.limit k 5 500MS and AND 5 7D Burst 1 at 0    => 0 1 0 0 120960000 1`,
		"the fast path gives the script's replies": `
			CL.LIMIT g 3 1d BURST 2 PEEK  => 0 2 1 0 28800000 0
			CL.LIMIT g 3 1d COST 4        => 1 3 3 -1 0 0
			CL.LIMIT g 3 1d MAXWAIT 1d    => 0 3 2 0 28800000 0`,
		"the largest arrival time fits": `
			CL.LIMIT m 1 73000d AT 2900000000000 => 0 1 0 0 6307200000000 0
			CL.LIMIT m 1 73000d AT 0             => 1 1 0 9207200000000 9207200000000 0`,
	} {
		t.Run(name, func(t *testing.T) { places.Play(t, transcript) })
	}
}

// writers has a command for each kind of state, whose key is %s.
var writers = map[string]string{
	"gcra":     "CL.LIMIT %s 5 1h AT 0",
	"fixed":    "CL.LIMIT %s 5 1h USING fixed AT 0",
	"sliding":  "CL.LIMIT %s 5 1h USING sliding AT 0",
	"counters": "CL.LIMIT %s 5 1h USING counters AT 0",
	"log":      "CL.LIMIT %s 5 1h USING log AT 0",
	"calendar": "CL.LIMIT %s 5 1d USING calendar AT 0",
	"bucket":   "RL.REDUCE %s 5 3600 AT 0",
}

func fields(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }

func refused(reply string) bool {
	return strings.HasPrefix(reply, "WRONGTYPE ") || strings.Contains(reply, "not an arrival time")
}

func TestAnotherAlgorithmsKeyIsRefusedAndKept(t *testing.T) {
	places := limitstest.Start(t)
	for owner, write := range writers {
		places.Do(t, fields(write, owner)...)
		before := places[1].Contents(t, owner)
		for other, read := range writers {
			if other == owner {
				continue
			}
			args := fields(read, owner)
			if other != "bucket" {
				args = fields(read, "innocent 5 1h USING log AND "+owner)
			}
			if got := places.Do(t, args...); !refused(got) {
				t.Errorf("%s on a key of %s: %s", other, owner, got)
			}
		}
		for _, p := range places {
			if p.Life(t, "innocent") > 0 || p.Client != nil && !slices.Equal(p.Contents(t, owner), before) {
				t.Errorf("%s: a call that was refused for a key of %s wrote something", p.Name, owner)
			}
		}
	}
}

func TestAnApplicationsKeyIsRefusedAndKept(t *testing.T) {
	inRedis := limitstest.Start(t)[1:]
	for i, setup := range [][]any{
		{"SET", "k", "hello"}, {"SET", "k", ""}, {"RPUSH", "k", "1000000", "2000001"}, {"HSET", "k", "7", "1"},
		{"HSET", "k", "counters", "1"}, {"SADD", "k", "a"}, {"ZADD", "k", "1", "a"},
	} {
		key := fmt.Sprint("app", i)
		setup[1] = key
		for _, p := range inRedis {
			if err := p.Client.Do(t.Context(), setup...).Err(); err != nil {
				t.Fatal(err)
			}
		}
		before := inRedis[0].Contents(t, key)
		for name, write := range writers {
			got := inRedis.Do(t, fields(write, key)...)
			if !refused(got) || inRedis[0].Life(t, key) > 0 || !slices.Equal(inRedis[0].Contents(t, key), before) {
				t.Errorf("%s after %v: %s", name, setup, got)
			}
		}
	}
}

func TestKeysLastAsLongAsTheyMatter(t *testing.T) {
	places := limitstest.Start(t)
	for i, test := range []struct {
		limit string
		life  time.Duration
	}{
		{"5 1h", 12 * time.Minute},
		{"5 1h STRICT", 12 * time.Minute},
		{"5 1h USING log", time.Hour},
		{"5 1h COST 6 STRICT AT 0", time.Hour},
		{"5 1h USING fixed AT 600000", 50 * time.Minute},
		{"5 1h USING sliding AT 600000", 110 * time.Minute},
		{"5 1h USING counters AT 1000", 61*time.Minute - time.Second},
		{"5 1ms AT 0", time.Minute},
		{"5 1ms USING log AT 0", time.Minute},
		{"5 1h USING log PEEK", 0},
		{"5 1h USING counters COST 0", 0},
		{"5 1h USING fixed COST 6", 0},
	} {
		for _, p := range places {
			key, start := fmt.Sprint(i), time.Now()
			p.Do(t, fields("CL.LIMIT %s %s", key, test.limit)...)
			const rounding = 3 * time.Millisecond
			if got := p.Life(t, key); got > test.life+rounding || got < test.life-time.Since(start)-rounding {
				t.Errorf("%s: %s lasts %v, want %v", p.Name, test.limit, got, test.life)
			}
		}
	}
}

func parse(t testing.TB, p *limitstest.Place, format string, args ...any) *engine.Call {
	t.Helper()
	c, err := p.Parse(fields(format, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestABatchEqualsItsCallsAndABadKeyFailsAlone(t *testing.T) {
	places := limitstest.Start(t)
	places.Do(t, fields(writers["bucket"], "bad")...)
	var lines []string
	var calls []*engine.Call
	for i := range 100 {
		key := algorithms[i%5]
		if i%7 == 0 {
			key = "bad"
		}
		lines = append(lines, fmt.Sprintf("CL.LIMIT %s 4 1s USING %s AND all 30 1s AT %d", key, algorithms[i%5], i*20))
		calls = append(calls, parse(t, places[1], "%s", lines[i]))
	}
	places[1].Decide(t, calls...)
	for i, c := range calls {
		if got, want := limitstest.Reply(c), places[0].Do(t, strings.Fields(lines[i])...); got != want || refused(got) != (i%7 == 0) {
			t.Errorf("%s\n got %s\nwant %s", lines[i], got, want)
		}
	}
}

func TestStateStaysWithinItsBoundUnderStrict(t *testing.T) {
	p := limitstest.Start(t)[1]
	var calls []*engine.Call
	for i := range 200 {
		calls = append(calls, parse(t, p, "CL.LIMIT c 5 60 USING counters AND l 5 60 USING log STRICT COST 6 AT %d", i*1000),
			parse(t, p, "CL.LIMIT ones 5 60 USING log STRICT AT %d", i))
	}
	p.Decide(t, calls...)
	for key, want := range map[string]int{"c": 61, "l": 1, "ones": 5} {
		if got := len(p.Contents(t, key)) - 1; got != want {
			t.Errorf("%s has %d entries, want %d", key, got, want)
		}
	}
}

func TestAFullRedisRefusesEveryWriteAndStillAnswersPeeks(t *testing.T) {
	p := limitstest.Start(t)[1]
	for name, write := range writers {
		p.Do(t, fields(write, name)...)
	}
	p.Client.ConfigSet(t.Context(), "maxmemory", "1")
	for name, write := range writers {
		before := p.Contents(t, name)
		later := fields(write+"%s", name, "99999999") // so that old entries are due to go
		if got := p.Do(t, later...); !strings.HasPrefix(got, "OOM ") || !slices.Equal(p.Contents(t, name), before) {
			t.Errorf("%s: %s", name, got)
		}
	}
	limitstest.Places{p}.Play(t, "CL.LIMIT log 5 1h USING log PEEK AT 0 => 0 5 3 0 3600000 0")
}

func TestTheCallersClockStandsInWhereTimeIsForbidden(t *testing.T) {
	places := limitstest.Start(t)[1:]
	if err := places[0].Client.Do(t.Context(), "ACL", "SETUSER", "default", "-time").Err(); err != nil {
		t.Fatal(err)
	}
	places[:1].Play(t, `
		CL.LIMIT a 5 1h USING log => 0 5 4 0 3600000 0
		RL.REDUCE b 5 3600        => 5`)
	places.Play(t, "CL.LIMIT c 5 1h USING log AT 0 => 0 5 4 0 3600000 0")
	if got := places[1].Do(t, fields("CL.LIMIT a 5 1h")...); !strings.Contains(got, "can't run this command") && !strings.Contains(got, "no permissions") {
		t.Errorf("the standalone script, with no clock: %s", got)
	}
}

func TestAFullMemoryChargesNoLayer(t *testing.T) {
	limitstest.Places{{Space: keyspace.New(1)}}.Play(t, `
		CL.LIMIT a 5 1h USING log AT 0            => 0 5 4 0 3600000 0
		CL.LIMIT a 5 1h USING log AND b 5 1h AT 0 => ERR `+keyspace.ErrFull.Error()+`
		CL.LIMIT a 5 1h USING log AT 0            => 0 5 3 0 3600000 0`)
}

// split decides c's limits one by one. between runs after the look.
func split(t *testing.T, p *limitstest.Place, c *engine.Call, between func()) string {
	engine.Split(c, func(parts []*engine.Call) {
		for _, part := range parts {
			if len(part.Charges) != 1 {
				t.Errorf("a part has the charges %+v", part.Charges)
			}
			p.Decide(t, part)
		}
		between()
		between = func() {}
	})
	return limitstest.Reply(c)
}

func TestSplitEqualsTheAtomicCall(t *testing.T) {
	places := limitstest.Start(t)
	for i := range 120 {
		line := fmt.Sprintf("CL.LIMIT a 3 1s AND b 4 2s USING log AND c 5 3s USING sliding COST %d AT %d", i%3, i*170)
		line += []string{"", " STRICT", "", " PEEK", "", " FORCE", " TAKE -2"}[i%7]
		if got, want := split(t, places[1], parse(t, places[1], "%s", line), func() {}), places[0].Do(t, strings.Fields(line)...); got != want {
			t.Fatalf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestSplitNeverOverAdmitsInARace(t *testing.T) {
	p := &limitstest.Place{Space: keyspace.New(10)}
	rival := func() { p.Do(t, fields("CL.LIMIT b 1 1m AT 0")...) }
	if got := split(t, p, parse(t, p, "CL.LIMIT a 5 1m AND b 1 1m AT 0"), rival); got != "1 1 0 60000 60000 1" {
		t.Errorf("got %s", got)
	}
}

// assume answers c as the allow or the deny policy does.
func assume(c *engine.Call, allowed bool) {
	mode := policy.Deny
	if allowed {
		mode = policy.Allow
	}
	c.Err = engine.ErrOutage
	policy.New(mode, 0).Answer(&engine.Request{}, c)
}

func TestACallThatMustBeAtomicIsNotSplit(t *testing.T) {
	c := parse(t, &limitstest.Place{}, "CL.LIMIT a 5 1m AND b 1 1m")
	c.MaxWait = time.Second
	engine.Split(c, func([]*engine.Call) { t.Error("a part was decided") })
	if !errors.Is(c.Err, engine.ErrIndivisible) {
		t.Errorf("got %v", c.Err)
	}
}

func TestAssume(t *testing.T) {
	for _, test := range []struct{ command, allowed, denied string }{
		{"CL.LIMIT a 5 1m USING log COST 2", "0 5 3 0 60000 0", "1 5 0 60000 60000 0"},
		{"CL.LIMIT a 5 1m MAXWAIT 1h AT 0", "0 5 4 0 12000 0", "1 5 0 12000 60000 0"},
		{"CL.LIMIT a 5 1m AND b 1 1s USING fixed COST 2", "0 1 0 0 1000 1", "1 1 0 -1 1000 1"},
		{"CL.LIMIT a 5 1m USING fixed COST 9 FORCE", "0 5 0 0 60000 0", "1 5 0 -1 60000 0"},
		{"CL.LIMIT a 5 1d USING calendar AT 86399000", "0 5 4 0 1000 0", "1 5 0 1000 1000 0"},
		{"CL.ACQUIRE a 5 1m id", "0 5 4 0", "1 5 0 60000"},
		{"RL.REDUCE a 5 60", "5", "0"},
		{"RL.SESSIONIZE a 5 60 AT 7", "5 7000", "0 7000"},
	} {
		for allowed, want := range map[bool]string{true: test.allowed, false: test.denied} {
			c := parse(t, &limitstest.Place{}, "%s", test.command)
			assume(c, allowed)
			if c.Allowed() != allowed || limitstest.Reply(c) != want {
				t.Errorf("%s, assumed %v: %s, want %s", test.command, allowed, limitstest.Reply(c), want)
			}
		}
	}
}

func TestAMalformedLineIsAnError(t *testing.T) {
	for _, line := range []string{"", "0 1 0 ", "0 1 0 0 0 ", "3 1 0 0 ", "0 1 0 0 0 1 0 0 ", "0 x 0 0 "} {
		var eval batch.Eval
		c := parse(t, &limitstest.Place{}, "CL.LIMIT a 5 1m USING log")
		eval.Hold(c)
		eval.Settle([]byte("R\n" + line))
		if c.Err == nil {
			t.Errorf("%q was taken", line)
		}
	}
}

func TestBatchScriptsAreSmall(t *testing.T) {
	for _, write := range []string{writers["log"], writers["bucket"]} {
		var eval batch.Eval
		eval.Hold(parse(t, &limitstest.Place{}, write, "k"))
		size := len(eval.Script.Body)
		if size > 10_000 {
			t.Errorf("the script for %s has %d bytes", write, size)
		}
	}
}
