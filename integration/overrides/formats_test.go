package overrides

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// The fixtures are what earlier releases have stored. Add to them, and never change them.

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func requireFixtures(w *harness.Wire) {
	w.T.Helper()
	const banned = "[1 0 0 ...]"
	w.Expect(
		"CL.EXPLAIN d account=42", "[[... limit 100 ...] [... limit 5000 ... kind override note ticket 4711 until 0]]",
		"CL.OVERRIDES d 0", "[0 [... limit quota count 5000 zone Asia/Tokyo since 2027-01-15]...]]",
		"CL.CHECK d user=ada", "[1 5 0 ...]",
		"CL.CHECK d user=root", unlimited,
		"CL.CHECK site ip=2001:db8::1", banned,
		"CL.CHECK site path=/login ip=192.0.2.1", banned,
	)
}

func TestTheStoredHashIsRead(t *testing.T) {
	t.Parallel()
	server, page := testredis.Start(t), readFile(t, harness.CheckoutRoot+"/docs/formats.md")
	admin, lines := harness.Dial(t, server.Addr), strings.Split(strings.TrimSpace(readFile(t, "testdata/hash.txt")), "\n")
	store := func(line string) {
		if admin.WriteRaw([]byte(line + "\r\n")); harness.IsError(admin.Reply()) || !strings.Contains(page, line) {
			t.Errorf("Redis refuses this, or docs/formats.md does not show it: %s", line)
		}
	}
	change := len(lines) - 1
	for _, line := range lines[:change] {
		store(line)
	}
	p := startOn(t, server.Addr)
	w := harness.Dial(t, p.Address)
	requireFixtures(w)

	// Only the log says that the override has gone.
	store(lines[change])
	await(w, "CL.CHECK d user=root PEEK", "[0 2 1 ...]")
	w.Expect("CL.OVERRIDE d user=bob COUNT 20 BURST 5 NOTE hi", "OK", "CL.CHECK d user=bob", "[0 5 4 ...]", "EXISTS cl:gcra:d:user=bob:~20/5", "1",
		"HMGET cl:overrides override:d:user=bob count:d log:7", "[count=20 burst=5 note=hi 4 6:p0q2 7:... override:d:user=bob count=20 burst=5 note=hi]")
}

func TestASnapshotInFormat2IsRead(t *testing.T) {
	t.Parallel()
	path := harness.SaveFile(t, filepath.Join(t.TempDir(), "snapshot"), readFile(t, "testdata/format2.snapshot"))
	requireFixtures(harness.Dial(t, harness.StartProxy(t, withRules(t, proxy.Config{Snapshot: path})).Address))
}
