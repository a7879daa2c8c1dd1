package released

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// The first release reads only firstRules. The last reads the whole folder.
const (
	rulesFolder = "testdata"
	firstRules  = "testdata/rules.yaml"
)

// A scenario is commands that are sent round and round. In them, $KEY is a name of the run's own,
// and $MS and $SECONDS are a clock that moves on with each call.
type scenario struct {
	name     string
	commands []string
}

// firstScenarios use only what the first release has.
func firstScenarios() []scenario {
	all := []scenario{
		{"CL.THROTTLE", []string{"CL.THROTTLE $KEY 9 1 3600", "CL.THROTTLE $KEY 9 1 3600 3", "CL.THROTTLE $KEY 9 1 3600 0", "CL.THROTTLE $KEY 9 1 3600 -1", "CL.THROTTLE $KEY 9 1 3600 2"}},
		{"CL.LIMIT MAXWAIT", []string{"CL.LIMIT $KEY 5 1m MAXWAIT 30s AT $MS"}},
		{"CL.LIMIT AND", []string{"CL.LIMIT $KEY:a 9 1m AND $KEY:b 5 1m USING log AND $KEY:c 12 2m USING sliding AT $MS"}},
		{"CL.CHECK AND", []string{"CL.CHECK d gcra=$KEY AND counters=$KEY AND trial=$KEY AT $MS"}},
		{"CL.CHECK with a shared, escaped key", []string{"CL.CHECK d path=/export/$MS user={é:%}$KEY AT $MS"}},
		{"RL in seconds", []string{"RL.REDUCE $KEY 5 30 REFILL 2 AT $SECONDS", "RL.GET $KEY 5 30 REFILL 2 AT $SECONDS", "RL.REDUCE $KEY 5 30 REFILL 2 TAKE 2 AT $SECONDS"}},
		{"RL in milliseconds", []string{"RL.PREDUCE $KEY 5 7500 REFILL 1 AT $MS", "RL.PGET $KEY 5 7500 REFILL 1 AT $MS", "RL.PREDUCE $KEY 5 7500 REFILL 1 TAKE 2 STRICT AT $MS"}},
		{"RL.SESSIONIZE", []string{"RL.SESSIONIZE $KEY 5 30 AT $SECONDS"}},
		{"RL.PSESSIONIZE", []string{"RL.PSESSIONIZE $KEY 5 30000 AT $MS"}},
	}
	for _, algorithm := range firstAlgorithms {
		limit := "CL.LIMIT $KEY 8 1m USING " + algorithm + " AT $MS"
		all = append(all,
			scenario{"CL.LIMIT " + algorithm, []string{limit, limit + " COST 2", limit + " PEEK", limit, limit + " STRICT"}},
			scenario{"CL.CHECK " + algorithm, []string{"CL.CHECK d " + algorithm + "=$KEY AT $MS"}})
	}
	return all
}

// allScenarios add what the last release has.
func allScenarios() []scenario {
	all := append(firstScenarios(),
		scenario{"CL.LIMIT calendar", []string{"CL.LIMIT $KEY 40 1d USING calendar AT $MS"}},
		scenario{"CL.CHECK with several limits", []string{"CL.CHECK e account=$KEY AT $MS"}},
		scenario{"permits", []string{"CL.ACQUIRE $KEY 12 1h $MS", "CL.ACQUIRE $KEY 12 1h mine", "CL.RELEASE $KEY mine"}})
	for _, algorithm := range firstAlgorithms {
		limit := "CL.LIMIT $KEY 8 1m USING " + algorithm + " AT $MS"
		all = append(all, scenario{"FORCE and refunds, " + algorithm, []string{limit, limit + " COST 3 FORCE", limit + " COST -2"}})
	}
	return all
}

// A delivery is a way to send one turn's calls. Each takes another path through the proxy and its scripts.
type delivery struct {
	name         string
	callsPerTurn int
	pipeline     func(*redis.Client) redis.Pipeliner
}

