package relay

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/lua"
	"github.com/cellproxy/cellproxy/proxy"
)

// A topic is the steps that move a connection among some of its states. A step
// is commands with "; " between. One that starts with "raw:" is sent as it is.
type topic []string

var (
	throttleSteps = topic{
		"CL.THROTTLE t1 4 1 3600", "CL.THROTTLE t1 4 1 3600", "cl.throttle t2 4 1 3600 2", "CL.THROTTLE t1 4 1 3600 0",
		"CL.THROTTLE t2 4 1 3600 -1", "CL.THROTTLE t1 4 1 3600 9", "CL.THROTTLE t1 4 0 3600", "CL.THROTTLE t2 4 x 3600",
		"CL.THROTTLE t1 4", "CL.THROTTLE", "DEL t1", "UNLINK t1 t2", "EXISTS t1 t2 t1", "PING", "PING hello", "ECHO QUEUED",
		strings.Repeat("CL.THROTTLE t3 99 1 3600; ", 40) + "DEL t3",
		"raw:\r\n", "raw:\n", "raw:*0\r\n", "raw:*-1\r\n", "raw:  ECHO 'it\\'s'\n", "raw:ECHO a\"\\x41\\n b\" \r\n",
	}
	dataSteps = topic{
		"SET s1 text", "GET s1", "INCR s2", "CL.THROTTLE s1 4 1 3600 0", "RPUSH l message a b", "LRANGE l 0 -1", "CL.THROTTLE l 4 1 3600 0",
		"HSET h a 1", "HGETALL h", "ZADD z 1.5 a", "ZSCORE z a", "NOSUCH a", "GET", "SET big " + strings.Repeat("x", 9000), "GET big",
		"EVAL return(1) 0", "EVAL return(1) 2 a", "SCRIPT EXISTS ffff", "SCRIPT FLUSH", "THROTTLE-IN-LUA t1",
	}
	transactionSteps = topic{"MULTI", "MULTI", "EXEC", "EXEC", "DISCARD", "MULTI; CL.THROTTLE t1 4 1 3600; EXEC", "EXEC now"}
	watchSteps       = topic{"WATCH t1", "WATCH s2", "UNWATCH"}
	databaseSteps    = topic{"SELECT 0", "SELECT 1", "SELECT 99", "SELECT x", "SELECT"}
	signInSteps      = topic{"AUTH default secret", "AUTH secret", "AUTH a b c", "HELLO 2", "HELLO 3", "HELLO 4", "HELLO 3 AUTH default secret"}
	userSteps        = topic{"AUTH ann hers", "HELLO 2 AUTH ann hers", "HELLO 3 AUTH ann hers nonsense", "ACL WHOAMI"}
	nameSteps        = topic{"CLIENT SETNAME app", "CLIENT GETNAME", "HELLO 3 AUTH default secret SETNAME other"}
	channelSteps     = topic{
		"SUBSCRIBE a", "SUBSCRIBE a b a", "PSUBSCRIBE a*", "SSUBSCRIBE c", "SUBSCRIBE", "UNSUBSCRIBE a b", "UNSUBSCRIBE a; UNSUBSCRIBE",
		"PUNSUBSCRIBE", "SUNSUBSCRIBE", "PUBLISH a hello",
	}
	mutingSteps   = topic{"CLIENT REPLY OFF", "CLIENT REPLY ON", "client reply on", "CLIENT REPLY SKIP", "CLIENT REPLY SKIP", "CLIENT REPLY never"}
	blockingSteps = topic{"BLPOP empty 0.002", "RPUSH queue a; BLPOP queue 0.002", "WAIT 0 0", "XREAD STREAMS stream 0"}
	trackingSteps = topic{"HELLO 3; CLIENT TRACKING on OPTIN", "CLIENT CACHING yes; GET s2", "INCR s2", "CLIENT TRACKING off"}

	strangerSteps = topic{"CL.THROTTLE t1 4 1 3600", "CL.THROTTLE t1", "PING", "GET", "MULTI; EXEC", "SELECT 1", "raw:\r\n"}

	// farewell leaves any state for one in which Redis answers.
	farewell = []string{"DISCARD", "UNSUBSCRIBE a b", "PUNSUBSCRIBE", "SUNSUBSCRIBE", "AUTH default secret", "CLIENT REPLY ON"}
	endings  = topic{"QUIT", "QUIT", "raw:*1\r\n$-1\r\n", "raw:*x\r\n", "raw:*2\r\n$4\r\nECHO\r\n:1\r\n", "raw:ECHO \"open\r\n"}
)

