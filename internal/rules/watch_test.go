package rules

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// manyFiles makes a folder with a domain in each file. The file for the domain d is r.yaml, which comes last.
func manyFiles(t testing.TB, files int) (dir string) {
	dir = t.TempDir()
	for i := range files {
		name, text := "r.yaml", counting(1)
		if i > 0 {
			name, text = fmt.Sprintf("%04d.yaml", i), strings.Replace(text, "domain: d", fmt.Sprint("domain: d", i), 1)
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestWatchSeesEveryKindOfChangeAmongManyFiles(t *testing.T) {
	dir := manyFiles(t, stampsPerPoll+100)
	path, elsewhere := filepath.Join(dir, "r.yaml"), t.TempDir()
	watch(t, dir, func(w *watched) {
		t := w.t
		info, err := os.Stat(path)
		must(t, err)
		save := func(path string, count int) {
			write(t, path, counting(count))
			must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		}
		link := func(target, name string) {
			must(t, os.Symlink(target, filepath.Join(dir, ".link")))
			must(t, os.Rename(filepath.Join(dir, ".link"), name))
		}
		for i, change := range []func(count int){
			func(count int) { save(path, count) }, // with the same size and time
			func(count int) {
				save(filepath.Join(elsewhere, "a", "r.yaml"), count)
				link("a", filepath.Join(elsewhere, "data"))
				link(filepath.Join(elsewhere, "data", "r.yaml"), path)
			},
			func(count int) { // nothing changes in the watched folder itself
				save(filepath.Join(elsewhere, "b", "r.yaml"), count)
				must(t, os.Symlink("b", filepath.Join(elsewhere, "next")))
				must(t, os.Rename(filepath.Join(elsewhere, "next"), filepath.Join(elsewhere, "data")))
			},
		} {
			w.after(3*time.Second, int64(i+1))
			change(i + 2)
			w.after(time.Second, int64(i+2), true)
		}
	})
}

// A coarse clock gives two quick writes one stamp, and a network file system may give an old one.
func TestWatchSeesAChangeThatLeavesTheStampAlone(t *testing.T) {
	const files = 20 * filesPerPoll
	for name, c := range map[string]struct{ idlePolls, mostPolls int }{
		"just after a load": {0, recheckPolls + quietPolls},
		"long after one":    {25, files/filesPerPoll + quietPolls},
	} {
		source, loads := &fileSource{path: manyFiles(t, files)}, 0
		load := func(Input) error { loads++; return nil }
		must(t, source.Load(load))
		for range c.idlePolls {
			source.poll(load)
		}
		write(t, filepath.Join(source.path, "r.yaml"), counting(2))
		source.seen.stamps = source.options.readFiles(source.path).stamps
		for range c.mostPolls {
			source.poll(load)
		}
		if loads != 2 {
			t.Errorf("%s: %d loads, want 2", name, loads)
		}
	}
}

func idleSource(t testing.TB, files int) (poll func()) {
	source, load := &fileSource{path: manyFiles(t, files)}, func(Input) error { return nil }
	if err := source.Load(load); err != nil {
		t.Fatal(err)
	}
	for range recheckPolls {
		source.poll(load)
	}
	return func() { source.poll(load) }
}

func TestAnIdlePollDoesNotReadEveryFile(t *testing.T) {
	if allocations := testing.AllocsPerRun(8, idleSource(t, 2*stampsPerPoll)); allocations > 2*stampsPerPoll {
		t.Errorf("%.0f allocations in a poll", allocations)
	}
}

func BenchmarkIdlePoll(b *testing.B) {
	poll := idleSource(b, 2000)
	for b.Loop() {
		poll()
	}
}

// A pushed source is sent its rules, and answers whether they were taken.
type pushed struct {
	texts   chan string
	answers chan error
}

func inputOf(text string) Input { return Input{Files: []File{{"pushed", []byte(text)}}} }

func (pushed) String() string { return "pushed" }

func (pushed) Load(load func(Input) error) error { return load(Input{}) }

func (p pushed) Watch(_ context.Context, load func(Input) error) {
	for text := range p.texts {
		p.answers <- load(inputOf(text))
	}
}

func TestLiveRulesFollowASourceThatIsNoFile(t *testing.T) {
	source := pushed{make(chan string), make(chan error)}
	defer close(source.texts)
	live, err := Options{}.Follow(source, nil, nil)
	must(t, err)
	go live.Watch(t.Context())
	for _, step := range []struct{ text, answer string }{
		{counting(7), "<nil>"},
		{withLimit("unit: day"), "pushed:3: rate_limit has no count"},
	} {
		source.texts <- step.text
		answer := fmt.Sprint(<-source.answers)
		if count := live.Set().Rules()[0].Count; !strings.HasPrefix(answer, step.answer) || count != 7 {
			t.Errorf("the source was told %s, and the count is %d", answer, count)
		}
	}
}
