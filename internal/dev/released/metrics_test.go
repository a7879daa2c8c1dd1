package released

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestEveryMetricKeepsItsNameTypeAndLabels(t *testing.T) {
	release := releasedTree(t)
	server := testredis.Start(t)
	args := []string{"--upstream", server.Addr, "--rules", rulesFolder, "--max-clients", strconv.Itoa(maxClients)}
	released, current := release.start(t, args...), currentTree(t).start(t, args...)

	// A metric with labels is absent until something has been counted in it.
	for _, p := range []*process{released, current} {
		for range 2 {
			must(t, p.client.Do(t.Context(), arguments("CL.CHECK d closed=a AND trial=a")...).Err())
			must(t, p.client.Do(t.Context(), arguments("CL.CHECK d log="+p.name+" AND trial=a")...).Err())
		}
		must(t, p.client.Do(t.Context(), arguments("CL.CHECK d unmatched=a")...).Err())
		must(t, p.cmd.Process.Signal(syscall.SIGHUP))
		overfill(t, p)
	}
	must(t, server.Client(t).ConfigSet(t.Context(), "maxmemory", "1").Err())
	for _, p := range []*process{released, current} {
		if err := p.client.Do(t.Context(), arguments("CL.THROTTLE k 1 1 60")...).Err(); err == nil {
			t.Fatalf("the %s binary wrote to a full Redis", p.name)
		}
	}

	// Only the embedded store has a snapshot's metrics.
	releasedSaver, currentSaver := startSaving(t, release), startSaving(t, currentTree(t))

	var want scrape
	documented := documentedMetrics(t, release)
	if !eventually(func() bool {
		want = scrapeAll(t, released, releasedSaver)
		return !slices.ContainsFunc(documented, func(name string) bool { return want.types[name] == "" })
	}) {
		t.Fatalf("this test must make the release show all of %v, but it shows %v", documented, want.types)
	}
	var lost []string
	if !eventually(func() bool {
		lost = lostMetrics(want, scrapeAll(t, current, currentSaver))
		return len(lost) == 0
	}) {
		t.Errorf("the release has these, and the current binary does not:\n%s", strings.Join(lost, "\n"))
	}
}

func startSaving(t *testing.T, tr tree) *process {
	p := tr.start(t, "--snapshot", filepath.Join(t.TempDir(), "snapshot"), "--snapshot-interval", "1s")
	must(t, p.client.Do(t.Context(), arguments("CL.THROTTLE k 1 1 60")...).Err())
	return p
}

func scrapeAll(t *testing.T, first, second *process) scrape {
	all, more := first.scrape(t), second.scrape(t)
	maps.Copy(all.types, more.types)
	maps.Copy(all.values, more.values)
	return all
}

const maxClients = 3

// overfill connects until the proxy has to refuse a client.
func overfill(t *testing.T, p *process) {
	t.Helper()
	for range maxClients + 1 {
		conn, err := net.Dial("tcp", p.addr)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
}

var metricRow = regexp.MustCompile("(?m)^\\| `(cellproxy_\\w+)`")

func documentedMetrics(t *testing.T, tr tree) []string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(tr.dir, "docs", "reference", "operations.md"))
	if os.IsNotExist(err) { // where dcc41bf has it
		page, err = os.ReadFile(filepath.Join(tr.dir, "docs", "operations.md"))
	}
	must(t, err)
	var names []string
	for _, row := range metricRow.FindAllStringSubmatch(string(page), -1) {
		names = append(names, row[1])
	}
	if len(names) == 0 {
		t.Fatalf("the %s operations.md has no table of metrics", tr.name)
	}
	return names
}

// lostMetrics lists cellproxy's own types and series that are in want and not in got.
func lostMetrics(want, got scrape) []string {
	var lost []string
	for name, kind := range want.types {
		if strings.HasPrefix(name, "cellproxy_") && got.types[name] != kind {
			lost = append(lost, name+" as a "+kind)
		}
	}
	for series := range want.values {
		if _, kept := got.values[series]; strings.HasPrefix(series, "cellproxy_") && !kept {
			lost = append(lost, series)
		}
	}
	slices.Sort(lost)
	return lost
}
