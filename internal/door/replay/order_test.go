package replay

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/accesslog"
)

func TestASorterHoldsOneRunInMemory(t *testing.T) {
	for name, folder := range map[string]string{"with a file": t.TempDir(), "with no folder for one": filepath.Join(t.TempDir(), "none")} {
		t.Setenv("TMPDIR", folder)
		random, filler := rand.New(rand.NewPCG(1, 1)), strings.Repeat("x", 1000)
		type record struct{ time, number int64 }
		var s sorter
		var want, got []record
		for i := range int64(4 * runBytes / len(filler)) {
			want = append(want, record{random.Int64N(500), i})
			if err := s.add(sortKey{time: want[i].time}, []string{"", strconv.FormatInt(i, 10), filler}); err != nil || len(s.data) > runBytes {
				t.Fatalf("%s: %d bytes are held: %v", name, len(s.data), err)
			}
		}
		if left, _ := os.ReadDir(folder); len(s.runs) < 3 || len(left) > 0 || (s.size > 0) != (name == "with a file") {
			t.Errorf("%s: %d runs, %d bytes in the file, and the folder has %v", name, len(s.runs), s.size, left)
		}
		err := s.drain(func(time int64, values []string) error {
			if len(values) != 3 || values[0] != "" || values[2] != filler {
				return fmt.Errorf("the values are %.20q", values)
			}
			number, err := strconv.ParseInt(values[1], 10, 64)
			got = append(got, record{time, number})
			return err
		})
		s.close()
		slices.SortStableFunc(want, func(a, b record) int { return int(a.time - b.time) })
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %d of %d records, or out of order: %v", name, len(got), len(want), err)
		}
	}
}

func TestTheOrderOfLinesAndLogsMakesNoDifference(t *testing.T) {
	set := load(t, perUser("unit: minute, requests_per_unit: 6, algorithm: gcra"))
	text, _ := traffic()
	want := textOf(t, run(t, Config{Rules: set, Logs: logs(text)}))
	lines := slices.Collect(strings.Lines(text))
	header, rows := lines[0], lines[1:]
	rand.New(rand.NewPCG(5, 6)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	shuffled := slices.Concat(logs(header+strings.Join(rows[:99], "")), logs(header+strings.Join(rows[99:], "")))
	if got := textOf(t, run(t, Config{Rules: set, Logs: shuffled})); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestALineThatIsWrittenLateCountsAtItsTime(t *testing.T) {
	report := run(t, Config{
		Rules: load(t, perUser("unit: minute, requests_per_unit: 1")),
		Logs:  table("user", "10,ada", "100,bob", "200,bob", "300,bob", "5,ada", "90000,bob", "110,bob"),
	})
	if report.Requests != 7 || report.Denied != 2 || report.Rules[0].KeysDenied != 2 {
		t.Error(textOf(t, report))
	}
}

func TestASecondThatSpansTwoRotatedLogsKeepsItsOrder(t *testing.T) {
	set := load(t, `descriptors: [{key: user, share_threshold: true, value: "*", rate_limit: {unit: minute, requests_per_unit: 10, cost: n}}]
costs: {n: {}}`)
	named := func(name string, rows ...string) accesslog.Log {
		return accesslog.Log{Name: name, Reader: table("user,n", rows...)[0].Reader}
	}
	report := run(t, Config{Rules: set, Logs: []accesslog.Log{named("log", "9,ada,7"), named("log.1", "0,ada,1", "9,ada,8")}})
	if denied := report.Rules[0].Cost.Denied; denied != 7 {
		t.Errorf("the request of %d was denied, and not the last", denied)
	}
}
