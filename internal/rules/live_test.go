package rules

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A watched is a Source under watch, with what it has logged and counted.
type watched struct {
	*Live
	t *testing.T

	mu      sync.Mutex
	logged  strings.Builder
	results []bool
}

func (w *watched) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logged.Write(p)
}

// watch runs test on a fake clock, while a Source watches path.
func watch(t *testing.T, path string, test func(w *watched)) {
	synctest.Test(t, func(t *testing.T) {
		w := &watched{t: t}
		var err error
		w.Live, err = Options{}.Open(path, slog.New(slog.NewTextHandler(w, nil)), func(ok bool) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.results = append(w.results, ok)
		})
		must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go w.Watch(ctx)
		test(w)
	})
}

// after lets time pass, and checks the count in force for k=v and the reloads since the last check.
func (w *watched) after(d time.Duration, count int64, results ...bool) {
	w.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	got := w.Set().match("d", request("k=v"))
	if len(got) != 1 || got[0].Rule.Count != count || fmt.Sprint(w.results) != fmt.Sprint(results) {
		w.t.Fatalf("matches %v, reloads %v; want count %d, reloads %v\n%s", got, w.results, count, results, &w.logged)
	}
	w.results = nil
}

func (w *watched) wantLogged(text string, times int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := strings.Count(w.logged.String(), text); got != times {
		w.t.Errorf("%q logged %d times, want %d:\n%s", text, got, times, &w.logged)
	}
}

func counting(count int) string { return domain("key: k, " + daily(count)) }

func ruleFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "r.yaml")
	write(t, path, text)
	return path
}

func TestOpenRefusesBadRules(t *testing.T) {
	if s, err := (Options{}).Open(ruleFile(t, "domain:"), nil, nil); s != nil || err == nil {
		t.Errorf("got %v, %v", s, err)
	}
}

func TestWatchLoadsAnEditThatKeepsSizeAndTime(t *testing.T) {
	path := ruleFile(t, domain("key: k, metadata: {}, "+daily(1)))
	info, err := os.Stat(path)
	must(t, err)
	watch(t, path, func(w *watched) {
		w.after(3*time.Second, 1)
		w.wantLogged("metadata has no effect", 1)
		write(w.t, path, domain("key: k, metadata: {}, "+daily(2)))
		must(w.t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		w.after(time.Second, 2, true)
		w.after(3*time.Second, 2)
	})
}

func TestBadFilesKeepTheOldRulesAndCountOnce(t *testing.T) {
	path := ruleFile(t, counting(1))
	watch(t, path, func(w *watched) {
		for _, bad := range []string{withLimit("unit: day"), ""} {
			write(w.t, path, bad)
			w.after(10*time.Second, 1, false)
		}
		must(w.t, os.Remove(path))
		w.after(10*time.Second, 1, false)
		w.wantLogged("level=ERROR", 3)
		w.wantLogged("r.yaml:3: rate_limit has no count", 1)
		write(w.t, path, counting(1))
		w.after(time.Second, 1, true)
	})
}

func TestReloadActsAtOnceAndWatchDoesNotRepeatIt(t *testing.T) {
	path := ruleFile(t, counting(1))
	watch(t, path, func(w *watched) {
		write(w.t, path, counting(2))
		w.after(pollInterval, 1)
		_ = w.Reload()
		w.after(0, 2, true)
		write(w.t, path, "")
		_ = w.Reload()
		w.after(3*time.Second, 2, false)
	})
}

func TestWatchSeesFilesComeAndGo(t *testing.T) {
	dir := filepath.Dir(ruleFile(t, counting(1)))
	watch(t, dir, func(w *watched) {
		other := filepath.Join(dir, "other.yml")
		write(w.t, other, strings.Replace(counting(1), "domain: d", "domain: e", 1))
		w.after(time.Second, 1, true)
		w.wantLogged("rules=2 domains=2", 1)
		must(w.t, os.Remove(other))
		w.after(time.Second, 1, true)
		w.wantLogged("removed=1 domain=e first=k", 1)
	})
}

func TestWatchWarnsOnceOfANewFileThatItSkips(t *testing.T) {
	dir := filepath.Dir(ruleFile(t, counting(1)))
	watch(t, dir, func(w *watched) {
		write(w.t, filepath.Join(dir, "limits"), counting(2))
		w.after(time.Minute, 1, true)
		w.wantLogged("limits: skipped", 1)
	})
}

func TestWatchFollowsAConfigMapSwap(t *testing.T) {
	for name, watchedPath := range map[string]string{"folder": "", "file": "r.yaml"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			swap := func(t *testing.T, count int) {
				version := fmt.Sprint("..version", count)
				write(t, filepath.Join(dir, version, "r.yaml"), counting(count))
				must(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
				must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
			}
			swap(t, 1)
			must(t, os.Symlink("..data/r.yaml", filepath.Join(dir, "r.yaml")))
			watch(t, filepath.Join(dir, watchedPath), func(w *watched) {
				swap(w.t, 2)
				w.after(time.Second, 2, true)
			})
		})
	}
}

func TestWatchWaitsForAFileToBeWhole(t *testing.T) {
	const head = "domain: d\ndescriptors:\n- key: a\n"
	path := ruleFile(t, counting(1))
	watch(t, path, func(w *watched) {
		text := head
		for i := range 10 {
			text += fmt.Sprintf("- key: slow%d\n", i)
			write(w.t, path, text)
			w.after(400*time.Millisecond, 1)
		}
		write(w.t, path, head+"- key: k")
		w.after(4*time.Second, 1)
		write(w.t, path, head+"- key: k\n  "+daily(2)+"\n")
		w.after(time.Second, 2, true)
		write(w.t, path, strings.TrimSpace(counting(3)))
		w.after(6*time.Second, 3, true)
	})
}

func TestLabelBoundsOutliveAReload(t *testing.T) {
	s, err := Options{}.Open(ruleFile(t, domain("key: k, detailed_metric: true, "+daily(1))), nil, nil)
	must(t, err)
	for i := range maxLabelsPerRule {
		labelOf(s.Set(), fmt.Sprint("k=", i))
	}
	before := s.Set()
	_ = s.Reload()
	if known, fresh := labelOf(s.Set(), "k=0"), labelOf(s.Set(), "k=new"); s.Set() == before || known != "k_0" || fresh != "k" {
		t.Errorf("labels %q and %q, want k_0 and k", known, fresh)
	}
}
