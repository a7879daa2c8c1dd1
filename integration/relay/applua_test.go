package relay

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestApplicationsScriptsCallTheCommand(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	tests := []struct{ name, body, want string }{
		{"call", harness.ThrottlingScript, "[0 5 4 -1 3600]"},
		{"pcall in another case", "return redis.pcall('cl.Throttle', KEYS[1], '4', '1', '3600', 2)", "[0 5 3 -1 7200]"},
		{"an alias", "local call = redis.call\nreturn call('cl.throttle', KEYS[1], 4, 1, 3600)[3]", "4"},
		{"its own arguments", "--cl.throttle\nreturn {#KEYS, #ARGV, ARGV[#ARGV]}", "[1 1 3600]"},
		{"a first line in brackets", "(function() end)() return redis.call('cl.throttle', KEYS[1], 4, 1, 3600)[3]", "4"},
		{"the rest of the redis table", "--cl.throttle\nreturn {redis.sha1hex(''), redis.status_reply('a'), redis.call('ECHO', 'b')}", "[da39a3ee... a b]"},
		{"RESP3", "redis.setresp(3) return {redis.call('cl.throttle', KEYS[1], 4, 1, 3600)[3], redis.call('GET', 'none') == nil}", "[4 1]"},
		{"a large number", "return redis.call('cl.throttle', KEYS[1], 1e15, 1e9, 1, 0)[2]", "1000000000000001"},
		{"a returned error", "return redis.pcall('cl.throttle', KEYS[1], 4, 0, 1)", harness.CellError + "Zero rates are not supported"},
		{"a caught error", "return redis.pcall('cl.throttle', KEYS[1]).err", "Cell error: Store error: Usage: ..."},
		{"a raised error", "redis.call('cl.throttle', KEYS[1], 4, 0, 1) return 1", "-...Cell error: Store error: Zero rates are not supported..."},
		{"a table for an argument", "return redis.pcall('cl.throttle', {}, 4, 1, 1)", "-ERR ...must be strings or integers"},
		{"a line number", "--cl.throttle\n\nlocal a = nil + 1", "-...user_script:3: attempt to perform arithmetic..."},
		{"a shebang", "#!lua\n" + harness.ThrottlingScript, map[bool]string{true: "[0 5 4 -1 3600]", false: "-ERR Error compiling..."}[server.AtLeast(7, 0)]},
	}
	w := harness.Dial(t, p.Address)
	for _, tt := range tests {
		sha := script.SHA(tt.body)
		check := func(how, got, want string) {
			if !harness.Matches(got, want) || strings.HasPrefix(got, "-") && strings.Contains(got, "f_") && !strings.Contains(got, "f_"+sha) {
				t.Errorf("%s, by %s: got %s, want %s", tt.name, how, got, want)
			}
			w.Expect("FLUSHALL", "OK")
		}
		check("EVAL", w.Do("EVAL", tt.body, "1", "k", "3600"), tt.want)
		if strings.Contains(tt.want, "compiling") {
			continue
		}
		check("EVALSHA after EVAL", w.Do("EVALSHA", strings.ToUpper(sha), "1", "k", "3600"), tt.want)
		w.Expect("SCRIPT FLUSH", "OK", "MULTI", "OK")
		w.Do("SCRIPT", "LOAD", tt.body)
		w.Do("EVALSHA", sha, "1", "k", "3600")
		check("SCRIPT LOAD in a transaction", w.Do("EXEC"), "["+sha+" "+tt.want+"]")
	}
}

func TestAScriptAndTheCommandShareAKey(t *testing.T) {
	t.Parallel()
	_, p := harness.StartPair(t)
	w := harness.Dial(t, p.Address)
	w.Expect("CL.THROTTLE k:derived 4 1 3600", "[0 5 4 -1 3600]")
	// The last argument is too large to hold, so the proxy's clock follows a stream.
	if got := w.Do("EVAL", harness.ThrottlingScript, "1", "k", "3600", strings.Repeat("x", 2<<20)); !harness.Matches(got, "[0 5 3 -1 ...]") {
		t.Errorf("got %s", got)
	}
	w.Expect("CL.THROTTLE k:derived 4 1 3600", "[0 5 2 -1 ...]")
}

func TestAClientSeesOnlyItsOwnScriptsSHA(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	w, sha := harness.Dial(t, p.Address), script.SHA(harness.ThrottlingScript)
	call := "EVALSHA " + sha + " 1 k 3600"
	noScript := harness.Dial(t, server.Addr).Do(strings.Fields(call)...)
	load := func(w *harness.Wire) {
		t.Helper()
		w.Expect("SCRIPT EXISTS "+sha, "[0]", call, noScript)
		if got := w.Do("SCRIPT", "LOAD", harness.ThrottlingScript); got != sha {
			t.Fatalf("got %s, want %s", got, sha)
		}
		w.Expect("SCRIPT EXISTS ffff "+sha, "[0 1]", call, "[0 5 ...]", "EVALSHA "+sha+" 2 k", "-ERR Number of keys can't be greater than number of args")
	}
	load(w)
	failure := "-..." + sha + "..."
	if !strings.Contains(harness.Dial(t, server.Addr).Do("EVAL", "return x", "0"), script.SHA("return x")) {
		failure = "-...soon script: on @user_script:1." // Valkey 9 names no SHA
	}
	w.Expect("EVALSHA "+sha+" 1 k soon", failure)
	load(harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr}).Address))
	w.Expect("SCRIPT FLUSH", "OK")
	load(w)
}

func TestOtherScriptsReachRedisUntouched(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	const body = "return(#ARGV)"
	harness.Dial(t, p.Address).Expect("EVAL "+body+" 0 a", "1", "EVAL return(redis.call(ARGV[1],'k',1,1,1)) 0 CL.THROTTLE", "-...nknown ...command...")
	harness.Dial(t, server.Addr).Expect("EVALSHA "+script.SHA(body)+" 0 a b", "2")
}
