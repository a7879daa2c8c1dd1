package snapshot

import (
	"bytes"
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// savedLargeFile returns a saver whose file takes several steps to free, and what the file holds.
func savedLargeFile(t *testing.T) (s *Saver, saved []byte) {
	s = must(Open(config(t.TempDir() + "/limits")))
	t.Cleanup(s.Abandon)
	fill(t, s.Store, strings.Repeat("k", diskStep/16), 16)
	s.saveInBackground(t.Context())
	saved = must(os.ReadFile(s.Path))
	if len(saved) <= 2*diskStep {
		t.Fatalf("the file has only %d bytes", len(saved))
	}
	return s, saved
}

func TestAReplacedFileIsFreedInSteps(t *testing.T) {
	s, saved := savedLargeFile(t)
	old := must(os.OpenFile(s.Path, unix.O_PATH, 0)) // shows the size, and is no reader
	defer old.Close()
	s.saveInBackground(t.Context())
	left, local := must(old.Stat()).Size(), isKnownLocal(s.Path)
	if shrunk := left > 0 && left <= diskStep; shrunk != local {
		t.Errorf("%d of its %d bytes were left to be freed at once, and the disk is local: %t", left, len(saved), local)
	}
	if keys := load(t, must(os.ReadFile(s.Path))).Space(0).Count(); keys != 16 {
		t.Errorf("the new file has %d keys", keys)
	}
}

func TestFreeingEndsWithItsContext(t *testing.T) {
	s, saved := savedLargeFile(t)
	watched := must(os.OpenFile(s.Path, unix.O_PATH, 0))
	defer watched.Close()
	old := openOldFile(s.Path)
	check(t, os.Remove(s.Path))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	s.free(ended, old)
	if left := must(watched.Stat()).Size(); left != int64(len(saved)) {
		t.Errorf("it went on, to %d of %d bytes", left, len(saved))
	}
}

func TestAFileOnAnUnknownFileSystemIsNotHeldOpen(t *testing.T) {
	old := openOldFile("/proc/self/comm") // which its process may write
	defer old.close()
	if old.file != nil {
		t.Error("it is open")
	}
	old.shrink(t.Context())
}

func TestAFileThatCanStillBeReadStaysWhole(t *testing.T) {
	// Each does something before a save, and returns how to read the old file after it.
	for name, prepare := range map[string]func(t *testing.T, path string) (read func() []byte){
		"a backup has it open": func(t *testing.T, path string) func() []byte {
			opened := must(os.Open(path))
			t.Cleanup(func() { _ = opened.Close() })
			return func() []byte { return must(io.ReadAll(opened)) }
		},
		"it has a second name": func(t *testing.T, path string) func() []byte {
			check(t, os.Link(path, path+".backup"))
			return func() []byte { return must(os.ReadFile(path + ".backup")) }
		},
		"the save fails": func(t *testing.T, path string) func() []byte {
			check(t, os.MkdirAll(path+".tmp/in-the-way", 0o700))
			return func() []byte { return must(os.ReadFile(path)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, saved := savedLargeFile(t)
			read := prepare(t, s.Path)
			s.saveInBackground(t.Context())
			if got := read(); !bytes.Equal(got, saved) {
				t.Errorf("it had %d bytes, and now has %d others", len(saved), len(got))
			}
		})
	}
}
