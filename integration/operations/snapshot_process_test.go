package operations

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

const snapshotTokens = 1_000_000_000

// A spender takes tokens from a key of its own, and counts what it has sent and what was answered.
type spender struct {
	key            string
	sent, answered atomic.Int64
}

func (s *spender) call(verb string) string {
	return fmt.Sprint(verb, " ", s.key, " ", snapshotTokens, " 864000")
}

// spend runs until the proxy has gone.
func (s *spender) spend(addr string) {
	w, err := harness.TryDial(addr)
	if err != nil {
		return
	}
	defer w.Close()
	for err == nil {
		var replies []string
		s.sent.Add(2)
		replies, err = w.Try(s.call("RL.REDUCE"), s.call("RL.REDUCE"))
		s.answered.Add(int64(len(replies)))
	}
}

// recount returns the tokens that a proxy knows to be spent, and goes on from there.
func (s *spender) recount(w *harness.Wire) int64 {
	left, err := strconv.ParseInt(w.Do(strings.Fields(s.call("RL.GET"))...), 10, 64)
	if err != nil {
		w.T.Fatal(err)
	}
	s.sent.Store(snapshotTokens - left)
	s.answered.Store(snapshotTokens - left)
	return snapshotTokens - left
}

func startSaving(t *testing.T, path, interval string) *harness.Process {
	return harness.StartProcess(t, harness.Command(t, "--snapshot", path, "--snapshot-interval", interval, "--metrics", "127.0.0.1:0"))
}

func makeKeys(t *testing.T, w *harness.Wire, keys int) {
	calls := make([]string, keys)
	for i := range calls {
		calls[i] = harness.HourlyCall(fmt.Sprint("filler", i))
	}
	if _, err := w.Try(calls...); err != nil {
		t.Fatal(err)
	}
}

func TestAKillAtAnyMomentLeavesASnapshotWithAllButTheLastCalls(t *testing.T) {
	t.Parallel()
	const fillers = 10_000 // so that the proxy is saving most of the time
	path, random := snapshotPath(t), rand.New(rand.NewPCG(1, 2))
	spenders := []*spender{{key: "a"}, {key: "b"}, {key: "c"}}
	p := startSaving(t, path, "1ms")
	makeKeys(t, harness.Dial(t, p.Address), fillers)
	for range 10 {
		var load sync.WaitGroup
		var saved []int64
		for _, s := range spenders {
			before := s.answered.Load()
			load.Go(func() { s.spend(p.Address) })
			harness.Eventually(t, "calls are answered", func() bool { return s.answered.Load() > before })
			saved = append(saved, s.answered.Load())
		}
		awaitSave(t, func() string { return harness.ScrapeProcess(t, p) })
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		harness.SignalProcess(t, p, syscall.SIGKILL)
		harness.ExitStatus(t, p.Cmd)
		load.Wait()

		p = startSaving(t, path, "1ms")
		w := harness.Dial(t, p.Address)
		w.Expect("DBSIZE", strconv.Itoa(fillers+len(spenders)))
		for i, s := range spenders {
			sent := s.sent.Load()
			if spent := s.recount(w); spent < saved[i] || spent > sent {
				t.Fatalf("%d tokens are spent, but %d were before the last save, and %d were asked for", spent, saved[i], sent)
			}
		}
	}
}

func TestEveryAnsweredCallIsInTheSnapshotAfterSIGTERM(t *testing.T) {
	t.Parallel()
	path := snapshotPath(t)
	p := startSaving(t, path, "1H")
	var load sync.WaitGroup
	spenders := []*spender{{key: "a"}, {key: "b"}, {key: "c"}}
	for _, s := range spenders {
		load.Go(func() { s.spend(p.Address) })
		harness.Eventually(t, "calls are answered", func() bool { return s.answered.Load() > 100 })
	}
	harness.SignalProcess(t, p, syscall.SIGTERM)
	if status := harness.ExitStatus(t, p.Cmd); status != 0 {
		t.Fatalf("the exit status is %d", status)
	}
	load.Wait()
	w := harness.Dial(t, startSaving(t, path, "1h").Address)
	for _, s := range spenders {
		answered, sent := s.answered.Load(), s.sent.Load()
		if spent := s.recount(w); spent < answered || spent > sent {
			t.Errorf("%d calls of %d were answered, and the snapshot has %d", answered, sent, spent)
		}
	}
}

