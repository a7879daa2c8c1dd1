package snapshot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func config(path string) Config {
	return Config{Path: path, Interval: time.Hour, Store: newStore(), Log: slog.New(slog.DiscardHandler), Count: func(time.Time, bool) {}}
}

func start(t *testing.T, c Config) *Saver {
	t.Helper()
	s, err := Open(c)
	check(t, err)
	s.Start()
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// runOnce starts on a path, takes a token and stops. It returns the tokens that it found, of 9.
func runOnce(t *testing.T, path string) string {
	t.Helper()
	s := start(t, config(path))
	found := do(t, s.Store, "RL.REDUCE k 9 86400")
	check(t, s.Close())
	return found
}

func refuses(t *testing.T, path string, wanted ...string) {
	t.Helper()
	_, err := Open(config(path))
	for _, want := range append(wanted, path) {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
}

func namesIn(folder string) (names []string) {
	for _, entry := range must(os.ReadDir(folder)) {
		names = append(names, entry.Name())
	}
	return names
}

func TestACutOrDamagedFileIsRefusedAndLeftAsItIs(t *testing.T) {
	whole, path := must(os.ReadFile(fixture)), filepath.Join(t.TempDir(), "limits")
	try := func(file []byte, want string) {
		t.Helper()
		_ = os.Remove(path) // ext4 would wait for the disk before it wrote over a file
		check(t, os.WriteFile(path, file, 0o600))
		refuses(t, path, want, "restore it from a copy, or move it away")
		if !bytes.Equal(must(os.ReadFile(path)), file) {
			t.Fatal("the file was changed")
		}
	}
	try(nil, "is empty")
	for size := 1; size < len(whole); size++ {
		try(whole[:size], "cut short")
	}
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		try(flipped, "damaged")
	}
	try(append(slices.Clone(whole), '\n'), "damaged")
	try(slices.Concat(whole, whole), "damaged")
	try([]byte("REDIS0010\xfa\x09redis-ver"), "another kind of file")
}

func TestALaterReleasesFileIsNotCalledDamaged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits")
	check(t, os.WriteFile(path, sealed(encode("ECHO 'cellproxy snapshot 3'")), 0o600))
	refuses(t, path, "format 3", "run the release that wrote it")
}

func TestAMissingFileIsAFirstStartButAMissingFolderIsAnError(t *testing.T) {
	folder := t.TempDir()
	if first, second := runOnce(t, folder+"/limits"), runOnce(t, folder+"/limits"); first != "9" || second != "8" {
		t.Errorf("found %s and then %s tokens", first, second)
	}
	refuses(t, folder+"/missing/limits", "which does not exist: create it")
	refuses(t, folder+"/limits/limits", "not a directory")
	refuses(t, folder, "is a folder")
	refuses(t, folder+"/", "is a folder")
	check(t, syscall.Mkfifo(folder+"/pipe", 0o600))
	refuses(t, folder+"/pipe", "name a file")
	if names := namesIn(folder); !slices.Equal(names, []string{"limits", "limits.lock", "pipe"}) {
		t.Errorf("the folder has %v", names)
	}
}

func TestAFolderThatTakesNoFileStopsStartUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits")
	check(t, os.MkdirAll(path+".tmp/in the way", 0o700)) // permissions would not stop root
	refuses(t, path, "cannot be written", "limits.tmp")
}

func TestALinkIsFollowedAndStays(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.MkdirAll("disk/links", 0o700))
	check(t, os.Symlink("disk/links", "shortcut"))
	check(t, os.Symlink("../limits", "disk/links/link")) // which does not exist yet
	if first, second := runOnce(t, "shortcut/link"), runOnce(t, "disk/limits"); first != "9" || second != "8" {
		t.Errorf("found %s and then %s tokens", first, second)
	}
	if names := namesIn("disk/links"); len(names) != 1 || must(os.Readlink("shortcut/link")) != "../limits" {
		t.Errorf("the link's folder has %v", names)
	}
	start(t, config("disk/limits"))
	refuses(t, "shortcut/link", "in use by another cellproxy")

	check(t, os.Symlink("loop", "loop"))
	refuses(t, "loop", "a loop of symbolic links")
}

func TestANewFileIsPrivateAndAnOldOneKeepsItsModeAndOwner(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits")
	runOnce(t, path)
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("a new file has mode %v", mode)
	}
	check(t, os.Chmod(path, 0o660))
	_ = os.Chown(path, 1234, 5678) // works for root
	before := must(os.Stat(path))
	runOnce(t, path)
	after := must(os.Stat(path))
	was, is := before.Sys().(*syscall.Stat_t), after.Sys().(*syscall.Stat_t)
	if after.Mode() != 0o660 || is.Uid != was.Uid || is.Gid != was.Gid {
		t.Errorf("the file has mode %v, and belongs to %d:%d", after.Mode(), is.Uid, is.Gid)
	}
}

