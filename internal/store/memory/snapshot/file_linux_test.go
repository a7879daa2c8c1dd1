package snapshot

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// No lock shows a backup that has looked the file up and has yet to open it.
func TestAFileThatABackupIsStillOpeningStaysWhole(t *testing.T) {
	s, saved := savedLargeFile(t)
	lookedUp := must(os.OpenFile(s.Path, unix.O_PATH, 0))
	defer lookedUp.Close()
	s.saveInBackground(t.Context())
	if got := must(os.ReadFile(fmt.Sprint("/proc/self/fd/", lookedUp.Fd()))); !bytes.Equal(got, saved) {
		t.Errorf("it had %d bytes, and now has %d others", len(saved), len(got))
	}
}
