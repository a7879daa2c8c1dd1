package released

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func dailyRule(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "rules.yaml")
	must(t, os.WriteFile(path, []byte("domain: d\ndescriptors: [{key: user, rate_limit: {period: 36500d, requests_per_unit: 5}}]\n"), 0o600))
	return path
}

func (p *process) expect(t *testing.T, command, prefix string) {
	t.Helper()
	if got := p.do(t, "%s", command); !strings.HasPrefix(got, prefix) {
		t.Errorf("the %s binary answers %s with %s, and not %s...", p.name, command, got, prefix)
	}
}

func TestAReleaseWithNoOverridesSharesARedisThatHasThem(t *testing.T) {
	args := []string{"--upstream", testredis.Start(t).Addr, "--rules", dailyRule(t)}
	current := currentTree(t).start(t, args...)
	current.expect(t, "CL.OVERRIDE d user=a COUNT 50", "OK")
	current.expect(t, "CL.BAN d user=b FOR 1h", "OK")
	current.expect(t, "CL.CHECK d user=a", "[0 50 49 ")

	older := releasedTree(t).start(t, args...)
	older.expect(t, "CL.CHECK d user=a", "[0 5 3 ")
	older.expect(t, "CL.CHECK d user=b", "[0 5 4 ")
	current.expect(t, "CL.CHECK d user=a", "[0 50 47 ")
	current.expect(t, "CL.CHECK d user=b", "[1 0 0 ")
}

func TestAReleaseWithNoOverridesLoadsOnlyASnapshotThatHasNone(t *testing.T) {
	args := []string{"--rules", dailyRule(t), "--snapshot", filepath.Join(t.TempDir(), "snapshot")}
	saveAfter := func(command, reply string) {
		p := currentTree(t).start(t, args...)
		p.expect(t, command, reply)
		p.expect(t, "CL.CHECK d user=a", "[0 5 ")
		must(t, p.cmd.Process.Signal(syscall.SIGTERM))
		must(t, p.cmd.Wait())
	}
	saveAfter("CL.BAN d user=b FOR 1h", "OK")
	output, err := exec.CommandContext(t.Context(), releasedTree(t).binary, append(args, "--listen", "127.0.0.1:0")...).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "run the release that wrote it") {
		t.Errorf("the release says %v: %s", err, output)
	}
	saveAfter("CL.LIFT d user=b", "1")
	releasedTree(t).start(t, args...).expect(t, "CL.CHECK d user=a", "[0 5 2 ")
}
