package integration

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// startPatient starts a proxy that no timeout of its own will end or hurry.
func startPatient(t *testing.T, upstream string) *process {
	t.Helper()
	return startProcess(t, command(t, "--upstream", upstream, "--timeout", "1h", "--shutdown-timeout", "1h"))
}

// beginShutdown returns when the proxy has taken the signal.
func beginShutdown(t *testing.T, p *process) {
	t.Helper()
	signalProcess(t, p, syscall.SIGTERM)
	eventually(t, "the proxy is shutting down", func() bool { return strings.Contains(p.logs.String(), "shutting down") })
}

func requireCleanExit(t *testing.T, p *process) {
	t.Helper()
	if status := exitStatus(t, p.Cmd); status != 0 {
		t.Fatalf("the proxy's exit status is %d", status)
	}
}

// impatience is longer than a proxy that gave up on a silent Redis would wait.
const impatience = 1500 * time.Millisecond

func TestShutdownLosesNoPoppedElement(t *testing.T) {
	t.Parallel()
	const jobs = 20
	server := testredis.Start(t)
	p, admin := startPatient(t, server.Addr), dial(t, server.Addr)
	workers := make([]*wire, jobs)
	for i := range workers {
		workers[i] = dial(t, p.addr)
		workers[i].send("BLPOP q 0")
	}
	awaitBlocked(t, admin, strconv.Itoa(jobs))

	// Redis wakes to find both the jobs and whatever the proxy does at shutdown.
	server.Freeze(t)
	admin.send("RPUSH q" + strings.Repeat(" job", jobs))
	beginShutdown(t, p)
	time.Sleep(300 * time.Millisecond)
	server.Thaw(t)
	admin.hears(strconv.Itoa(jobs))

	delivered := 0
	for _, w := range workers {
		if frame, _ := w.frame(); strings.Contains(frame, "job") {
			delivered++
		}
		_ = w.Close()
	}
	requireCleanExit(t, p)
	if queued := admin.do("LLEN", "q"); queued != strconv.Itoa(jobs-delivered) {
		t.Errorf("of %d jobs, %d were delivered and %s are still queued", jobs, delivered, queued)
	}
}

func TestShutdownEndsBlockedCommands(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ name, upstreamUser, clientUser string }{
		{"as the user in --upstream", "default:secret@", "worker pw"},
		{"as the client's own user", "", "default secret"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			server := testredis.Start(t, "--requirepass", "secret", "--user", "worker", "on", ">pw", "~*", "+@all", "-client")
			p := startPatient(t, "redis://"+tt.upstreamUser+server.Addr)
			admin, alone, pipelined := dial(t, server.Addr), dial(t, p.addr), dial(t, p.addr)
			admin.expect("AUTH secret", "OK")
			alone.expect("AUTH "+tt.clientUser, "OK")
			pipelined.expect("AUTH "+tt.clientUser, "OK")
			alone.send("BLPOP q 0")
			pipelined.send("BLPOP q 0", "INCR n", hourlyCall("k"))
			awaitBlocked(t, admin, "2")

			beginShutdown(t, p)
			if !alone.closed() {
				t.Error("a client with nothing else due was not simply closed")
			}
			if pipelined.hears("-UNBLOCKED ...", "1", hourlyAllowed); !pipelined.closed() {
				t.Error("a client stays connected after its last reply")
			}
			requireCleanExit(t, p)
			admin.expect("RPUSH q job", "1", "LLEN q", "1")
		})
	}
}

func TestShutdownWaitsForACommandThatItMayNotUnblock(t *testing.T) {
	t.Parallel()
	block := func(t *testing.T, grace string) (p *process, worker, admin *wire) {
		server := testredis.Start(t)
		admin = dial(t, server.Addr)
		admin.expect("ACL SETUSER default -client", "OK")
		p = startProcess(t, command(t, "--upstream", server.Addr, "--timeout", "1h", "--shutdown-timeout", grace))
		worker = dial(t, p.addr)
		worker.send("BLPOP q 0")
		awaitBlocked(t, admin, "1")
		beginShutdown(t, p)
		return p, worker, admin
	}
	t.Run("until it is served", func(t *testing.T) {
		p, worker, admin := block(t, "1h")
		time.Sleep(impatience)
		admin.expect("RPUSH q job", "1")
		worker.hears("[q job]")
		requireCleanExit(t, p)
	})
	t.Run("no longer than --shutdown-timeout", func(t *testing.T) {
		p, worker, admin := block(t, "100ms")
		if requireCleanExit(t, p); !worker.closed() {
			t.Error("the client got a reply")
		}
		awaitBlocked(t, admin, "0")
	})
}

