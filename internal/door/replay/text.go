package replay

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// WriteText writes the report for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w) // it keeps the first error for Flush
	fmt.Fprintf(out, "Replayed %s in the domain %s, from %s.\n", counted(r.Requests, "request"), printable(r.Domain), r.Span())
	fmt.Fprintln(out, r.HowRead())
	fmt.Fprintf(out, "Allowed %s and denied %s (%s).\n", grouped(r.Allowed()), grouped(r.Denied), percent(r.Denied, r.Requests))
	if r.Unmatched > 0 {
		fmt.Fprintf(out, "%s met no limit.\n", counted(r.Unmatched, "request"))
	}
	if r.Skipped > 0 {
		fmt.Fprintf(out, "Skipped %s:\n  %s\n", counted(r.Skipped, "line"), strings.Join(r.Problems, "\n  "))
		if unnamed := r.Skipped - int64(len(r.Problems)); unnamed > 0 {
			fmt.Fprintf(out, "  and %s more\n", grouped(unnamed))
		}
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(out, "Warning: %s.\n", warning)
	}
	met := r.Met()
	if len(met) > 0 {
		fmt.Fprintf(out, "\n%s", rulesTable(met))
	}
	if notes := r.RuleNotes(); notes != nil {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
	writePeaks(out, met)
	for _, rule := range met {
		if rule.Cost != nil {
			fmt.Fprintf(out, "\nThe requests that met %s came to %s.\n", rule.title(), rule.Cost.Summary())
		}
		if rule.Denied > 0 {
			fmt.Fprintf(out, "\nMost denied by %s:\n", rule.title())
			writeTop(out, rule.TopKeys)
		}
	}
	if r.Banned != nil {
		fmt.Fprintf(out, "\nDenied by bans: %s\n", r.Banned.Summary())
		writeTop(out, r.Banned.TopKeys)
	}
	if c := r.Against; c != nil {
		fmt.Fprintf(out, "\nThe rules of --against denied %s (%s).\n", grouped(c.Denied), percent(c.Denied, r.Requests))
		fmt.Fprintf(out, "Newly denied: %s\n", c.NewlyDenied.Summary())
		writeTop(out, c.NewlyDenied.TopKeys)
		fmt.Fprintf(out, "Newly allowed: %s\n", c.NewlyAllowed.Summary())
		writeTop(out, c.NewlyAllowed.TopKeys)
	}
	return out.Flush()
}

func (r RuleReport) title() string {
	if r.Shadow {
		return printable(r.Rule) + " (shadow)"
	}
	return printable(r.Rule)
}

func rulesTable(met []RuleReport) string {
	rows := [][]string{{"RULE", "LIMIT", "REQUESTS", "DENIED", "KEYS", "KEYS DENIED"}}
	for _, r := range met {
		keys, keysDenied := about(r.KeysEstimated)+grouped(r.Keys), about(r.KeysDeniedEstimated)+grouped(r.KeysDenied)
		rows = append(rows, []string{r.title(), r.Limit, grouped(r.Requests), grouped(r.Denied), keys, keysDenied})
	}
	return terminal.Table(rows)
}

func writePeaks(out *bufio.Writer, met []RuleReport) {
	rows := [][]string{{"RULE", "PEAK USE", "HALF OF KEYS", "90%", "99%", "ALL"}}
	for _, r := range met {
		if p := r.Peak; p != nil {
			row := []string{r.title(), r.Units()}
			for _, n := range []int64{p.Median, p.P90, p.P99, p.Highest} {
				row = append(row, about(r.KeysEstimated)+p.Figure(n))
			}
			rows = append(rows, row)
		}
	}
	if len(rows) > 1 {
		fmt.Fprintf(out, "\n%s", terminal.Table(rows))
	}
}

func writeTop(out *bufio.Writer, keys TopKeys) {
	for _, key := range keys.Top {
		fmt.Fprintf(out, "  %*s  %s\n", len(grouped(keys.Top[0].Requests)), grouped(key.Requests), key.Descriptor)
	}
	if keys.Shortfall > 0 {
		fmt.Fprintf(out, "  There were too many keys to keep, so each count may be up to %s too low.\n", grouped(keys.Shortfall))
	}
}
