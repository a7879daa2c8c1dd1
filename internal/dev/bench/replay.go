package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const replayRules = `domain: site
sources: {ip: client}
descriptors:
  - key: ip
    rate_limit: {unit: minute, requests_per_unit: 100, algorithm: sliding}
`

// replayRecipe is how to replay with no tool for it. $1 has lines of MILLISECONDS CLIENT, and $2 is the port.
const replayRecipe = `awk '{ print "CL.LIMIT replay:" $2, "100 1m USING sliding AT", $1 }' "$1" | redis-cli -p "$2" --csv | grep -c '^1,'`

// A logFormat writes lines of made-up traffic.
type logFormat struct {
	name, header string
	line         func(w io.Writer, at time.Time, client string)
}

var (
	recipeFormat = logFormat{"awk and redis-cli", "", func(w io.Writer, at time.Time, client string) {
		_, _ = fmt.Fprintln(w, at.UnixMilli(), client)
	}}
	csvFormat = logFormat{"CSV", "time,ip\n", func(w io.Writer, at time.Time, client string) {
		_, _ = fmt.Fprintf(w, "%d,%s\n", at.UnixMilli(), client)
	}}
	combinedFormat = logFormat{"a combined log", "", func(w io.Writer, at time.Time, client string) {
		_, _ = fmt.Fprintf(w, `%s - - [%s] "GET /docs/start?page=2 HTTP/1.1" 200 5120 "https://example.com/" "Mozilla/5.0 (X11; Linux x86_64)"`+"\n",
			client, at.Format("02/Jan/2006:15:04:05 -0700"))
	}}
	jsonFormat = logFormat{"JSON Lines", "", func(w io.Writer, at time.Time, client string) {
		_, _ = fmt.Fprintf(w, `{"time":%q,"ip":%q,"method":"GET","path":"/docs/start","status":200}`+"\n", at.Format(time.RFC3339), client)
	}}
)

// write makes 200 requests a second. A fifth are from ten clients that are over the limit. The
// others are from clients that stay for some seconds and never return, one for every five lines.
func (f logFormat) write(w io.Writer, lines int) error {
	out, random := bufio.NewWriter(w), rand.New(rand.NewPCG(1, 2))
	_, _ = out.WriteString(f.header)
	for i := range lines {
		n := 10 + i/5 + random.IntN(1000)
		if i%5 == 0 {
			n = random.IntN(10)
		}
		f.line(out, time.Unix(1_800_000_000+int64(i/200), 0).UTC(), fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255))
	}
	return out.Flush()
}

// replayLogs compares cellproxy replay with the recipe, and finds its peak memory.
func replayLogs(l *lab) string {
	rules := filepath.Join(l.dir, "replay.yaml")
	check(os.WriteFile(rules, []byte(replayRules), 0o600))
	return l.replaySpeed(rules) + "\n" + l.replayMemory(rules)
}

func (l *lab) replaySpeed(rules string) string {
	const lines = 100_000
	server := l.embedded().front
	var contenders []contender
	for _, format := range []logFormat{recipeFormat, csvFormat, combinedFormat, jsonFormat} {
		file := must(os.Create(filepath.Join(l.dir, format.name)))
		check(format.write(file, lines))
		check(file.Close())
		contenders = append(contenders, contender{name: format.name})
	}
	answers := map[int]bool{}
	all := l.alternate(contenders, func(c contender) sample {
		check(server.client.FlushAll(l.ctx).Err())
		log, started := filepath.Join(l.dir, c.name), time.Now()
		var report struct{ Denied int }
		if c.name == recipeFormat.name {
			report.Denied = must(strconv.Atoi(strings.TrimSpace(l.output("sh", "-c", replayRecipe, "sh", log, port(server.addr)))))
		} else {
			check(json.Unmarshal(must(l.replay(rules, log).Output()), &report))
		}
		answers[report.Denied] = true
		return sample{rate: lines / time.Since(started).Seconds()}
	})
	if len(answers) != 1 {
		check(fmt.Errorf("the replays disagree on the number of denials: %v", answers))
	}
	t := newTable("Replay of 100,000 lines", "Lines a second", "Ratio")
	t.row(recipeFormat.name+", on the embedded store", all[0].of(rate).thousands(), "")
	for i := 1; i < len(all); i++ {
		t.row("`cellproxy replay`, "+contenders[i].name, all[i].of(rate).thousands(), all[i].over(all[0], rate).ratio())
	}
	return t.String()
}

func (l *lab) replay(rules string, args ...string) *exec.Cmd {
	return exec.CommandContext(l.ctx, filepath.Join(l.dir, "cellproxy"), append([]string{"replay", "--json", "--rules", rules}, args...)...)
}

func (l *lab) replayMemory(rules string) string {
	t := newTable("Peak memory of a replay", "1 million lines", "10 million lines")
	t.row("A new client in every five lines", l.replayPeak(rules, 1e6), l.replayPeak(rules, 1e7))
	return t.String()
}

// replayPeak pipes a log in, and reads the peak for as long as the process lasts. The figure that
// wait4 gives would not do, since a child starts with that of its parent.
func (l *lab) replayPeak(rules string, lines int) string {
	var printed bytes.Buffer
	cmd := l.replay(rules, "--html", filepath.Join(l.dir, "replay.html"))
	cmd.Stdout = &printed
	input := must(cmd.StdinPipe())
	check(cmd.Start())
	check(combinedFormat.write(input, lines))
	check(input.Close())
	var kilobytes float64
	for {
		status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))))
		if !strings.Contains(status, "VmHWM") { // it has ended
			break
		}
		kilobytes = number(status, `VmHWM:\s+`)
		time.Sleep(time.Millisecond)
	}
	check(cmd.Wait())
	var report struct{ Requests int }
	check(json.Unmarshal(printed.Bytes(), &report))
	if report.Requests != lines {
		check(fmt.Errorf("%d of %d lines were replayed", report.Requests, lines))
	}
	return fmt.Sprintf("%.0f MB", kilobytes*1024/1e6)
}