func TestAFullDiskKeepsTheOldSnapshotAndTheService(t *testing.T) {
	t.Parallel()
	path := snapshotPath(t)
	// The system refuses to write a file past 4 blocks, of 512 or 1,024 bytes.
	cmd := harness.Command(t, "--snapshot", path, "--snapshot-interval", "10ms", "--metrics", "127.0.0.1:0")
	p := harness.StartProcess(t, exec.Command("sh", append([]string{"-c", `ulimit -f 4 && exec "$0" "$@"`}, cmd.Args...)...))
	scrape := func() string { return harness.ScrapeProcess(t, p) }
	w := harness.Dial(t, p.Address)
	fillDisk := func() {
		failures := func() float64 { return harness.SumSeries(scrape(), snapshotSaves, `result="error"`) }
		before := failures()
		w.Expect(harness.HourlyCall(strings.Repeat("k", 5000)), harness.HourlyAllowed)
		harness.Eventually(t, "saves fail", func() bool { return failures() >= before+2 })
	}
	w.Expect(harness.HourlyCall("old"), harness.HourlyAllowed)
	awaitSave(t, scrape)
	fillDisk()
	old := readSnapshot(t, path)
	w.Expect(harness.HourlyCall("new"), harness.HourlyAllowed, harness.HourlyCall("old"), "[1 ...]")
	harness.Eventually(t, "the cause is logged", func() bool {
		return harness.Matches(p.Logs.String(), "...ERROR...cannot save the snapshot...file too large...")
	})
	if harness.SumSeries(scrape(), "cellproxy_snapshot_stale") != 1 {
		t.Error("the snapshot is not called stale")
	}
	if !bytes.Equal(readSnapshot(t, path), old) {
		t.Error("the old file was changed")
	}

	w.Expect("DEL "+strings.Repeat("k", 5000), "1")
	awaitSave(t, scrape)
	if harness.SumSeries(scrape(), "cellproxy_snapshot_stale") != 0 || harness.SumSeries(scrape(), "cellproxy_snapshot_timestamp_seconds") < 1e9 {
		t.Error("the metrics do not show that saves work again")
	}

	fillDisk()
	old = readSnapshot(t, path)
	harness.SignalProcess(t, p, syscall.SIGTERM)
	if status := harness.ExitStatus(t, p.Cmd); status != 1 || !strings.Contains(p.Logs.String(), "cellproxy: cannot save the snapshot at shutdown") {
		t.Errorf("the exit status after a failed last save is %d", status)
	}
	if _, err := os.Stat(path + ".tmp"); err == nil || !bytes.Equal(readSnapshot(t, path), old) {
		t.Error("the last save left its temporary file, or changed the old one")
	}
	harness.Dial(t, startSaving(t, path, "1h").Address).Expect("DBSIZE", "2", harness.HourlyCall("new"), "[1 ...]")
}

func TestTwoProcessesCannotShareASnapshot(t *testing.T) {
	t.Parallel()
	path := snapshotPath(t)
	first := startSaving(t, path, "10ms")
	harness.Dial(t, first.Address).Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	awaitSave(t, func() string { return harness.ScrapeProcess(t, first) }) // the lock outlasts the file's being replaced
	if status, out := harness.RunToEnd(t, []string{"CELLPROXY_SNAPSHOT=" + path}); status != 1 || !strings.Contains(out, path+" is in use by another cellproxy") {
		t.Errorf("the second process ended with status %d: %s", status, out)
	}
	harness.SignalProcess(t, first, syscall.SIGKILL)
	harness.ExitStatus(t, first.Cmd)
	harness.Dial(t, startSaving(t, path, "1h").Address).Expect(harness.HourlyCall("k"), "[1 ...]")
}

func TestMistakesWithASnapshotStopStartUp(t *testing.T) {
	t.Parallel()
	path, cut := snapshotPath(t), harness.FileHolding(t, "cut", "*2\r\n$4\r\nECHO\r\n$20\r\ncellproxy snap")
	for want, args := range map[string][]string{
		"...remove --snapshot or --upstream\n":            {"--snapshot", path, "--upstream", "unix://" + path + ".sock"},
		"...no snapshot: name a file with --snapshot\n":   {"--snapshot-interval", "1m"},
		"--snapshot-interval must be above 0...":          {"--snapshot", path, "--snapshot-interval", "0"},
		"...needs the folder...does not exist...":         {"--snapshot", filepath.Join(path, "missing")},
		"the snapshot " + cut + " ...cut short...move it": {"--snapshot", cut},
	} {
		if status, out := harness.RunToEnd(t, nil, args...); status != 1 || !harness.Matches(out, "cellproxy: "+want+"...") {
			t.Errorf("%v: status %d\n got %s\nwant %s", args, status, out, want)
		}
	}
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("they left %v", left)
	}
}
