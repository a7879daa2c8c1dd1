package released

import (
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

// An upgrade of the embedded store is a stop and a start, and no client may be able to tell.
func TestTheReleasesSnapshotLoadsWhole(t *testing.T) {
	release := releasedTree(t)
	args := []string{"--rules", rulesFolder, "--snapshot", filepath.Join(t.TempDir(), "snapshot")}
	const callsBefore = 30
	scenarios, oneByOne := allScenarios(), deliveries[0]

	before := release.start(t, args...)
	for i, s := range scenarios {
		takeTurns(t, s.calls(strconv.Itoa(i))[:callsBefore], oneByOne, before)
	}
	must(t, before.cmd.Process.Signal(syscall.SIGTERM))
	must(t, before.cmd.Wait())

	after, neverStopped := currentTree(t).start(t, args...), release.start(t, "--rules", rulesFolder)
	for i, s := range scenarios {
		calls := s.calls(strconv.Itoa(i))
		want := takeTurns(t, calls, oneByOne, neverStopped)[callsBefore:]
		if got := takeTurns(t, calls[callsBefore:], oneByOne, after); !slices.Equal(got, want) {
			t.Errorf("%s, after the upgrade:\n got %q\nwant %q", s.name, got, want)
		}
	}
}
