package command_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

func layers(n int) string {
	clauses := make([]string, n)
	for i := range clauses {
		clauses[i] = fmt.Sprintf("k%d %d 1m USING %s", i, 100-i, algorithms[i%5])
	}
	return "CL.LIMIT " + strings.Join(clauses, " AND ")
}

func TestBadArgumentsAreNamedAndChangeNothing(t *testing.T) {
	places := limitstest.Start(t)
	for line, want := range map[string]string{
		"CL.LIMIT":                                        "needs a key, a count and a period",
		"CL.LIMIT k 5":                                    "needs a key, a count and a period",
		"CL.LIMIT k 5 1m AND":                             "needs a key, a count and a period",
		"CL.LIMIT k -1 1m":                                "count must be a whole number from 0 to 9007199254740991, not '-1'",
		"CL.LIMIT k 9007199254740992 1m":                  "count must",
		"CL.LIMIT k 1e3 1m":                               "count must",
		"CL.LIMIT k 5 0":                                  "period must",
		"CL.LIMIT k 5 1.5s":                               "period must",
		"CL.LIMIT k 5 1M":                                 "period must",
		"CL.LIMIT k 5 73001d":                             "period must",
		"CL.LIMIT k 5 1m BURST x":                         "BURST must",
		"CL.LIMIT k 5 1m BURST 2 USING fixed":             "BURST works only",
		"CL.LIMIT k 1 73000d BURST 2":                     "at most 200 years",
		"CL.LIMIT k 1 73000d MAXWAIT 1ms":                 "at most 200 years",
		"CL.LIMIT k 1000001 1ms":                          "count must be at most one a nanosecond",
		"CL.LIMIT k 100001 1m USING log":                  "count must be at most 100000",
		"CL.LIMIT k 5 1m USING leaky":                     "unknown USING algorithm 'leaky'",
		"CL.LIMIT k 5 1m COST -9007199254740992":          "COST must be a whole number from -9007199254740991 to",
		"CL.LIMIT k 5 1m TAKE 1.5":                        "TAKE must",
		"CL.LIMIT k 5 1m TAKE 1 TAKE 2":                   "TAKE is given twice",
		"CL.LIMIT k 5 1m FORCE STRICT":                    "FORCE does not go",
		"CL.LIMIT k 5 1m MAXWAIT 0 FORCE":                 "FORCE does not go",
		"CL.LIMIT k 5 1mo":                                "add USING calendar",
		"CL.LIMIT k 5 1d ZONE UTC":                        "add USING calendar",
		"CL.LIMIT k 5 1d USING fixed SINCE 2027-01-01":    "add USING calendar",
		"CL.LIMIT k 5 24h USING calendar":                 "with d, w, mo or y",
		"CL.LIMIT k 5 201y USING calendar":                "up to 200 years",
		"CL.LIMIT k 5 1d USING calendar BURST 2":          "BURST works only",
		"CL.LIMIT k 5 1d USING calendar SINCE 2027-02-29": "SINCE must be a date as yyyy-mm-dd",
		"CL.LIMIT k 5 1d USING calendar SINCE 31/01/2027": "SINCE must be a date as yyyy-mm-dd",
		"CL.ACQUIRE k 5 1m":                               "CL.ACQUIRE key max ttl id",
		"CL.ACQUIRE k -1 1m a":                            "max must",
		"CL.ACQUIRE k 5 0 a":                              "ttl must",
		"CL.RELEASE k":                                    "CL.RELEASE key id",
		"CL.RELEASE k " + strings.Repeat("x", 1025):       "id must be 1 to 1024 bytes",
		"CL.LIMIT k 5 1m cost":                            "COST needs a value",
		"CL.LIMIT k 5 1m COST 1 AND j 5 1 COST 2":         "COST is given twice",
		"CL.LIMIT k 5 1m PEE\u212a":                       "unknown option",
		"CL.LIMIT k 5 1m AT 2900000000001":                "AT must",
		"CL.LIMIT k 5 1m MAXWAIT -1":                      "MAXWAIT must",
		"CL.LIMIT k 5 1m MAXWAIT 1 STRICT":                "MAXWAIT works only",
		"CL.LIMIT k 5 1m MAXWAIT 1 USING log":             "MAXWAIT works only",
		"CL.LIMIT k 5 1m MAXWAIT 1 AND j 5 1m":            "MAXWAIT works only",
		"CL.LIMIT k 5 1m AND j 5 1m MAXWAIT 0":            "MAXWAIT works only",
		"CL.LIMIT k 5 1m AND k 9 1h":                      "key 'k' is given twice",
		layers(17):                                        "at most 16 limits",
		"RL.REDUCE k 5":                                   "wrong number of arguments",
		"RL.REDUCE k 0 60":                                "max must",
		"RL.REDUCE k 5 0":                                 "refilltime must",
		"RL.REDUCE k 5 6307200001":                        "refilltime must be a whole number from 1 to 6307200000,",
		"RL.REDUCE k 5 60 REFILL 0":                       "REFILL must",
		"RL.REDUCE k 5 60 TAKE -1":                        "TAKE must",
		"RL.REDUCE k 5 60 AT 9007199254741":               "AT must",
		"RL.REDUCE k 5 60 refill":                         "REFILL needs a value",
		"RL.REDUCE k 5 60 GIVE 1":                         "unknown option 'GIVE'",
		"RL.PGET k 5 60 TAKE 1":                           "TAKE does not go",
	} {
		args := strings.Fields(line)
		args[0] = strings.ToLower(args[0])
		if got := places.Do(t, args...); !strings.HasPrefix(got, "ERR ") || !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
	for _, p := range places[1:] {
		if keys := p.Client.Keys(t.Context(), "*").Val(); len(keys) > 0 {
			t.Errorf("the %s wrote %q", p.Name, keys)
		}
	}
	places[2:].Play(t, "RL.TAKE k 5 60 => ERR unknown command 'RL.TAKE': use RL.REDUCE, RL.GET, RL.SESSIONIZE, RL.PREDUCE, RL.PGET or RL.PSESSIONIZE")
	places.Play(t, layers(16)+" AT 0 => 0 85 84 0 706 15")
}

func TestAnErrorEchoesOneShortLine(t *testing.T) {
	got := limitstest.Start(t).Do(t, "CL.LIMIT", "k", "%s\r\n\x00"+strings.Repeat("x", 1000), "1")
	if want := "not '%s   " + strings.Repeat("x", 123) + "'"; !strings.HasSuffix(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestGoAndLuaReadAnyArgumentsAlike(t *testing.T) {
	places, r := limitstest.Start(t), rand.New(rand.NewPCG(3, 4))
	values := append(strings.Fields(`0 1 5 5 60 +7 007 -0 + ++1 1.0 0x10 inf 1ms 2S 3m 3M 1h 1d ms 1mss 1w 1_ 1é 100001
		6307200000 6307200001 9007199254740991 9007199254740992 99999999999999999999999 log FIXED gcra calendar -3 1mo 2Y 0w 2027-01-31 2027-2-1 2027-13-01`), "", " 1", "1\x00")
	options := strings.Fields("BURST using COST peek STRICT MAXWAIT AT refill TAKE force SINCE")
	var accepted int
	for i := range 1500 {
		args := []string{pick(r, "CL.LIMIT", "CL.LIMIT", "rl.get", "rl.psessionize"), fmt.Sprint(i), pick(r, "5", pick(r, values...)), pick(r, "60", pick(r, values...)), "AT", "5"}
		for range r.IntN(4) {
			args = append(args, pick(r, []string{pick(r, options...)}, []string{pick(r, options...), pick(r, values...)}, []string{"and", fmt.Sprint(i, r.IntN(2)), "5", "1"})...)
		}
		if !strings.HasPrefix(places.Do(t, args...), "ERR") {
			accepted++
		}
	}
	if accepted < 100 {
		t.Errorf("only %d commands were valid", accepted)
	}
}

// read parses a command into a call that is used again and again, as the doors do.
func read(line string, p *limitstest.Place) func() *engine.Call {
	req, c := &resp.Request{Args: strings.Fields(line)}, new(engine.Call)
	limiter := command.Find([]byte(req.Args[0]))
	return func() *engine.Call {
		limiter.Read(req, p.Rules, c)
		return c
	}
}

func TestACallIsReadAndAnsweredWithFewAllocations(t *testing.T) {
	p, reply := withRules(t, new(limitstest.Place))[0], make([]byte, 0, 128)
	for line, most := range map[string]float64{
		"cl.throttle k 15 30 60": 0,
		"cl.limit k 30 1m BURST 16 USING gcra COST 2 MAXWAIT 500ms PEEK": 0,
		"cl.limit k 30 1m USING log AND j 5 1s":                          0,
		"cl.acquire k 5 60 id":                                           0,
		"cl.limit k 5 1mo USING calendar ZONE Asia/Tokyo":                1, // its schedule
		"rl.reduce k 5 60":                                               0,
		"cl.check api ip=1":                                              1, // its key
		"cl.check api ip=1 AND user=7":                                   2,
	} {
		next := read(line, p)
		allocations := testing.AllocsPerRun(100, func() {
			c := next()
			command.Find([]byte(c.Label)).AppendReply(reply, c, 2)
		})
		if c := next(); allocations > most || c.Err != nil || len(c.Charges) == 0 {
			t.Errorf("%s: %v allocations, for %+v", line, allocations, c)
		}
	}
	if c := read("cl.limit k 30 1m MAXWAIT 500ms PEEK", p)(); !c.PlainGCRA() || c.Key() != "k" || !c.Peek || c.MaxWait != 5e8 {
		t.Errorf("a plain limit was read as %+v", c)
	}
}

func TestACloneKeepsNoViewOfItsArguments(t *testing.T) {
	for _, write := range writers {
		buffer, args := []byte("key"), fields(write, "key")
		args[1] = unsafe.String(&buffer[0], len(buffer))
		c, err := new(limitstest.Place).Parse(args...)
		clone := c.Clone()
		clear(buffer)
		if err != nil || clone.Key() != "key" {
			t.Errorf("%s: %v, key %q", write, err, clone.Key())
		}
	}
}

func BenchmarkParse(b *testing.B) {
	next := read("cl.limit user:123 30 1m BURST 16", new(limitstest.Place))
	for b.Loop() {
		if c := next(); c.Err != nil {
			b.Fatal(c.Err)
		}
	}
}
