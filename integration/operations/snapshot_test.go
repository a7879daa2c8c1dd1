package operations

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/proxy"
)

const snapshotSaves = "cellproxy_snapshot_saves_total"

func snapshotPath(t *testing.T) string { return filepath.Join(t.TempDir(), "limits.snapshot") }

func readSnapshot(t *testing.T, path string) []byte {
	t.Helper()
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// awaitSave returns when a save that began after now has ended.
func awaitSave(t *testing.T, scrape func() string) {
	t.Helper()
	saves := func() float64 { return harness.SumSeries(scrape(), snapshotSaves, `result="ok"`) }
	before := saves()
	harness.Eventually(t, "the snapshot is saved", func() bool { return saves() >= before+2 })
}

func shutDown(t *testing.T, p *harness.Sidecar) {
	t.Helper()
	if err := p.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// pipeIntoRedis moves a snapshot as docs/reference/embedded.md says.
func pipeIntoRedis(t *testing.T, file []byte, server *testredis.Server) {
	t.Helper()
	host, port, _ := net.SplitHostPort(server.Addr)
	cmd := exec.CommandContext(t.Context(), "redis-cli", "-h", host, "-p", port, "--pipe")
	cmd.Stdin = bytes.NewReader(file)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "errors: 0,") {
		t.Fatalf("redis-cli --pipe: %v\n%s", err, out)
	}
}

// A history makes random calls of every kind, on a clock of its own, so that all stores must answer them alike.
type history struct {
	*rand.Rand
	now int64
}

func (h *history) oneOf(choices ...string) string { return choices[h.IntN(len(choices))] }

func (h *history) calls(n int) (calls []string) {
	for range n {
		h.now += h.Int64N(60_000)
		at, name := h.now-h.Int64N(2)*h.Int64N(600_000), h.oneOf("a", "b", "c", "\x00\xff")
		limit := func(using, count, period, cost string) string {
			return fmt.Sprintf("CL.LIMIT %s:%s:%s %s %s USING %s COST %s %s AT %d",
				using, count, name, count, period, using, cost, h.oneOf("", "", "", "FORCE", "STRICT"), at)
		}
		cost := h.oneOf("0", "1", "1", "1", "2", "7", "-1", "-3")
		calls = append(calls, h.oneOf(
			limit(h.oneOf("gcra", "fixed", "sliding", "counters"), "9", "1d", cost),
			limit(h.oneOf("fixed", "sliding", "counters"), "9007199254740991", "6h", h.oneOf("1", "-1", "9007199254740991")),
			limit("counters", "30", "5h", cost),
			limit("log", h.oneOf("3", "20"), "5h", cost),
			limit("log", "100000", "5h", h.oneOf("1", "-40000", "70000", "99999", "350000")), // its units pass a million
			limit("calendar", "9", "1d ZONE Asia/Tokyo", cost),
			fmt.Sprintf("RL.PSESSIONIZE rl:%s %s 7200000 REFILL 2 TAKE %d AT %d", name, h.oneOf("5", "9", "30"), h.IntN(4), at),
		))
	}
	return calls
}

func TestASnapshotAnswersAsItsStoreDoesAfterARestartAndInRedis(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "redis-cli")
	config := proxy.Config{Snapshot: snapshotPath(t), SnapshotInterval: 20 * time.Millisecond, Rules: harness.FileHolding(t, "rules.yaml", strings.Replace(harness.OneRule, "hour", "year", 1))}
	original := harness.StartProxy(t, config)
	ask := func(p *harness.Sidecar, db int, calls []string) []string {
		w := harness.Dial(t, p.Address)
		replies, err := w.Try(append([]string{fmt.Sprint("SELECT ", db)}, calls...)...)
		if err != nil {
			t.Fatal(err)
		}
		return replies[1:]
	}

	var histories []*history
	for db := range memory.Databases {
		h := &history{rand.New(rand.NewPCG(1, uint64(db))), 1_800_000_000_000}
		histories = append(histories, h)
		ask(original, db, append(h.calls(100*(db+1)), "CL.CHECK api user=ada AT 1800000000000", "CL.THROTTLE throttle 99 1 86400 "+strconv.Itoa(db),
			"CL.ACQUIRE permits 3 1h a", "CL.ACQUIRE permits 3 2h b", "CL.ACQUIRE permits 3 1ms ended", "CL.RELEASE permits "+h.oneOf("a", "b", "none")))
	}
	// These keys take several commands each.
	var growing []string
	for i := range 2000 {
		growing = append(growing, fmt.Sprint("CL.ACQUIRE many 2000 1h ", i), fmt.Sprint("RL.REDUCE buckets 5 ", 86400+i),
			fmt.Sprint("CL.LIMIT long 2000 1d USING log AT ", 1_800_000_000_000+i))
	}
	ask(original, 0, growing)
	// A log that is overdrawn by more calls than its count folds the oldest into one. A refund shows whether they are still there.
	ask(original, 0, slices.Repeat([]string{"CL.LIMIT folded 3 1d USING log FORCE AT 1800000000000"}, 10))
	awaitSave(t, func() string { _, text := original.Get("/metrics"); return text })

	file, server := readSnapshot(t, config.Snapshot), testredis.Start(t)
	pipeIntoRedis(t, file, server)
	pipeIntoRedis(t, file, server) // a second time changes nothing
	others := map[string]*harness.Sidecar{
		"after a restart": harness.StartProxy(t, proxy.Config{Snapshot: harness.FileHolding(t, "copy", string(file)), Rules: config.Rules}),
		"in Redis":        harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: config.Rules}),
	}
	for db, h := range histories {
		// No answer here shows the real time.
		calls := slices.Concat([]string{
			"DBSIZE", "GET throttle", "CL.CHECK api user=ada AT 1800000000000",
			"CL.ACQUIRE permits 9 1h c", "CL.RELEASE permits a", "CL.RELEASE permits b", "CL.RELEASE permits ended",
			"CL.ACQUIRE many 3000 1h new", "RL.GET buckets 5 86400", "RL.GET buckets 5 88399", "CL.LIMIT long 2000 1d USING log COST 1500 AT 1800000009000",
			"CL.LIMIT folded 3 1d USING log COST -8 AT 1800000000000",
		}, h.calls(300))
		want := ask(original, db, calls)
		if i := slices.IndexFunc(want, harness.IsError); i >= 0 {
			t.Fatalf("%q gets %s", calls[i], want[i])
		}
		for where, p := range others {
			for i, got := range ask(p, db, calls) {
				if got != want[i] {
					t.Fatalf("%s, in database %d: %q\n got %s\nwant %s", where, db, calls[i], got, want[i])
				}
			}
		}
	}
	for where, p := range others {
		life, err := strconv.Atoi(ask(p, 2, []string{"TTL throttle"})[0])
		if err != nil || life > 2*86400 || life < 2*86400-600 {
			t.Errorf("%s, a key of two days has %d seconds left, %v", where, life, err)
		}
	}
}

