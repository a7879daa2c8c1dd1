package relay

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestConnectionStates(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t, "--hz", "100")
	// Each leaves the connection w in a state that a lane can serve again.
	tests := map[string]func(t *testing.T, w, other *harness.Wire){
		"bad arguments fail their own slot of EXEC": func(_ *testing.T, w, other *harness.Wire) {
			w.Expect("MULTI", "OK", "CL.THROTTLE k 4", "QUEUED", "CL.THROTTLE k 4 1 3600", "QUEUED", "INCR n", "QUEUED")
			other.Expect("EXISTS k", "0")
			w.Expect("EXEC", "["+harness.CellError+"Usage: ... [0 5 4 -1 3600] 1]")
		},
		"a discarded or spoiled transaction charges nothing": func(_ *testing.T, w, _ *harness.Wire) {
			w.Expect("MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED", "DISCARD", "OK")
			w.Expect("MULTI", "OK", "NOSUCH", "-ERR ...", "CL.THROTTLE k 4 1 3600", "QUEUED", "EXEC", "-EXECABORT ...", "EXISTS k", "0")
		},
		"WATCH sees a charge, and not a peek": func(_ *testing.T, w, other *harness.Wire) {
			for _, tt := range [][2]string{{"0", "[PONG]"}, {"1", "nil"}} {
				w.Expect("WATCH k", "OK")
				other.Expect("CL.THROTTLE k 4 1 3600 "+tt[0], "[0 5 ...]")
				w.Expect("MULTI", "OK", "PING", "QUEUED", "EXEC", tt[1])
			}
		},
		"SELECT in a transaction acts at EXEC": func(_ *testing.T, w, other *harness.Wire) {
			w.Expect("MULTI", "OK", "SELECT 1", "QUEUED", "EXEC", "[OK]", "MULTI", "OK", "SELECT 2", "QUEUED", "DISCARD", "OK", "SELECT 99", "-ERR ...")
			w.Expect("CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
			other.Expect("EXISTS k", "0", "SELECT 1", "OK", "EXISTS k", "1")
		},
		"a RESP2 subscriber is refused, and hears messages": func(_ *testing.T, w, other *harness.Wire) {
			w.Send("SUBSCRIBE a b")
			w.Hears("[subscribe a 1]", "[subscribe b 2]")
			other.Expect("PUBLISH a hello", "1")
			w.Send("CL.THROTTLE k 4 1 3600", "PING", "UNSUBSCRIBE", "EXISTS k")
			w.Hears("[message a hello]", "-ERR Can't execute 'cl.throttle'...", "[pong ]", "[unsubscribe ... 1]", "[unsubscribe ... 0]", "0")
		},
		"a RESP3 subscriber is served between messages": func(_ *testing.T, w, other *harness.Wire) {
			w.Expect("HELLO 3", "...", "PSUBSCRIBE c*", "[psubscribe c* 1]")
			other.Expect("PUBLISH c1 hello", "1")
			w.Send("CL.THROTTLE k 4 1 3600", "PUNSUBSCRIBE")
			w.Hears("[pmessage c* c1 hello]", "[0 5 4 -1 3600]", "[punsubscribe c* 0]")
		},
		"a charge invalidates a cached key": func(_ *testing.T, w, other *harness.Wire) {
			w.Expect("HELLO 3", "...", "CLIENT TRACKING on", "OK", "GET k", "nil")
			other.Expect("CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
			w.Hears("[invalidate [k]]")
		},
		"a throttle waits behind a blocking command": func(t *testing.T, w, other *harness.Wire) {
			w.Send("BLPOP queue 0", "CL.THROTTLE k 4 1 3600")
			harness.AwaitBlocked(t, other, "1")
			other.Expect("EXISTS k", "0", "RPUSH queue a", "1")
			w.Hears("[queue a]", "[0 5 4 -1 3600]")
		},
		"a client that leaves while blocked takes no element": func(t *testing.T, _, other *harness.Wire) {
			for _, behind := range []string{"PING", "CL.THROTTLE k 4 1 3600", "QUIT"} {
				leaver := harness.Dial(t, p.Address)
				leaver.Send("BLPOP queue 0", behind)
				harness.AwaitBlocked(t, other, "1")
				_ = leaver.Close()
				harness.AwaitBlocked(t, other, "0")
			}
			other.Expect("RPUSH queue a", "1", "LLEN queue", "1", "EXISTS k", "0")
		},
		"QUIT waits for a blocking command, and drops what follows": func(t *testing.T, _, other *harness.Wire) {
			leaver := harness.Dial(t, p.Address)
			leaver.Expect("BLPOP queue 0.05", "nil", "QUIT", "OK")
			late := harness.Dial(t, p.Address)
			late.Send("CL.THROTTLE k 4 1 3600", "QUIT", "CL.THROTTLE dropped 4 1 3600", "SET dropped 1")
			if late.Hears("[0 5 4 -1 3600]", "OK"); !leaver.Closed() || !late.Closed() {
				t.Error("a connection is still open")
			}
			other.Expect("EXISTS dropped", "0")
		},
		"a monitor sees a lane's writes": func(_ *testing.T, w, other *harness.Wire) {
			w.Expect("CL.THROTTLE first 4 1 3600", "[0 ...]")
			other.Expect("MONITOR", "OK")
			w.Expect("CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
			for !harness.Matches(other.Reply(), `... [0 lua] "PSETEX" "k" ...`) { //nolint:revive // reading is the work
			}
			other.Send("MONITOR", "ECHO mine", "QUIT")
			for other.Reply() != "mine" { //nolint:revive // the same
			}
		},
		"muted throttles are charged": func(_ *testing.T, w, _ *harness.Wire) {
			w.Send("CLIENT REPLY OFF", "CL.THROTTLE k 4 1 3600", "CL.THROTTLE k", "CLIENT REPLY ON", "CLIENT REPLY SKIP", "CL.THROTTLE k 4 1 3600")
			w.Hears("OK")
			w.WriteRaw([]byte("CLIENT REPLY SKIP\r\n\r\ncl.throttle \"\\x6b\" 4 '1' 3600\n"))
			w.Hears("[0 5 2 -1 ...]")
		},
		"a half-closed client gets its replies": func(t *testing.T, _, _ *harness.Wire) {
			half := harness.Dial(t, p.Address)
			half.Send("CL.THROTTLE k 4 1 3600", "DEBUG SLEEP 0.02", "CL.THROTTLE k 4 1 3600", "ECHO last")
			_ = half.Conn.(*net.TCPConn).CloseWrite()
			if half.Hears("[0 5 4 -1 3600]", "OK", "[0 5 3 -1 ...]", "last"); !half.Closed() {
				t.Error("the connection is still open")
			}
		},
		"a replica's stream passes": func(t *testing.T, w, replica *harness.Wire) {
			replica.Expect("PSYNC ? -1", "FULLRESYNC ...")
			_ = replica.Close()
			harness.Eventually(t, "the replica has left", func() bool { return strings.Contains(w.Do("INFO", "replication"), "connected_slaves:0") })
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			harness.Dial(t, server.Addr).Expect("FLUSHALL", "OK")
			w := harness.Dial(t, p.Address)
			test(t, w, harness.Dial(t, p.Address))
			harness.TakesALane(t, p, w)
		})
	}
}

func TestResetDropsEveryState(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t, "--requirepass", "secret")
	w := harness.Dial(t, p.Address)
	w.Expect("AUTH secret", "OK", "SELECT 1", "OK", "MULTI", "OK", "CL.THROTTLE k 4 1 3600", "QUEUED")
	if !server.AtLeast(6, 2) {
		w.Expect("RESET", "-ERR unknown command...", "CL.THROTTLE k 4 1 3600", "QUEUED", "EXEC", "-EXECABORT ...")
		return
	}
	w.Expect("RESET", "RESET")
	w.Expect("CL.THROTTLE k 4 1 3600", "-NOAUTH ...", "AUTH secret", "OK")
	harness.TakesALane(t, p, w)
	w.Expect("EXISTS lane k", "1", "CONFIG SET requirepass other", "OK", "ACL SETUSER default nopass", "OK", "SUBSCRIBE a", "[subscribe a 1]", "RESET", "RESET")
	harness.TakesALane(t, p, w)
}

