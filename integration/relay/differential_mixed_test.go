package relay

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// In these steps, $a, $b and $c stand for different keys out of a few. No limit
// regains anything, and no window ends, during a test.
var (
	limiterSteps = topic{
		"CL.THROTTLE $a 4 1 3600", "CL.THROTTLE $a 4 1 3600", "CL.THROTTLE $a 4 1 3600 2", "CL.THROTTLE $a 4 1 3600 0", "CL.THROTTLE $a 4 1 3600 -1",
		"CL.THROTTLE $a 4 x 3600", "CL.LIMIT $a 1 1h BURST 5", "CL.LIMIT $a 1 1h BURST 5 PEEK", "CL.LIMIT $a 1 1h BURST 5 AND $b 1 1h BURST 5",
		"CL.LIMIT $a 3 36500d USING fixed", "CL.LIMIT $a 3 36500d USING sliding", "CL.LIMIT $a 3 36500d USING counters", "CL.LIMIT $a 3 1d USING log",
		"CL.LIMIT $a 3 36500d USING fixed AND $b 1 1h BURST 5 AND $c 3 1d USING log",
	}
	// keyedSteps are commands whose keys COMMAND gives. They pass calls on other keys.
	keyedSteps = topic{
		"GET $a", "GET $a", "DEL $a", "DEL $a", "UNLINK $a", "DEL $a $b", "UNLINK $a $b $c", "SET $a text", "SET $a 1", "MSET $a 1 $b 1",
		"EXISTS $a", "EXISTS $a $b $c", "MGET $a $b", "RENAME $a $b", "RENAMENX $a $b", "EXPIRE $a 0", "EXPIRE $a 100000", "TTL $a", "TYPE $a",
		"RPUSH $a x", "COPY $a $b REPLACE", "MOVE $a 1", "GET", "RENAME $a",
	}
	// barrierSteps use keys that COMMAND does not give, or do more than use keys.
	barrierSteps = topic{
		"EVAL return(redis.call('DEL',KEYS[1])) 1 $a", "EVAL return(redis.call('DEL',ARGV[1])) 1 $a $b", "EVAL return(redis.call('EXISTS',ARGV[1])) 0 $a",
		"EVAL return(redis.call('CL.THROTTLE',KEYS[1],4,1,3600)) 1 $a", "SORT none STORE $a", "ZUNIONSTORE none 1 $a",
		"MULTI; DEL $a; CL.THROTTLE $b 4 1 3600; EXEC", "MULTI; CL.THROTTLE $a 4 1 3600; GET $b; DISCARD",
		"WATCH $a; CL.THROTTLE $b 4 1 3600; MULTI; CL.THROTTLE $c 4 1 3600; EXEC",
		"SELECT 0", "SELECT 1", "SWAPDB 0 1", "FLUSHDB", "DBSIZE", "PING", "WAIT 0 0", "SCRIPT FLUSH", "NOSUCH $a",
	}
)

// mixedCommands has barriers in only some runs, since the calls behind one go in place.
func mixedCommands(random *rand.Rand) (commands []string) {
	topics := []topic{limiterSteps, limiterSteps, limiterSteps, keyedSteps, keyedSteps}
	for range random.IntN(3) {
		topics = append(topics, barrierSteps)
	}
	keys := []string{"k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"}[:3+random.IntN(6)]
	for range 60 {
		steps, order := topics[random.IntN(len(topics))], random.Perm(len(keys))
		step := strings.NewReplacer("$a", keys[order[0]], "$b", keys[order[1]], "$c", keys[order[2]]).Replace(steps[random.IntN(len(steps))])
		commands = append(commands, strings.Split(step, "; ")...)
	}
	// These show what is left.
	for _, key := range keys {
		commands = append(commands, "EXISTS "+key, "CL.THROTTLE "+key+" 4 1 3600 0")
	}
	return commands
}