var deliveries = []delivery{
	{"one by one", 1, (*redis.Client).Pipeline},
	{"pipelined", 4, (*redis.Client).Pipeline},
	{"in MULTI", 4, (*redis.Client).TxPipeline},
}

// During an upgrade both versions serve the same keys, and no client may be able to tell.
func TestBinariesThatTakeTurnsAnswerAsTheReleaseAlone(t *testing.T) {
	t.Run("the last release", func(t *testing.T) { compareTurns(t, releasedTree(t), rulesFolder, allScenarios()) })
	t.Run("the first release", func(t *testing.T) { compareTurns(t, firstTree(t), firstRules, firstScenarios()) })
}

func compareTurns(t *testing.T, release tree, rules string, scenarios []scenario) {
	args := []string{"--upstream", testredis.Start(t).Addr, "--rules", rules}
	released, current := release.start(t, args...), currentTree(t).start(t, args...)

	for i, s := range scenarios {
		for j, d := range deliveries {
			t.Run(s.name+"/"+d.name, func(t *testing.T) {
				want := takeTurns(t, s.calls(fmt.Sprintf("alone-%d-%d", i, j)), d, released)
				for _, order := range [][]*process{{released, current}, {current, released}} {
					calls := s.calls(fmt.Sprintf("%s-first-%d-%d", order[0].name, i, j))
					for n, got := range takeTurns(t, calls, d, order...) {
						if got != want[n] {
							t.Fatalf("call %d, %s: got %s, but the release alone answers %s", n, calls[n], got, want[n])
						}
					}
				}
			})
		}
	}
}

// calls spans nearly three minutes, so that limits fill, deny, and cross into new windows.
func (s scenario) calls(key string) []string {
	calls := make([]string, 60)
	now := time.UnixMilli(1_800_000_000_000)
	for i := range calls {
		now = now.Add(2700 * time.Millisecond)
		calls[i] = strings.NewReplacer(
			"$KEY", key,
			"$MS", strconv.FormatInt(now.UnixMilli(), 10),
			"$SECONDS", strconv.FormatInt(now.Unix(), 10),
		).Replace(s.commands[i%len(s.commands)])
	}
	return calls
}

// takeTurns hands the calls to each process in rotation, and returns the replies.
func takeTurns(t *testing.T, calls []string, d delivery, processes ...*process) []string {
	t.Helper()
	var replies []string
	for turn, share := range slices.Collect(slices.Chunk(calls, d.callsPerTurn)) {
		p := processes[turn%len(processes)]
		pipeline := d.pipeline(p.client)
		for _, call := range share {
			pipeline.Do(t.Context(), arguments(call)...)
		}
		answered, err := pipeline.Exec(t.Context())
		if err != nil {
			t.Fatalf("the %s binary, given %q: %v", p.name, share, err)
		}
		for _, cmd := range answered {
			replies = append(replies, comparableReply(t, cmd.(*redis.Cmd)))
		}
	}
	return replies
}

// comparableReply rounds CL.THROTTLE's two times, because it has no AT and follows the real clock.
func comparableReply(t *testing.T, cmd *redis.Cmd) string {
	t.Helper()
	if cmd.Name() == "cl.acquire" {
		return fmt.Sprint(cmd.Val().([]any)[:3]) // the rest is times by the real clock
	}
	if cmd.Name() != "cl.throttle" {
		return fmt.Sprint(cmd.Val())
	}
	fields, err := cmd.Int64Slice()
	must(t, err)
	rounded := func(seconds int64) time.Duration {
		if seconds < 0 {
			return time.Duration(seconds) * time.Second
		}
		return (time.Duration(seconds) * time.Second).Round(10 * time.Minute)
	}
	return fmt.Sprint(fields[:3], rounded(fields[3]), rounded(fields[4]))
}