func TestTheSnapshotFixtureGoesIntoRedis(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "redis-cli")
	server, p := harness.StartPair(t)
	pipeIntoRedis(t, readSnapshot(t, harness.CheckoutRoot+"/internal/store/memory/snapshot/testdata/format1.snapshot"), server)
	harness.Dial(t, p.Address).Expect("DBSIZE", "8", "CL.LIMIT log 4 1m USING log COST 2 AT 1800000040000", "[1 4 0 22000 50000 0]", "SELECT 15", "OK", "DBSIZE", "1")
}

func TestASnapshotPastMaxKeysLosesNoKey(t *testing.T) {
	t.Parallel()
	path := snapshotPath(t)
	p := harness.StartProxy(t, proxy.Config{Snapshot: path})
	w := harness.Dial(t, p.Address)
	for i := range 10 {
		w.Expect(fmt.Sprint("CL.THROTTLE ", i, " 4 1 3600"), "[0 5 4 ...]")
	}
	w.Expect("CL.ACQUIRE permits 5 1h a", "[0 5 4 0]")
	shutDown(t, p)

	p = harness.StartProxy(t, proxy.Config{Snapshot: path, MaxKeys: 3})
	harness.Dial(t, p.Address).Expect("DBSIZE", "11", "CL.THROTTLE 9 4 1 3600", "[0 5 3 ...]", "CL.ACQUIRE permits 5 1h a", "[0 5 4 0]", "CL.RELEASE permits a", "1",
		"CL.THROTTLE new 4 1 3600", "-...key cap...", "FLUSHALL", "OK", "CL.THROTTLE new 4 1 3600", "[0 5 4 ...]")
	if !strings.Contains(p.Logs.String(), "the snapshot holds more than --max-keys") {
		t.Error("there was no warning")
	}
}

func TestAFailedStartGivesUpItsSnapshotUnchanged(t *testing.T) {
	t.Parallel()
	path := snapshotPath(t)
	taken := harness.StartProxy(t, proxy.Config{}).Address
	if _, err := proxy.Start(proxy.Config{Snapshot: path, Listen: taken, Log: slog.New(slog.DiscardHandler)}); err == nil {
		t.Fatal("two proxies listen on one port")
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("a proxy that never served has saved")
	}
	harness.StartProxy(t, proxy.Config{Snapshot: path})
}

func TestTheSnapshotIsSavedEvenIfShutdownHasRunOutOfTime(t *testing.T) {
	t.Parallel()
	config := proxy.Config{Snapshot: snapshotPath(t), SnapshotInterval: time.Hour}
	p := harness.StartProxy(t, config)
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_ = p.Shutdown(ended) // whether the client had gone by then is a race
	harness.Dial(t, harness.StartProxy(t, config).Address).Expect(harness.HourlyCall("k"), "[1 ...]")
}

func TestTheSnapshotHasTheCallsThatGatewaysMakeDuringShutdown(t *testing.T) {
	t.Parallel()
	config := proxy.Config{
		Snapshot: snapshotPath(t), SnapshotInterval: time.Hour, DrainDelay: time.Hour,
		HTTP: "127.0.0.1:0", Rules: harness.FileHolding(t, "rules.yaml", strings.Replace(harness.OneRule, "unit: hour", "unit: year, algorithm: log", 1)),
	}
	p := harness.StartProxy(t, config)
	ctx, endDelay := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- p.Shutdown(ctx) }()
	harness.Eventually(t, "shutdown has begun", func() bool { status, _ := p.Get("/readyz"); return status != http.StatusOK })
	res, err := http.Post("http://"+p.HTTPAddr().String()+"/json", "application/json",
		strings.NewReader(`{"domain": "api", "descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]}`))
	if err != nil || res.StatusCode != http.StatusOK {
		t.Fatal(res, err)
	}
	_ = res.Body.Close()
	endDelay()
	if err := <-done; err != nil && !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	config.DrainDelay = 0
	harness.Dial(t, harness.StartProxy(t, config).Address).Expect("CL.CHECK api user=ada", "[0 5 3 ...]")
}
