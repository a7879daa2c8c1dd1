package harness

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// MemoryCapMiB counts what the process reserves, touched or not. Past it, the process dies.
const MemoryCapMiB = 512

// StartCapped starts a proxy under a cap on memory, and checks at the end that
// it still serves. Every read and write has the cap on time, Patience.
func StartCapped(t *testing.T, args ...string) *Process {
	t.Helper()
	cmd := Command(t, append(args, "--timeout", "1m", "--metrics", "127.0.0.1:0")...)
	cmd = exec.Command("sh", append([]string{"-c", fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, MemoryCapMiB<<10)}, cmd.Args...)...)
	cmd.Env = append(cmd.Environ(), "GOMAXPROCS=2") // threads' stacks count too
	p := StartProcess(t, cmd)
	bystander := Dial(t, p.Address)
	bystander.Expect("PING", "PONG")
	t.Cleanup(func() { bystander.Expect(HourlyCall("bystander")+" 0", "[0 1 ...]") })
	return p
}

func CappedOnBothStores(t *testing.T, test func(t *testing.T, p *Process), args ...string) {
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, StartCapped(t, append([]string{"--upstream", testredis.Start(t).Addr}, args...)...))
	})
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, StartCapped(t, args...))
	})
}

// heavyLoad bounds a transfer of hundreds of megabytes.
const heavyLoad = 4 * Patience

// RequireUnder64MB checks the most memory that the process has had, or, where
// the system keeps no such record, what it has now.
func RequireUnder64MB(t *testing.T, p *Process) {
	t.Helper()
	pid := strconv.Itoa(p.Process.Pid)
	report, err := os.ReadFile("/proc/" + pid + "/status")
	if err != nil {
		report, err = exec.Command("ps", "-o", "rss=", "-p", pid).Output()
	}
	found := regexp.MustCompile(`(?:VmHWM:|^)\s*(\d+)`).FindSubmatch(report)
	if found == nil {
		t.Fatalf("no size in %q: %v", report, err)
	}
	kilobytes, _ := strconv.Atoi(string(found[1]))
	if t.Logf("the proxy took %d MB", kilobytes>>10); kilobytes > 64<<10 {
		t.Fail()
	}
}

// RequireRepeated reads text, count times over, straight from the socket.
func RequireRepeated(t *testing.T, w *Wire, text string, count int) {
	t.Helper()
	_ = w.SetReadDeadline(time.Now().Add(heavyLoad))
	want := bytes.Repeat([]byte(text), min(count, 1+1<<20/len(text)))
	got := make([]byte, len(want))
	for left := count * len(text); left > 0; left -= len(want) {
		want = want[:min(left, len(want))]
		if n, err := io.ReadFull(w.Conn, got[:len(want)]); !bytes.Equal(got[:n], want) {
			t.Fatalf("with %d bytes to come: got %.100q and %v, want %.100q", left, got[:n], err, want)
		}
	}
}
