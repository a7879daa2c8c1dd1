package oncall

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A line is printable text, and how a terminal should show it.
type line struct {
	text  string
	style style
}

// A style is an ANSI control sequence.
type style string

const (
	bold    style = "\x1b[1m"
	inverse style = "\x1b[7m"
)

// ratesLines has a row for each proxy, and their sum.
func (v *view) ratesLines() []line {
	rows := [][]string{{"ALLOWED/S", "DENIED/S", "ERRORS/S", "FALLBACK/S", "PROXY"}}
	var sum *rates
	for _, p := range v.proxies {
		if p.err != nil {
			rows = append(rows, ratesRow(p.name+" (no answer)", nil))
			continue
		}
		rows = append(rows, ratesRow(p.name, p.rates))
		if p.rates != nil {
			sum = cmp.Or(sum, new(rates))
			sum.add(p.rates)
		}
	}
	if len(v.proxies) > 1 {
		rows = append(rows, ratesRow("total", sum))
	}
	return tableLines(rows)
}

func ratesRow(name string, r *rates) []string {
	if r == nil {
		return []string{"-", "-", "-", "-", name}
	}
	var row []string
	for _, rate := range []float64{r.allowed, r.denied, r.failed, r.fallback} {
		row = append(row, fmt.Sprintf("%.0f", rate))
	}
	return append(row, name)
}

// denialLines has up to so many rules and keys. Callers' text comes last in a row,
// so that its width does not matter.
func (v *view) denialLines(rules, keys int) []line {
	lines := []line{{"Denied in the last five minutes, for " + strings.Join(v.callers, " and ") + ":", bold}}
	if len(v.rules) > 0 {
		rows := [][]string{{"DENIALS", "SHADOW", "DOMAIN", "RULE"}}
		for _, r := range v.rules[:min(rules, len(v.rules))] {
			rows = append(rows, []string{count(r.Denials), count(r.ShadowDenials), printable(r.Domain), printable(r.Rule)})
		}
		lines = slices.Concat(lines, blank, tableLines(rows))
	}
	if len(v.keys) == 0 {
		return slices.Concat(lines, blank, []line{{text: "No key has been denied."}})
	}
	rows := [][]string{{"DENIALS", "KEY"}}
	for _, k := range v.keys[:min(keys, len(v.keys))] {
		rows = append(rows, []string{count(k.Denials), printable(k.Key)})
	}
	return slices.Concat(lines, blank, tableLines(rows))
}

var blank = []line{{}}

func tableLines(rows [][]string) (lines []line) {
	for text := range strings.Lines(terminal.Table(rows)) {
		lines = append(lines, line{text: strings.TrimSuffix(text, "\n")})
	}
	lines[0].style = inverse
	return lines
}

// text is the view for a file or a pipe.
func (v *view) text() string {
	const shown = 20
	var out strings.Builder
	for _, l := range slices.Concat(v.ratesLines(), blank, v.denialLines(shown, shown)) {
		out.WriteString(l.text + "\n")
	}
	return out.String()
}

// screen is the view for a terminal with so many rows. Rules get up to a third of what is left.
func (v *view) screen(height int) []line {
	lines := slices.Concat([]line{{"cellproxy top   " + v.at.Format("15:04:05") + "   q quits", bold}}, blank, v.ratesLines())
	for _, p := range v.proxies {
		if p.err != nil {
			lines = append(lines, line{p.err.Error(), bold})
		}
	}
	const headings = 6 // with the blank lines between the tables
	rules := max(1, (height-len(lines)-headings)/3)
	lines = slices.Concat(lines, blank, v.denialLines(rules, height))
	return lines[:min(height, len(lines))]
}