// withoutTimes hides the parts of a reply that depend on the clock: waits, and a limit's stored state.
func withoutTimes(v resp.Value) resp.Value {
	if v.Type == ':' && len(v.Text) > 3 || v.Type == '$' && len(v.Text) > len("text") {
		v.Text = "..."
	}
	for i, item := range v.Items {
		v.Items[i] = withoutTimes(item)
	}
	return v
}

// awaitMixing returns when the proxy knows the keys of the server's commands.
// Until then, each command is a barrier.
func awaitMixing(t *testing.T, p *harness.Sidecar, w *harness.Wire) {
	t.Helper()
	harness.Eventually(t, "a call passes a command", func() bool {
		before := p.Metric("cellproxy_batch_size_sum")
		w.Expect("GET none", "nil", harness.HourlyThrottle("other")+" 0", harness.HourlyLeft(10))
		return p.Metric("cellproxy_batch_size_sum") > before
	})
}

func TestMixedPipelinesGetTheRepliesOfCommandsSentOneAtATime(t *testing.T) {
	t.Parallel()
	_, p := harness.StartPair(t)
	w := harness.Dial(t, p.Address)
	awaitMixing(t, p, w)
	var onLane float64
	for seed := range uint64(dialogues) {
		random := rand.New(rand.NewPCG(seed, 0))
		commands := mixedCommands(random)
		var want, got []string

		w.Expect("SELECT 0", "OK", "FLUSHALL", "OK")
		for _, command := range commands {
			w.Send(command)
			want = append(want, harness.Show(withoutTimes(w.Value())))
		}

		w.Expect("SELECT 0", "OK", "FLUSHALL", "OK")
		onLane -= p.Metric("cellproxy_batch_size_sum")
		for sent := 0; sent < len(commands); {
			end := min(len(commands), sent+2+random.IntN(2<<random.IntN(5)))
			w.Send(commands[sent:end]...)
			sent = end
			// Some pipelines follow one whose replies are still due.
			if sent < len(commands) && random.IntN(3) == 0 {
				continue
			}
			for len(got) < sent {
				got = append(got, harness.Show(withoutTimes(w.Value())))
			}
		}
		onLane += p.Metric("cellproxy_batch_size_sum")

		for i, command := range commands {
			if got[i] != want[i] {
				t.Fatalf("seed %d: %q\n%s\n got %s\nwant %s", seed, commands[:i], command, got[i], want[i])
			}
		}
	}
	if onLane < dialogues {
		t.Errorf("only %v pipelined calls took a lane", onLane)
	}
}

var scriptStats = regexp.MustCompile(`cmdstat_eval(?:sha)?:calls=(\d+)`)

// scriptCalls is how many scripts the server has been asked to run.
func scriptCalls(w *harness.Wire) (calls int) {
	for _, match := range scriptStats.FindAllStringSubmatch(w.Do("INFO", "commandstats"), -1) {
		n, _ := strconv.Atoi(match[1])
		calls += n
	}
	return calls
}

func TestCallsAmongCommandsOnOtherKeysTakeTheLane(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	w, admin := harness.Dial(t, p.Address), harness.Dial(t, server.Addr)
	awaitMixing(t, p, w)
	const calls = 20
	for name, other := range map[string][]string{
		"a read":       {"GET a", "nil"},
		"a write":      {"SET b text", "OK"},
		"several keys": {"DEL c d", "0", "MGET c d", "[nil nil]"},
	} {
		t.Run(name, func(t *testing.T) {
			admin.Expect("FLUSHALL", "OK")
			var pairs []string
			for i := range calls {
				pairs = slices.Concat(pairs, other, []string{harness.HourlyThrottle(fmt.Sprint("k", i%4)), harness.HourlyLeft(9 - i/4)})
			}
			onLane, scripts := p.Metric("cellproxy_batch_size_sum"), scriptCalls(admin)
			w.Expect(pairs...)
			onLane, scripts = p.Metric("cellproxy_batch_size_sum")-onLane, scriptCalls(admin)-scripts
			if onLane != calls || scripts > calls/2 {
				t.Errorf("%v of %d calls took the lane, in %d script calls", onLane, calls, scripts)
			}
		})
	}
}
