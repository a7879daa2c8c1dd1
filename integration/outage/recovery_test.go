package outage

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestAnOutageLetsInOnlyCredentialsThatRedisAccepted(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	w := harness.Dial(t, p.Address)
	w.Expect("AUTH secret", "OK", "ACL SETUSER ann on >old >new >unused ~* +@all", "OK", "AUTH ann old", "OK", "HELLO 2 AUTH ann new", "[server ...]",
		"ACL SETUSER ann <old", "OK", "AUTH ann old", "-WRONGPASS ...")
	stranger := harness.Dial(t, p.Address)
	stranger.Expect("PING", "-NOAUTH ...")
	harness.StopRedis(t, server, p)

	stranger.Expect(harness.HourlyCall("k"), harness.UnavailableReply)
	for _, tt := range []struct{ signIn, reply, call string }{
		{"AUTH secret", "OK", harness.HourlyAllowed},
		{"AUTH default secret", "OK", harness.HourlyAllowed},
		{"HELLO 3 AUTH ann new", "[server ...]", harness.HourlyAllowed},
		{"PING", "-NOAUTH ...", harness.UnavailableReply},
		{"INFO", "-NOAUTH ...", harness.UnavailableReply},
		{"HELLO 3", "-NOAUTH ...", harness.UnavailableReply},
		{"AUTH wrong", harness.UnvouchedReply, harness.UnavailableReply},
		{"AUTH ann old", harness.UnvouchedReply, harness.UnavailableReply},
		{"AUTH ann unused", harness.UnvouchedReply, harness.UnavailableReply},
		{"AUTH an nnew", harness.UnvouchedReply, harness.UnavailableReply},
		{"HELLO 3 AUTH ann secret", harness.UnvouchedReply, harness.UnavailableReply},
	} {
		harness.Dial(t, p.Address).Expect(tt.signIn, tt.reply, harness.HourlyCall("k"), tt.call)
	}
	w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed, "RESET", "RESET", harness.HourlyCall("k"), harness.UnavailableReply)
}

func TestBeforeRedisHasAcceptedAnyone(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	server.Kill(t)
	open := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	locked := harness.StartProxy(t, proxy.Config{Upstream: "redis://:secret@" + server.Addr, OnOutage: "allow"})
	early := harness.Dial(t, open.Address)
	early.Expect(harness.HourlyCall("k"), harness.HourlyAllowed, "INFO", "# Server...redis_version:...", "AUTH secret", harness.UnvouchedReply)
	harness.Dial(t, locked.Address).Expect(harness.HourlyCall("k"), harness.UnavailableReply, "AUTH secret", harness.UnvouchedReply)

	server.Restart(t)
	harness.AwaitBreaker(t, open, 0)
	if early.Expect(harness.HourlyCall("k"), "-NOAUTH ..."); !early.Closed() {
		t.Error("a client that Redis refuses stays connected")
	}
	harness.StopRedis(t, server, open)
	harness.Dial(t, open.Address).Expect(harness.HourlyCall("k"), harness.UnavailableReply)
}

func TestARenamedPingProvesNoRights(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret", "--rename-command", "PING", "")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), "-NOAUTH ...", "AUTH secret", "OK", harness.HourlyCall("k"), harness.HourlyAllowed)
	harness.StopRedis(t, server, p)
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), harness.UnavailableReply, "AUTH secret", "OK", harness.HourlyCall("k"), harness.HourlyAllowed)
}

func TestLocalStateIsSeparateForEachUserAndDatabase(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	w := harness.Dial(t, p.Address)
	w.Expect("ACL SETUSER ann on >one >two ~* +@all", "OK", "AUTH ann one", "OK", "AUTH ann two", "OK")
	harness.StopRedis(t, server, p)
	call := harness.HourlyCall("k")
	harness.Dial(t, p.Address).Expect(call, harness.HourlyAllowed, "SELECT 1", "OK", call, harness.HourlyAllowed, "AUTH ann one", "OK", call, harness.HourlyAllowed,
		"AUTH ann two", "OK", call, harness.HourlyDenied, "RESET", "RESET", call, harness.HourlyDenied)

	for db := range 300 {
		w.Expect(fmt.Sprint("SELECT ", 2+db), "OK", call, harness.HourlyAllowed)
	}
	w.Expect("SELECT 1", "OK", call, harness.HourlyDenied)
}

func TestRecoverySignsClientsInAgain(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "ann", "on", ">pw", "~*", "+@all")
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	handshake := func() *harness.Wire {
		w := harness.Dial(t, p.Address)
		w.Expect("HELLO 3 AUTH ann pw SETNAME app", "[server ...]", "SELECT 5", "OK")
		return w
	}
	before, forgotten := handshake(), harness.Dial(t, p.Address)
	forgotten.Expect("ACL SETUSER bob on >pw ~* +@all", "OK", "AUTH bob pw", "OK") // a restart loses this user
	harness.StopRedis(t, server, p)
	during, astray, inMulti := handshake(), harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	astray.Expect("SELECT 99", "OK")
	inMulti.Expect("MULTI", "OK", harness.HourlyCall("k"), "-ERR cellproxy: Redis is unavailable...")
	server.Restart(t)
	harness.AwaitBreaker(t, p, 0)

	for name, w := range map[string]*harness.Wire{"before": before, "during": during} {
		w.Expect(harness.HourlyCall(name), harness.HourlyAllowed, "ACL WHOAMI", "ann", "CLIENT GETNAME", "app")
		w.Send("GET absent")
		if frame, err := w.Frame(); frame != "_\r\n" {
			t.Errorf("%s: got %q, %v, which is not RESP3's null", name, frame, err)
		}
	}
	for w, want := range map[*harness.Wire]string{forgotten: "-WRONGPASS ...", astray: "-ERR ...out of range"} {
		if w.Expect(harness.HourlyCall("k"), want); !w.Closed() {
			t.Errorf("a client stays connected after %s", want)
		}
	}
	inMulti.Expect("SET half 1", "-LOADING ...", "EXEC", "-EXECABORT ...", "EXISTS half k", "0")
	harness.Dial(t, server.Addr).Expect("SELECT 5", "OK", "EXISTS before during", "2")
}

func TestClientsWhoseStateIsLostAreClosed(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	lost := map[string]*harness.Wire{}
	for _, command := range []string{"MULTI", "WATCH k", "SUBSCRIBE news", "CLIENT TRACKING ON"} {
		lost[command] = harness.Dial(t, p.Address)
		lost[command].Expect(command, "...")
	}
	lost["BLPOP"] = harness.Dial(t, p.Address)
	lost["BLPOP"].Send("BLPOP list 0", harness.HourlyCall("k"))
	finished, caching := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	finished.Expect("MULTI", "OK", "EXEC", "[]", "SUBSCRIBE news", "...", "UNSUBSCRIBE", "...")
	caching.Expect("HELLO 3", "...", "CLIENT TRACKING ON", "OK")
	harness.Eventually(t, "BLPOP blocks", func() bool { return strings.Contains(finished.Do("INFO", "clients"), "blocked_clients:1") })
	server.Kill(t)
	for command, w := range lost {
		if !w.Closed() {
			t.Errorf("a client stays connected after losing its %s", command)
		}
	}
	finished.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	if got := caching.Reply(); got != "[invalidate nil]" {
		t.Errorf("a client with a cache got %s, and was not told to drop it", got)
	}
}