// resetSteps signs nobody out: Redis closes a stranger's connection if replies
// happen to be waiting, which depends on the cuts.
func resetSteps(password string) topic {
	if password != "" {
		return topic{"RESET now"}
	}
	return topic{"RESET", "RESET now"}
}

// refusedSteps are wrong credentials. From 7.2 on, whether Redis answers those
// depends on the cuts.
func refusedSteps(server *testredis.Server) topic {
	if server.AtLeast(7, 2) {
		return topic{"AUTH"}
	}
	return topic{"AUTH ann wrong", "HELLO 3 AUTH ann wrong"}
}

// A dialogue is the same requests for the proxy and for Redis, where the script
// stands in for the command.
type dialogue struct {
	steps             []string
	proxied, straight []byte
}

func (d *dialogue) add(random *rand.Rand, step string) {
	d.steps = append(d.steps, fmt.Sprintf("%.50q", step))
	for command := range strings.SplitSeq(step, "; ") {
		if raw, ok := strings.CutPrefix(command, "raw:"); ok {
			d.proxied, d.straight = append(d.proxied, raw...), append(d.straight, raw...)
			continue
		}
		args := strings.Fields(command)
		standIn := args
		switch strings.ToUpper(args[0]) {
		case "CL.THROTTLE":
			standIn = append([]string{"EVAL", lua.Throttle(), strconv.Itoa(min(len(args)-1, 1))}, args[1:]...)
		case "THROTTLE-IN-LUA":
			standIn = []string{"EVAL", lua.Throttle(), "1", args[1], "4", "1", "3600"}
			args = []string{"eval", "return(redis.call('CL.THROTTLE',KEYS[1],4,1,ARGV[#ARGV]))", "1", args[1], "3600"}
		}
		d.straight = resp.AppendCommand(d.straight, standIn...)
		if random.IntN(8) == 0 && args[0] != "eval" {
			d.proxied = append(d.proxied, command+"\r\n"...)
		} else {
			d.proxied = resp.AppendCommand(d.proxied, args...)
		}
	}
}

func newDialogue(random *rand.Rand, server *testredis.Server, topics []topic, farewell []string) *dialogue {
	d := new(dialogue)
	// Redis closes a stranger's connection if many replies wait, so these are few.
	for range random.IntN(4) {
		d.add(random, strangerSteps[random.IntN(len(strangerSteps))])
	}
	d.add(random, "AUTH default secret")
	for range 50 {
		steps := topics[random.IntN(len(topics))]
		d.add(random, steps[random.IntN(len(steps))])
	}
	d.add(random, strings.Join(farewell, "; "))
	if server.AtLeast(8, 0) {
		d.add(random, "QUIT") // it may never answer malformed input that came while it blocked
	} else {
		d.add(random, endings[random.IntN(len(endings))])
	}
	return d
}

// someTopics picks about half of them, so that a dialogue gets deep into each.
func someTopics(random *rand.Rand, topics ...topic) []topic {
	return append(slices.DeleteFunc(topics, func(topic) bool { return random.IntN(2) == 0 }), throttleSteps, throttleSteps)
}

// converse sends requests in the given number of pieces, and returns all that
// comes back until the connection ends.
func converse(t *testing.T, addr string, requests []byte, random *rand.Rand, pieces int) string {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	for ; pieces > 1 && len(requests) > 1; pieces-- {
		n := random.IntN(1 + min(len(requests)-1, 1<<random.IntN(12)))
		_, _ = conn.Write(requests[:n]) // a failure shows in the replies
		requests = requests[n:]
		time.Sleep(20 * time.Microsecond) // or the pieces would arrive together
	}
	_, _ = conn.Write(requests)
	replies, err := io.ReadAll(conn)
	if err != nil {
		t.Errorf("reading from %s: %v", addr, err)
	}
	return string(replies)
}