func TestALeftoverTemporaryFileIsRemovedAndNotFollowed(t *testing.T) {
	folder := t.TempDir()
	path, other := folder+"/limits", folder+"/other"
	runOnce(t, path)
	check(t, os.WriteFile(path+".tmp", []byte("*2\r\n"), 0o600))
	s := start(t, config(path))
	if _, err := os.Lstat(path + ".tmp"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the leftover is still there: %v", err)
	}
	check(t, os.WriteFile(other, []byte("precious"), 0o600))
	check(t, os.Symlink(other, path+".tmp"))
	check(t, s.Close())
	if found := runOnce(t, path); found != "8" || string(must(os.ReadFile(other))) != "precious" {
		t.Errorf("found %s tokens, or wrote through the link", found)
	}
}

func TestASaverThatHasLostItsLockLeavesTheFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits")
	first := start(t, config(path))
	check(t, os.Remove(path+".lock"))
	start(t, config(path))
	if err := first.Close(); !errors.Is(err, ErrLastSave) || !errors.Is(err, errInUse) {
		t.Errorf("got %v", err)
	}
}

func TestASaveThatIsCalledOffIsNoFailureAndLeavesNothing(t *testing.T) {
	folder := t.TempDir()
	c := config(folder + "/limits")
	var results []bool
	c.Count = func(_ time.Time, ok bool) { results = append(results, ok) }
	s := must(Open(c))
	defer s.Abandon()
	fill(t, s.Store, "k", 16)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	s.saveInBackground(ended)
	if names := namesIn(folder); len(results) > 0 || !slices.Equal(names, []string{"limits.lock"}) {
		t.Errorf("it counted %v, and left %v", results, names)
	}
	s.saveInBackground(t.Context())
	if keys := load(t, must(os.ReadFile(c.Path))).Space(0).Count(); keys != 16 || !slices.Equal(results, []bool{true}) {
		t.Errorf("the next save has %d keys, and counted %v", keys, results)
	}
}

func TestABackupsCopyStaysWhole(t *testing.T) {
	// Each does something before a save, and returns how to read the old file after it.
	for name, prepare := range map[string]func(t *testing.T, path string) (read func() []byte){
		"a backup has read part of it": func(t *testing.T, path string) func() []byte {
			opened := must(os.Open(path))
			t.Cleanup(func() { _ = opened.Close() })
			start := must(io.ReadAll(io.LimitReader(opened, 100)))
			return func() []byte { return append(start, must(io.ReadAll(opened))...) }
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
			fill(t, s.Store, "later", 16)
			s.saveInBackground(t.Context())
			if got := read(); !bytes.Equal(got, saved) {
				t.Errorf("it had %d bytes, and now has %d others", len(saved), len(got))
			}
		})
	}
}

// savedLargeFile returns a saver whose file has some 20 MB, and what the file holds.
func savedLargeFile(t *testing.T) (s *Saver, saved []byte) {
	s = must(Open(config(t.TempDir() + "/limits")))
	t.Cleanup(s.Abandon)
	fill(t, s.Store, strings.Repeat("k", 512<<10), 16)
	s.saveInBackground(t.Context())
	return s, must(os.ReadFile(s.Path))
}

func TestSavesComeAtTheIntervalAndFailuresAreLoggedRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := filepath.Join(t.TempDir(), "disk")
		check(t, os.Mkdir(folder, 0o700))
		logFile := must(os.Create(filepath.Join(t.TempDir(), "log")))
		t.Cleanup(func() { _ = logFile.Close() })
		c := config(folder + "/limits")
		c.Interval, c.Log = 10*time.Second, slog.New(slog.NewTextHandler(logFile, nil))
		c.Count = func(_ time.Time, ok bool) { c.Log.Info("counted", "ok", ok) }
		start(t, c)
		after := func(seconds time.Duration, saves, failures int, message string, lines int) {
			t.Helper()
			time.Sleep(seconds * time.Second)
			synctest.Wait()
			log := string(must(os.ReadFile(logFile.Name())))
			for text, want := range map[string]int{"ok=true": saves, "ok=false": failures, message: lines} {
				if strings.Count(log, text) != want {
					t.Fatalf("the log should have %q %d times:\n%s", text, want, log)
				}
			}
		}
		after(35, 3, 0, "starts empty", 1)
		check(t, os.RemoveAll(folder))
		after(100, 3, 10, "cannot save the snapshot", 2)
		check(t, os.Mkdir(folder, 0o700))
		after(20, 5, 10, "being saved again", 1)
		refuses(t, c.Path, "in use")
	})
}
