package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// A population is what a store holds while it is saved.
type population struct {
	title string
	// These calls fill the store, and are then made again to be timed.
	calls int
	call  func(i int) string
}

const snapshotKeys, hugeKey = 10_000_000, 100_000

const (
	leastRound = 2 * time.Second
	// A virtual machine stalls while it gives its host the gigabytes that a stopped proxy has freed.
	settling = 25 * time.Second
)

// keyKinds has a call for each kind of state, with a place for the key.
var keyKinds = []string{
	"CL.THROTTLE %s 100 1 86400", "CL.LIMIT %s 100 365d USING fixed", "CL.LIMIT %s 100 365d USING sliding", "CL.LIMIT %s 100 1d USING counters",
	"CL.LIMIT %s 100 1d USING log", "CL.LIMIT %s 100 1y USING calendar", "CL.ACQUIRE %s 100 1d job", "RL.REDUCE %s 100 86400",
}

// hugeKeyCall makes a key of permits, a log and a key of buckets grow in turn, and changes them once they have grown.
func hugeKeyCall(i int) string {
	element := i / 3 % hugeKey
	return []string{
		fmt.Sprintf("CL.ACQUIRE permits %d 1d job%d", hugeKey, element),
		fmt.Sprintf("CL.LIMIT log %d 1d USING log", hugeKey),
		fmt.Sprintf("RL.REDUCE buckets 100 %d", 86400+element),
	}[i%3]
}

func snapshots(l *lab) string {
	throttle := func(i int) string { return fmt.Sprintf(keyKinds[0], keyName(i)) }
	anyKind := func(i int) string { return fmt.Sprintf(keyKinds[i%len(keyKinds)], keyName(i)) }
	titles, columns := []string{""}, [][]string{{
		"The file", "A save, beside calls", "The save at shutdown", "Loading",
		"The slowest call of a save", "The same, with no save",
		"Resident memory", "Its growth while saving", "The same, with no save", "Allocated by one save",
	}}
	for _, p := range []population{
		{"10 million `CL.THROTTLE` keys", snapshotKeys, throttle},
		{"10 million keys, of all 8 kinds", snapshotKeys, anyKind},
		{"100,000 permits, log entries and `RL.*` buckets, in a key each", 3 * hugeKey, hugeKeyCall},
	} {
		titles, columns = append(titles, p.title), append(columns, l.measureSnapshot(p))
	}
	t := newTable(titles...)
	for i := range columns[0] {
		var cells []string
		for _, column := range columns {
			cells = append(cells, column[i])
		}
		t.row(cells...)
	}
	return t.String()
}

// measureSnapshot fills a proxy that does not save until it stops, and then loads its file
// into one that saves all the time, and into one that does not save.
func (l *lab) measureSnapshot(p population) (column []string) {
	file := filepath.Join(l.dir, "limits.snapshot")
	defer func() { l.stopAll(); _ = os.Remove(file) }()

	first := l.proxy("--snapshot", file, "--snapshot-interval", "8760h")
	check(exchange(first.addr, p.calls, 1000, p.appendCall, noError, nil))
	keys := must(first.client.DBSize(l.ctx).Result())
	began := time.Now()
	check(first.cmd.Process.Signal(syscall.SIGTERM))
	check(first.cmd.Wait())
	lastSave, size := time.Since(began), must(os.Stat(file)).Size()

	second, load := l.loadSnapshot(file, "1ms", keys)
	saves := func() float64 { return second.metric(`cellproxy_snapshot_saves_total\{result="ok"\}`) }
	// A round ends with the first save that ends after leastRound.
	var lengths []time.Duration
	afterASave := func(int) func() bool {
		began, before := time.Now(), saves()
		return func() bool {
			count := saves()
			done := count > before && time.Since(began) > leastRound
			if before = count; done {
				lengths = append(lengths, time.Since(began))
			}
			return done
		}
	}
	resident := second.resident()
	slowest, growth := p.watchRounds(second, l.rounds, afterASave)
	save, allocated := second.metric("cellproxy_snapshot_duration_seconds"), allocatedBySave(second, saves)
	l.stopAll()

	third, _ := l.loadSnapshot(file, "8760h", keys)
	slowestAtRest, growthAtRest := p.watchRounds(third, l.rounds, func(round int) func() bool {
		began := time.Now()
		return func() bool { return time.Since(began) > lengths[round] }
	})

	megabytes := func(bytes float64) string { return fmt.Sprintf("%.0f MB", bytes/1e6) }
	seconds := func(s float64) string { return fmt.Sprintf("%.2f s", s) }
	millis := func(s spread) string { return fmt.Sprintf("%.1f ms (%.1f–%.1f)", s.median(), s[0], s[len(s)-1]) }
	return []string{
		megabytes(float64(size)), seconds(save), seconds(lastSave.Seconds()), seconds(load.Seconds()),
		millis(slowest), millis(slowestAtRest),
		megabytes(resident), megabytes(growth), megabytes(growthAtRest), fmt.Sprintf("%.1f MB", allocated/1e6),
	}
}

func (p population) appendCall(dst []byte, i int) []byte {
	return resp.AppendCommand(dst, strings.Fields(p.call(i%p.calls))...)
}

// loadSnapshot starts a proxy on a file, checks its keys, and returns how long it took to listen.
func (l *lab) loadSnapshot(file, interval string, keys int64) (*server, time.Duration) {
	began := time.Now()
	s := l.proxy("--snapshot", file, "--snapshot-interval", interval)
	took := time.Since(began)
	if loaded := must(s.client.DBSize(l.ctx).Result()); loaded != keys {
		check(fmt.Errorf("%d keys were saved, and %d loaded", keys, loaded))
	}
	return s, took
}

// watchRounds returns the slowest call of each round, in milliseconds. begin starts a round, and returns its test of the end.
func (p population) watchRounds(s *server, rounds int, begin func(round int) (done func() bool)) (slowest spread, growth float64) {
	resident := s.resident()
	time.Sleep(settling)
	next := 0
	for round := range rounds {
		took, peak := p.watch(s, &next, begin(round))
		slowest, growth = append(slowest, micros(took)/1000), max(growth, peak-resident)
	}
	slices.Sort(slowest)
	return slowest, growth
}

// watch makes lone calls, from the one numbered next, until done says so.
// Four times a second it asks that, and looks at the resident bytes.
func (p population) watch(s *server, next *int, done func() bool) (slowest time.Duration, peak float64) {
	asked := time.Now()
	request := func(dst []byte, _ int) []byte {
		*next++
		return p.appendCall(dst, *next)
	}
	check(exchange(s.addr, 1e9, 1, request, noError, func(took time.Duration) bool {
		slowest = max(slowest, took)
		if time.Since(asked) < time.Second/4 {
			return true
		}
		asked, peak = time.Now(), max(peak, s.resident())
		return !done()
	}))
	return slowest, peak
}

// allocatedBySave is the bytes for each save of a proxy that gets no calls. It counts the scrapes that it makes too.
func allocatedBySave(s *server, saves func() float64) float64 {
	const allocated = "go_memstats_alloc_bytes_total"
	savesBefore, before := saves(), s.metric(allocated)
	time.Sleep(time.Second + time.Duration(3*s.metric("cellproxy_snapshot_duration_seconds")*float64(time.Second)))
	return (s.metric(allocated) - before) / max(1, saves()-savesBefore)
}
