package security

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// startWithFewFiles has room for 4 lanes and 60 clients. Its outage policy
// would show in a call that should be denied.
func startWithFewFiles(t *testing.T) *harness.Process {
	cmd := harness.Command(t, "--upstream", testredis.Start(t).Addr, "--timeout", "1m", "--on-outage", "allow", "--metrics", "127.0.0.1:0")
	return harness.StartProcess(t, exec.Command("sh", append([]string{"-c", `ulimit -n 256 && exec "$0" "$@"`}, cmd.Args...)...))
}

func TestLanesAndClientsFitTheLimitOnOpenFiles(t *testing.T) {
	t.Parallel()
	p := startWithFewFiles(t)
	for i := range 60 {
		w := harness.Dial(t, p.Address)
		w.Expect(fmt.Sprint("SELECT ", i%16), "OK")
		w.Expect(harness.HourlyCall(fmt.Sprint(i)), harness.HourlyAllowed, "DBSIZE", fmt.Sprint(i/16+1))
	}
	awaitSeries(t, p, "lanes 4\n")
	var flood []*harness.Wire
	for range 300 {
		flood = append(flood, harness.Dial(t, p.Address))
	}
	for _, w := range flood {
		if got := w.Reply(); !harness.Matches(got, "-ERR max number of clients reached: ...open files...") {
			t.Fatalf("a client past the cap got %s", got)
		}
	}
	if strings.Contains(p.Logs.String(), "cannot accept") {
		t.Error("the refused clients used up the files")
	}
}

func TestRunningOutOfFilesIsNoOutage(t *testing.T) {
	t.Parallel()
	p := startWithFewFiles(t)
	w := harness.Dial(t, p.Address)
	w.Expect("PING", "PONG")
	addr := harness.MetricsAddr(t, p)
	for range 256 {
		harness.Dial(t, addr)
	}
	harness.Eventually(t, "the files run out", func() bool {
		harness.Dial(t, p.Address)
		return strings.Contains(p.Logs.String(), "cannot accept")
	})
	w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	w.Expect(harness.HourlyCall("k"), "[1 1 ...]")
	if strings.Contains(p.Logs.String(), "Redis is unavailable") {
		t.Error("the breaker opened")
	}
}