var (
	throttleTimes = regexp.MustCompile(`\*5\r\n:[01]\r\n:\d+\r\n:\d+\r\n:-?\d+\r\n:\d+\r\n`)
	helloID       = regexp.MustCompile(`(id\r\n:|modules\r\n\*)\d+`)
	moduleEntry   = regexp.MustCompile(`[*%]\d\r\n\$4\r\nname\r\n\$10\r\nredis-cell\r\n\$3\r\nver\r\n:1\r\n(\$4\r\npath\r\n\$9\r\ncellproxy\r\n\$4\r\nargs\r\n\*0\r\n)?`)
)

// timeless takes out what two servers cannot agree on: the seconds that have
// passed, the client's id, and the name and the module of the command.
func timeless(replies string) string {
	replies = throttleTimes.ReplaceAllStringFunc(replies, func(reply string) string {
		fields := strings.Split(strings.TrimSpace(reply), "\r\n:")
		for i := 4; i < 6; i++ {
			if seconds, _ := strconv.Atoi(fields[i]); seconds > 0 {
				fields[i] = strconv.Itoa((seconds + 3599) / 3600 * 3600)
			}
		}
		return strings.Join(fields, "\r\n:") + "\r\n"
	})
	replies = moduleEntry.ReplaceAllString(helloID.ReplaceAllString(replies, "$1"), "")
	return strings.ReplaceAll(replies, "execute 'cl.throttle'", "execute 'eval'")
}

func requireSameReplies(t *testing.T, seed uint64, d *dialogue, got, want string) {
	t.Helper()
	at := 0
	for at < len(got) && at < len(want) && got[at] == want[at] {
		at++
	}
	if got != want || want == "" {
		t.Fatalf("seed %d: %s\nafter %q\n got %.200q\nwant %.200q", seed, d.steps, want[max(0, at-200):at], got[at:], want[at:])
	}
}

const dialogues = 100

func TestRandomDialoguesGetTheSameBytesAsFromRedis(t *testing.T) {
	t.Parallel()
	for name, password := range map[string]string{"open": "", "with a password": "secret"} {
		t.Run(name, func(t *testing.T) {
			args := []string{"--hz", "500", "--requirepass", password}
			straight := testredis.Start(t, args...)
			behind, p := harness.StartPair(t, args...)
			admins := []*harness.Wire{harness.Dial(t, straight.Addr), harness.Dial(t, behind.Addr)}
			for _, admin := range admins {
				admin.Expect("AUTH default secret", "OK", "ACL SETUSER ann on >hers +@all ~t1 ~s*", "OK")
			}
			muting := mutingSteps
			if !straight.AtLeast(7, 0) {
				// Redis 6 mutes pushes, and not a reply that SKIP was for if it blocked. The proxy follows 7.
				muting = topic{"CLIENT REPLY OFF; CL.THROTTLE t1 4 1 3600; CL.THROTTLE; INCR n; CLIENT REPLY ON"}
			} else if straight.AtLeast(8, 0) {
				// In Redis 8, a blank request does not use up a SKIP.
				muting = topic{"CLIENT REPLY OFF", "CLIENT REPLY ON"}
			}
			for seed := range uint64(dialogues) {
				random := rand.New(rand.NewPCG(seed, uint64(len(password))))
				// Inside MULTI, Redis tracks the keys that the stand-in reads.
				either := []topic{transactionSteps, transactionSteps, trackingSteps}[seed%3]
				d := newDialogue(random, straight, append(someTopics(random, dataSteps, watchSteps, databaseSteps, signInSteps, userSteps,
					refusedSteps(straight), resetSteps(password), nameSteps, channelSteps, muting, blockingSteps), either), farewell)
				for _, admin := range admins {
					admin.Expect("FLUSHALL", "OK")
				}
				got := converse(t, p.Address, d.proxied, random, 1+random.IntN(40))
				requireSameReplies(t, seed, d, timeless(got), timeless(converse(t, straight.Addr, d.straight, random, 1)))
			}
			if onLane := p.Metric("cellproxy_batch_size_sum"); onLane < dialogues {
				t.Errorf("only %v calls took a lane", onLane)
			}
		})
	}
}

