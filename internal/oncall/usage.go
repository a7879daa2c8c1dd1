package oncall

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A counter is one of CL.USAGE's maps.
type counter struct {
	Descriptor []string `json:"descriptor"`
	Rule       string   `json:"rule"`
	Limit      int64    `json:"limit"`
	Used       int64    `json:"used"`
	Remaining  int64    `json:"remaining"`
	ResetMs    int64    `json:"reset_ms"`
}

// percent is infinite under a limit of 0.
func (c *counter) percent() float64 { return 100 * float64(c.Used) / float64(c.Limit) }

// Usage returns a domain's live counters, the fullest first. options are CL.USAGE's.
func (p *Proxy) Usage(domain string, options []string, progress *Progress) (Listing, error) {
	all := usage{}
	err := p.readPages(progress, "CL.USAGE", domain, options, func(f map[string]value) {
		all = append(all, counter{
			Descriptor: f["descriptor"].texts(), Rule: f["rule"].text(),
			Limit: f["limit"].number(), Used: f["used"].number(), Remaining: f["remaining"].number(), ResetMs: f["reset_ms"].number(),
		})
	})
	all = sortedOnce(all, func(a, b counter) int {
		return cmp.Or(slices.Compare(a.Descriptor, b.Descriptor), cmp.Compare(a.Rule, b.Rule))
	})
	slices.SortStableFunc(all, func(a, b counter) int { return cmp.Compare(b.percent(), a.percent()) })
	return all, err
}

// usage is a Listing.
type usage []counter

// Rows implements Listing.
func (all usage) Rows() [][]string {
	rows := [][]string{{"descriptor", "rule", "limit", "used", "remaining", "reset_ms"}}
	for _, c := range all {
		rows = append(rows, []string{strings.Join(c.Descriptor, " "), c.Rule, count(c.Limit), count(c.Used), count(c.Remaining), count(c.ResetMs)})
	}
	return rows
}

// Text implements Listing. Callers' text comes last in a row, so that its width does not matter.
func (all usage) Text() string {
	if len(all) == 0 {
		return "No counter was found.\n"
	}
	rows := [][]string{{"FULL", "USED", "LIMIT", "RESET", "RULE", "DESCRIPTOR"}}
	for _, c := range all {
		full := "-"
		if c.Limit > 0 {
			full = fmt.Sprintf("%.0f%%", math.Floor(c.percent()))
		}
		rows = append(rows, []string{full, count(c.Used), count(c.Limit), span(c.ResetMs), printable(c.Rule), descriptorsOf(c.Descriptor)[0]})
	}
	return terminal.Table(rows)
}
