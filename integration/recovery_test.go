package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const unvouchedReply = "-LOADING cellproxy: Redis is unavailable, and these credentials ..."

func TestAnOutageLetsInOnlyCredentialsThatRedisAccepted(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	w := dial(t, p.addr)
	w.expect("AUTH secret", "OK", "ACL SETUSER ann on >old >new >unused ~* +@all", "OK", "AUTH ann old", "OK", "HELLO 2 AUTH ann new", "[server ...]",
		"ACL SETUSER ann <old", "OK", "AUTH ann old", "-WRONGPASS ...")
	stranger := dial(t, p.addr)
	stranger.expect("PING", "-NOAUTH ...")
	stopRedis(t, server, p)

	stranger.expect(hourlyCall("k"), unavailableReply)
	for _, tt := range []struct{ signIn, reply, call string }{
		{"AUTH secret", "OK", hourlyAllowed},
		{"AUTH default secret", "OK", hourlyAllowed},
		{"HELLO 3 AUTH ann new", "[server ...]", hourlyAllowed},
		{"PING", "-NOAUTH ...", unavailableReply},
		{"INFO", "-NOAUTH ...", unavailableReply},
		{"HELLO 3", "-NOAUTH ...", unavailableReply},
		{"AUTH wrong", unvouchedReply, unavailableReply},
		{"AUTH ann old", unvouchedReply, unavailableReply},
		{"AUTH ann unused", unvouchedReply, unavailableReply},
		{"AUTH an nnew", unvouchedReply, unavailableReply},
		{"HELLO 3 AUTH ann secret", unvouchedReply, unavailableReply},
	} {
		dial(t, p.addr).expect(tt.signIn, tt.reply, hourlyCall("k"), tt.call)
	}
	w.expect(hourlyCall("k"), hourlyAllowed, "RESET", "RESET", hourlyCall("k"), unavailableReply)
}

func TestBeforeRedisHasAcceptedAnyone(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret")
	server.Kill(t)
	open := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	locked := startProxy(t, proxy.Config{Upstream: "redis://:secret@" + server.Addr, OnOutage: "allow"})
	early := dial(t, open.addr)
	early.expect(hourlyCall("k"), hourlyAllowed, "INFO", "# Server...redis_version:...", "AUTH secret", unvouchedReply)
	dial(t, locked.addr).expect(hourlyCall("k"), unavailableReply, "AUTH secret", unvouchedReply)

	server.Restart(t)
	awaitBreaker(t, open, 0)
	if early.expect(hourlyCall("k"), "-NOAUTH ..."); !early.closed() {
		t.Error("a client that Redis refuses stays connected")
	}
	stopRedis(t, server, open)
	dial(t, open.addr).expect(hourlyCall("k"), unavailableReply)
}

func TestARenamedPingProvesNoRights(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "secret", "--rename-command", "PING", "")
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	dial(t, p.addr).expect(hourlyCall("k"), "-NOAUTH ...", "AUTH secret", "OK", hourlyCall("k"), hourlyAllowed)
	stopRedis(t, server, p)
	dial(t, p.addr).expect(hourlyCall("k"), unavailableReply, "AUTH secret", "OK", hourlyCall("k"), hourlyAllowed)
}

func TestLocalStateIsSeparateForEachUserAndDatabase(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	w := dial(t, p.addr)
	w.expect("ACL SETUSER ann on >one >two ~* +@all", "OK", "AUTH ann one", "OK", "AUTH ann two", "OK")
	stopRedis(t, server, p)
	call := hourlyCall("k")
	dial(t, p.addr).expect(call, hourlyAllowed, "SELECT 1", "OK", call, hourlyAllowed, "AUTH ann one", "OK", call, hourlyAllowed,
		"AUTH ann two", "OK", call, hourlyDenied, "RESET", "RESET", call, hourlyDenied)

	for db := range 300 {
		w.expect(fmt.Sprint("SELECT ", 2+db), "OK", call, hourlyAllowed)
	}
	w.expect("SELECT 1", "OK", call, hourlyDenied)
}

func TestRecoverySignsClientsInAgain(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--user", "ann", "on", ">pw", "~*", "+@all")
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "local"})
	handshake := func() *wire {
		w := dial(t, p.addr)
		w.expect("HELLO 3 AUTH ann pw SETNAME app", "[server ...]", "SELECT 5", "OK")
		return w
	}
	before, forgotten := handshake(), dial(t, p.addr)
	forgotten.expect("ACL SETUSER bob on >pw ~* +@all", "OK", "AUTH bob pw", "OK") // a restart loses this user
	stopRedis(t, server, p)
	during, astray, inMulti := handshake(), dial(t, p.addr), dial(t, p.addr)
	astray.expect("SELECT 99", "OK")
	inMulti.expect("MULTI", "OK", hourlyCall("k"), "-ERR cellproxy: Redis is unavailable...")
	server.Restart(t)
	awaitBreaker(t, p, 0)

	for name, w := range map[string]*wire{"before": before, "during": during} {
		w.expect(hourlyCall(name), hourlyAllowed, "ACL WHOAMI", "ann", "CLIENT GETNAME", "app")
		w.send("GET absent")
		if frame, err := w.frame(); frame != "_\r\n" {
			t.Errorf("%s: got %q, %v, which is not RESP3's null", name, frame, err)
		}
	}
	for w, want := range map[*wire]string{forgotten: "-WRONGPASS ...", astray: "-ERR ...out of range"} {
		if w.expect(hourlyCall("k"), want); !w.closed() {
			t.Errorf("a client stays connected after %s", want)
		}
	}
	inMulti.expect("SET half 1", "-LOADING ...", "EXEC", "-EXECABORT ...", "EXISTS half k", "0")
	dial(t, server.Addr).expect("SELECT 5", "OK", "EXISTS before during", "2")
}

func TestClientsWhoseStateIsLostAreClosed(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	lost := map[string]*wire{}
	for _, command := range []string{"MULTI", "WATCH k", "SUBSCRIBE news", "CLIENT TRACKING ON"} {
		lost[command] = dial(t, p.addr)
		lost[command].expect(command, "...")
	}
	lost["BLPOP"] = dial(t, p.addr)
	lost["BLPOP"].send("BLPOP list 0", hourlyCall("k"))
	finished, caching := dial(t, p.addr), dial(t, p.addr)
	finished.expect("MULTI", "OK", "EXEC", "[]", "SUBSCRIBE news", "...", "UNSUBSCRIBE", "...")
	caching.expect("HELLO 3", "...", "CLIENT TRACKING ON", "OK")
	eventually(t, "BLPOP blocks", func() bool { return strings.Contains(finished.do("INFO", "clients"), "blocked_clients:1") })
	server.Kill(t)
	for command, w := range lost {
		if !w.closed() {
			t.Errorf("a client stays connected after losing its %s", command)
		}
	}
	finished.expect(hourlyCall("k"), hourlyAllowed)
	if got := caching.read(); got != "[invalidate nil]" {
		t.Errorf("a client with a cache got %s, and was not told to drop it", got)
	}
}