var (
	errorWords    = regexp.MustCompile(`(?m)^(-(?:ERR|NOAUTH|WRONGPASS|EXECABORT)) .*`)
	serverVersion = regexp.MustCompile(`(?s)server\r\n.*?proto\r\n`)
	otherModules  = regexp.MustCompile(`(?s)[*%]\d\r\n\$4\r\nname\r\n.*?args\r\n\*0\r\n`)
)

func TestRandomDialoguesGetTheSameBytesFromTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	for name, password := range map[string]string{"open": "", "with a password": "secret"} {
		t.Run(name, func(t *testing.T) {
			straight, p := testredis.Start(t, "--requirepass", password), harness.StartProxy(t, proxy.Config{Password: password})
			keySteps := topic{"DBSIZE", "DBSIZE 1", "FLUSHDB", "FLUSHALL async", "FLUSHDB now", "GET none", "TTL none", "PTTL none", "GET", "DEL",
				"EXPIRE t1 100000", "EXPIRE t2 0", "EXPIRE t1 -5", "EXPIRE t1 soon", "PING a b"}
			topics := []topic{transactionSteps, databaseSteps, keySteps}
			if straight.AtLeast(7, 2) {
				// In Valkey, a nested MULTI spoils the transaction.
				topics[0] = topic{"DISCARD; MULTI", "EXEC", "DISCARD", "EXEC now"}
			}
			// The store follows 7.0. Before, handshakes differ in more than their words.
			if straight.AtLeast(7, 0) {
				topics = append(topics, signInSteps, refusedSteps(straight), resetSteps(password), nameSteps,
					topic{"HELLO", "HELLO x", "HELLO 2 nonsense", "EXPIRE t1 9 NX", "EXPIRE t1 90000 XX", "EXPIRE t1 9 GT", "EXPIRE t1 9999999 LT",
						"EXPIRE t1 9 NX GT", "EXPIRE t1 9 GT LT", "EXPIRE t1 9 up", "CLIENT", "CLIENT SETNAME", "CLIENT NO-EVICT on", "CLIENT NO-EVICT maybe"})
			}
			// Valkey 9 asks for the password before it counts a command's arguments.
			passwordFirst := straight.AtLeast(7, 2) && harness.Matches(harness.Dial(t, straight.Addr).Do("GET"), "-NOAUTH ...")
			neutral := func(replies string) string {
				replies = otherModules.ReplaceAllString(serverVersion.ReplaceAllString(timeless(replies), ""), "")
				if passwordFirst {
					replies = strings.ReplaceAll(replies, "-NOAUTH ", "-ERR ")
				}
				if !straight.AtLeast(7, 0) || straight.AtLeast(7, 2) {
					return errorWords.ReplaceAllString(replies, "$1")
				}
				return replies
			}
			admins := []*harness.Wire{harness.Dial(t, straight.Addr), harness.Dial(t, p.Address)}
			for seed := range uint64(dialogues) {
				random := rand.New(rand.NewPCG(seed, uint64(len(password))))
				d := newDialogue(random, straight, someTopics(random, slices.Clone(topics)...), []string{"DISCARD", "AUTH default secret"})
				for _, admin := range admins {
					admin.Expect("AUTH default secret", "OK", "FLUSHALL", "OK")
				}
				got := converse(t, p.Address, d.proxied, random, 1+random.IntN(10))
				requireSameReplies(t, seed, d, neutral(got), neutral(converse(t, straight.Addr, d.straight, random, 1)))
			}
		})
	}
}