func TestShutdownFinishesALargeReply(t *testing.T) {
	t.Parallel()
	const size = 32 << 20
	server := testredis.Start(t)
	dial(t, server.Addr).expect(fmt.Sprintf("SETRANGE large %d x", size-1), strconv.Itoa(size),
		"EVAL return(redis.call('RPUSH',KEYS[1],redis.call('GET',KEYS[2]))) 2 q large", "1")
	p := startPatient(t, server.Addr)
	readers := map[string]*wire{}
	for request, header := range map[string]string{"GET large": "", "BLPOP q 0": "*2\r\n$1\r\nq\r\n"} {
		readers[request] = dial(t, p.addr)
		readers[request].send(request)
		requireRepeated(t, readers[request], fmt.Sprintf("%s$%d\r\n", header, size), 1)
	}

	beginShutdown(t, p)
	time.Sleep(impatience)
	for request, w := range readers {
		_ = w.SetReadDeadline(time.Now().Add(patience))
		if n, err := io.Copy(io.Discard, w.Conn); n != size+2 || err != nil {
			t.Errorf("%s got %d of %d bytes, and %v", request, n, size+2, err)
		}
	}
	requireCleanExit(t, p)
}

func TestShutdownFinishesAPausedWrite(t *testing.T) {
	t.Parallel()
	t.Run("the proxy waits for the pause to end", func(t *testing.T) { testPausedWrite(t, "+@all") })
	// With no right to scripts it cannot see the pause, and learns the worker's ID long after it first needs it.
	t.Run("the proxy cannot see the pause", func(t *testing.T) { testPausedWrite(t, "-@scripting") })
}

func testPausedWrite(t *testing.T, rights string) {
	t.Parallel()
	server := testredis.Start(t)
	dial(t, server.Addr).expect("ACL SETUSER default "+rights, "OK")
	link, requests := startRecorder(t, server.Addr)
	p, admin := startPatient(t, link.Addr()), dial(t, server.Addr)
	writer, worker := dial(t, p.addr), dial(t, p.addr)
	writer.expect("PING", "PONG")
	worker.expect("PING", "PONG")
	pause := fmt.Sprint("CLIENT PAUSE ", (impatience + time.Second).Milliseconds())
	if server.AtLeast(6, 2) {
		pause += " WRITE"
	}
	admin.expect(pause, "OK")
	writer.send("SET paused:1 1")
	// Redis counts a paused client as blocked. CLIENT UNBLOCK would have it answer
	// this SET with an error, and then run it all the same.
	worker.send("SET paused:2 1", "BLPOP q 0")
	eventually(t, "the writes are sent", func() bool { return strings.Count(requests.String(), "paused:") == 2 })

	beginShutdown(t, p)
	for _, w := range []*wire{writer, worker} {
		if w.hears("OK"); !w.closed() {
			t.Error("a client was not closed after the reply to its write")
		}
	}
	requireCleanExit(t, p)
	admin.expect("EXISTS paused:1 paused:2", "2")
}

func TestShutdownFinishesAHalfReceivedRequest(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]func(t *testing.T) []string{
		"redis":    func(t *testing.T) []string { return []string{"--upstream", testredis.Start(t).Addr} },
		"embedded": func(*testing.T) []string { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			p := startProcess(t, command(t, append(args(t), "--timeout", "1h", "--shutdown-timeout", "1h")...))
			w, idle := dial(t, p.addr), dial(t, p.addr)
			idle.expect("PING", "PONG")
			// The reply to PING shows that the proxy has read what came with it.
			request := pipeline("PING", hourlyCall("k"))
			split := len(request) - 10
			w.write(request[:split])
			w.hears("PONG")

			if beginShutdown(t, p); !idle.closed() {
				t.Error("an idle client stays connected")
			}
			w.write(request[split:])
			w.hears(hourlyAllowed)
			requireCleanExit(t, p)
		})
	}
}
