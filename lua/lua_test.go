package lua_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/lua"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

var scripts = []struct {
	file, function, source string
	keys, args             string
	reply, refusal         string // to args, and to args with a bad one after them
}{
	{"throttle.lua", "cl_throttle", lua.Throttle(), "a", "15 30 60", "0 16 15 -1 2", "Cell error: Store error: Couldn't parse as integer: bad"},
	{"limit.lua", "cl_limit", lua.Limit(), "b c", "100 1m AND 50 1d USING log COST 2", "0 50 48 0 86400000 1", "ERR unknown option 'bad'"},
	{"rl.lua", "rl", lua.RL(), "d", "RL.SESSIONIZE 2 60 AT 7", "2 7000", "ERR unknown option 'bad'"},
	{"permit.lua", "cl_permit", lua.Permit(), "f", "CL.ACQUIRE 3 30s job", "0 3 2 0", "ERR wrong number of arguments"},
	{"permit.lua", "cl_permit", lua.Permit(), "g", "release job", "0", "ERR wrong number of arguments"},
	{"rl.lua", "rl", lua.RL(), "e", "reduce 2 60", "2", "ERR unknown option 'bad'"},
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for _, s := range scripts {
		text, err := os.ReadFile(s.file)
		if _, body, _ := strings.Cut(string(text), "DO NOT EDIT.\n\n"); err != nil || body != s.source {
			t.Errorf("%s is out of date (%v): run go generate ./lua", s.file, err)
		}
	}
}

func send(t *testing.T, client *redis.Client, verb, body, keys, args string) string {
	command := []any{verb, body, len(strings.Fields(keys))}
	for _, arg := range strings.Fields(keys + " " + args) {
		command = append(command, arg)
	}
	reply, err := client.Do(t.Context(), command...).Result()
	if err != nil {
		return err.Error()
	}
	return strings.Trim(fmt.Sprint(reply), "[]")
}

func TestScriptsAndLibraryRun(t *testing.T) {
	server := testredis.Start(t)
	client := server.Client(t)
	err := client.FunctionLoad(t.Context(), lua.Library()).Err()
	if hasFunctions := server.AtLeast(7, 0); hasFunctions != (err == nil) {
		t.Fatalf("FUNCTION LOAD: %v", err)
	}
	for _, s := range scripts {
		for verb, body := range map[string]string{"EVAL": s.source, "FCALL": s.function} {
			if verb == "FCALL" && err != nil {
				continue
			}
			client.FlushAll(t.Context())
			if got := send(t, client, verb, body, s.keys, s.args+" bad"); !strings.HasPrefix(got, s.refusal) {
				t.Errorf("%s %s with a bad argument: got %s, want %s", verb, s.file, got, s.refusal)
			}
			if got := send(t, client, verb, body, s.keys, s.args); got != s.reply {
				t.Errorf("%s %s: got %s, want %s", verb, s.file, got, s.reply)
			}
		}
	}
}

func TestKeysThatDoNotMatchTheArgumentsAreRefused(t *testing.T) {
	client := testredis.Start(t).Client(t)
	for _, s := range scripts {
		for _, keys := range []string{"", s.keys + " extra"} {
			if got := send(t, client, "EVAL", s.source, keys, s.args); !strings.Contains(got, "key") {
				t.Errorf("%s with the keys %q: %s", s.file, keys, got)
			}
		}
	}
	if keys := client.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("%q were written", keys)
	}
}

// Where there is no redis-cli, a file is sent as its --eval would send it: whole, by EVAL.
func TestFilesRunAsTheyAre(t *testing.T) {
	server := testredis.Start(t)
	client := server.Client(t)
	host, port, _ := net.SplitHostPort(server.Addr)
	_, noCLI := exec.LookPath("redis-cli")
	for _, s := range scripts {
		text, err := os.ReadFile(s.file)
		if got := send(t, client, "EVAL", string(text), s.keys, s.args); err != nil || got != s.reply {
			t.Errorf("EVAL of %s: got %s (%v), want %s", s.file, got, err, s.reply)
		}
		if noCLI != nil {
			continue
		}
		client.FlushAll(t.Context())
		args := strings.Fields(fmt.Sprintf("-h %s -p %s --eval %s %s , %s", host, port, s.file, s.keys, s.args))
		out, err := exec.CommandContext(t.Context(), "redis-cli", args...).CombinedOutput()
		if got := strings.Join(strings.Fields(string(out)), " "); err != nil || got != s.reply {
			t.Errorf("redis-cli --eval %s: got %s (%v), want %s", s.file, got, err, s.reply)
		}
	}
}