func TestTheIdleTimeoutClosesOnlyIdleClients(t *testing.T) {
	t.Parallel()
	_, p := harness.StartPair(t, "--timeout", "2")
	busy := harness.Dial(t, p.Address)
	id := busy.Do("CLIENT", "ID")
	idle, closed := harness.Dial(t, p.Address), make(chan bool, 1)
	idle.Expect("PING", "PONG")
	go func() { closed <- idle.Closed() }()
	for pace := time.Tick(50 * time.Millisecond); len(closed) == 0; <-pace {
		busy.Expect("CL.THROTTLE k 4 1 3600 0", "[0 5 5 -1 0]")
	}
	if !<-closed {
		t.Error("the idle client was never closed")
	}
	busy.Expect("CLIENT ID", id)
}

func TestAReplicaRefusesBeforeItReadsTheArguments(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(testredis.Start(t).Addr)
	replica := testredis.Start(t, "--replicaof", "127.0.0.1", port)
	w := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: replica.Addr}).Address)
	for _, command := range []string{"CL.THROTTLE k 4 x 3600", "CL.THROTTLE k 4 1 3600"} {
		harness.Eventually(t, command+" gets READONLY", func() bool { return harness.Matches(w.Do(strings.Fields(command)...), "-READONLY ...") })
	}
}
