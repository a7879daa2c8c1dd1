package operations

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// startPatient starts a proxy that no timeout of its own will end or hurry.
func startPatient(t *testing.T, upstream string) *harness.Process {
	t.Helper()
	return harness.StartProcess(t, harness.Command(t, "--upstream", upstream, "--timeout", "1h", "--shutdown-timeout", "1h"))
}

// impatience is longer than a proxy that gave up on a silent Redis would wait.
const impatience = 1500 * time.Millisecond

func TestShutdownLosesNoPoppedElement(t *testing.T) {
	t.Parallel()
	const jobs = 20
	server := testredis.Start(t)
	p, admin := startPatient(t, server.Addr), harness.Dial(t, server.Addr)
	workers := make([]*harness.Wire, jobs)
	for i := range workers {
		workers[i] = harness.Dial(t, p.Address)
		workers[i].Send("BLPOP q 0")
	}
	harness.AwaitBlocked(t, admin, strconv.Itoa(jobs))

	// Redis wakes to find both the jobs and whatever the proxy does at shutdown.
	server.Freeze(t)
	admin.Send("RPUSH q" + strings.Repeat(" job", jobs))
	harness.BeginShutdown(t, p)
	time.Sleep(300 * time.Millisecond)
	server.Thaw(t)
	admin.Hears(strconv.Itoa(jobs))

	delivered := 0
	for _, w := range workers {
		if frame, _ := w.Frame(); strings.Contains(frame, "job") {
			delivered++
		}
		_ = w.Close()
	}
	harness.RequireCleanExit(t, p)
	if queued := admin.Do("LLEN", "q"); queued != strconv.Itoa(jobs-delivered) {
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
			admin, alone, pipelined := harness.Dial(t, server.Addr), harness.Dial(t, p.Address), harness.Dial(t, p.Address)
			admin.Expect("AUTH secret", "OK")
			alone.Expect("AUTH "+tt.clientUser, "OK")
			pipelined.Expect("AUTH "+tt.clientUser, "OK")
			alone.Send("BLPOP q 0")
			pipelined.Send("BLPOP q 0", "INCR n", harness.HourlyCall("k"))
			harness.AwaitBlocked(t, admin, "2")

			harness.BeginShutdown(t, p)
			if !alone.Closed() {
				t.Error("a client with nothing else due was not simply closed")
			}
			if pipelined.Hears("-UNBLOCKED ...", "1", harness.HourlyAllowed); !pipelined.Closed() {
				t.Error("a client stays connected after its last reply")
			}
			harness.RequireCleanExit(t, p)
			admin.Expect("RPUSH q job", "1", "LLEN q", "1")
		})
	}
}

func TestShutdownWaitsForACommandThatItMayNotUnblock(t *testing.T) {
	t.Parallel()
	block := func(t *testing.T, grace string) (p *harness.Process, worker, admin *harness.Wire) {
		server := testredis.Start(t)
		admin = harness.Dial(t, server.Addr)
		admin.Expect("ACL SETUSER default -client", "OK")
		p = harness.StartProcess(t, harness.Command(t, "--upstream", server.Addr, "--timeout", "1h", "--shutdown-timeout", grace))
		worker = harness.Dial(t, p.Address)
		worker.Send("BLPOP q 0")
		harness.AwaitBlocked(t, admin, "1")
		harness.BeginShutdown(t, p)
		return p, worker, admin
	}
	t.Run("until it is served", func(t *testing.T) {
		p, worker, admin := block(t, "1h")
		time.Sleep(impatience)
		admin.Expect("RPUSH q job", "1")
		worker.Hears("[q job]")
		harness.RequireCleanExit(t, p)
	})
	t.Run("no longer than --shutdown-timeout", func(t *testing.T) {
		p, worker, admin := block(t, "100ms")
		if harness.RequireCleanExit(t, p); !worker.Closed() {
			t.Error("the client got a reply")
		}
		harness.AwaitBlocked(t, admin, "0")
	})
}

func TestShutdownFinishesALargeReply(t *testing.T) {
	t.Parallel()
	const size = 32 << 20
	server := testredis.Start(t)
	harness.Dial(t, server.Addr).Expect(fmt.Sprintf("SETRANGE large %d x", size-1), strconv.Itoa(size),
		"EVAL return(redis.call('RPUSH',KEYS[1],redis.call('GET',KEYS[2]))) 2 q large", "1")
	p := startPatient(t, server.Addr)
	readers := map[string]*harness.Wire{}
	for request, header := range map[string]string{"GET large": "", "BLPOP q 0": "*2\r\n$1\r\nq\r\n"} {
		readers[request] = harness.Dial(t, p.Address)
		readers[request].Send(request)
		harness.RequireRepeated(t, readers[request], fmt.Sprintf("%s$%d\r\n", header, size), 1)
	}

	harness.BeginShutdown(t, p)
	time.Sleep(impatience)
	for request, w := range readers {
		_ = w.SetReadDeadline(time.Now().Add(harness.Patience))
		if n, err := io.Copy(io.Discard, w.Conn); n != size+2 || err != nil {
			t.Errorf("%s got %d of %d bytes, and %v", request, n, size+2, err)
		}
	}
	harness.RequireCleanExit(t, p)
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
	harness.Dial(t, server.Addr).Expect("ACL SETUSER default "+rights, "OK")
	link, requests := harness.StartRecorder(t, server.Addr)
	p, admin := startPatient(t, link.Addr()), harness.Dial(t, server.Addr)
	writer, worker := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
	writer.Expect("PING", "PONG")
	worker.Expect("PING", "PONG")
	pause := fmt.Sprint("CLIENT PAUSE ", (impatience + time.Second).Milliseconds())
	if server.AtLeast(6, 2) {
		pause += " WRITE"
	}
	admin.Expect(pause, "OK")
	writer.Send("SET paused:1 1")
	// Redis counts a paused client as blocked. CLIENT UNBLOCK would have it answer
	// this SET with an error, and then run it all the same.
	worker.Send("SET paused:2 1", "BLPOP q 0")
	harness.Eventually(t, "the writes are sent", func() bool { return strings.Count(requests.String(), "paused:") == 2 })

	harness.BeginShutdown(t, p)
	for _, w := range []*harness.Wire{writer, worker} {
		if w.Hears("OK"); !w.Closed() {
			t.Error("a client was not closed after the reply to its write")
		}
	}
	harness.RequireCleanExit(t, p)
	admin.Expect("EXISTS paused:1 paused:2", "2")
}

func TestShutdownFinishesAHalfReceivedRequest(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]func(t *testing.T) []string{
		"redis":    func(t *testing.T) []string { return []string{"--upstream", testredis.Start(t).Addr} },
		"embedded": func(*testing.T) []string { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			p := harness.StartProcess(t, harness.Command(t, append(args(t), "--timeout", "1h", "--shutdown-timeout", "1h")...))
			w, idle := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
			idle.Expect("PING", "PONG")
			// The reply to PING shows that the proxy has read what came with it.
			request := harness.Pipeline("PING", harness.HourlyCall("k"))
			split := len(request) - 10
			w.WriteRaw(request[:split])
			w.Hears("PONG")

			if harness.BeginShutdown(t, p); !idle.Closed() {
				t.Error("an idle client stays connected")
			}
			w.WriteRaw(request[split:])
			w.Hears(harness.HourlyAllowed)
			harness.RequireCleanExit(t, p)
		})
	}
}
