package replay

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/terminal"
)

// describe turns a key, whose format is in package rules, back into names and values.
func describe(key string) string {
	var entries []string
	for part := range strings.SplitSeq(key, ":") {
		if at := strings.IndexAny(part, "=~"); at >= 0 {
			entries = append(entries, unescape(part[:at])+"="+unescape(part[at+1:]))
		}
	}
	return strings.Join(entries, " ")
}

func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil { // the key was cut inside an escape
		return text
	}
	return printable(plain)
}

// printable is terminal.Safe for text that is listed with spaces between.
func printable(text string) string {
	if strings.ContainsAny(text, ` "`) {
		return strconv.Quote(text)
	}
	return terminal.Safe(text)
}

// describeLimit gives, for example, "60 per minute, fixed".
func describeLimit(rule *rules.Rule) string {
	count := grouped(rule.Count)
	if rule.Concurrent {
		return count + " at once"
	}
	if rule.Cost != nil {
		count += " " + printable(rule.Cost.Name)
	}
	text := fmt.Sprintf("%s per %s, %s", count, periodOf(rule), rule.Algorithm)
	if rule.Burst != rule.Count {
		text += ", burst " + grouped(rule.Burst)
	}
	if rule.BanFor > 0 {
		text += ", bans"
	}
	return text
}

func periodOf(rule *rules.Rule) string {
	switch {
	case rule.Period > 0:
		return describeSpan(rule.Period)
	case rule.Unit.Multiple == 1: // a calendar has only a Unit
		return rule.Unit.Name
	}
	return counted(rule.Unit.Multiple, rule.Unit.Name)
}

// describeSpan gives, for example, "minute" or "10 seconds".
func describeSpan(span time.Duration) string {
	units := []struct {
		name   string
		length time.Duration
	}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}}
	for _, unit := range units {
		if span == unit.length {
			return unit.name
		}
		if span%unit.length == 0 {
			return counted(int64(span/unit.length), unit.name)
		}
	}
	return span.String()
}

// grouped writes a count with commas.
func grouped(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

// short is grouped for a chart's axis, where it writes large round numbers as 20k or 1M.
func short(n int64) string {
	switch {
	case n >= 1e6 && n%1e6 == 0:
		return grouped(n/1e6) + "M"
	case n >= 1e4 && n%1e3 == 0:
		return grouped(n/1e3) + "k"
	}
	return grouped(n)
}

// counted gives "1 key" or "2 keys".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

// about marks a figure that is an estimate.
func about(estimated bool) string {
	if estimated {
		return "~"
	}
	return ""
}

// percent never rounds some to none, or most to all.
func percent(part, whole int64) string {
	switch part {
	case 0:
		return "0%"
	case whole:
		return "100%"
	}
	share := 100 * float64(part) / float64(whole)
	switch {
	case share < 0.1:
		return "<0.1%"
	case share > 99.9:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", share)
}

// Span says when the requests came.
func (r *Report) Span() string {
	to := r.To.Format(time.DateTime)
	if r.To.Format(time.DateOnly) == r.From.Format(time.DateOnly) {
		to = r.To.Format(time.TimeOnly)
	}
	return fmt.Sprintf("%s to %s UTC", r.From.Format(time.DateTime), to)
}

// HowRead says what the logs were taken for, and where in them each thing was found.
func (r *Report) HowRead() string {
	var places []string
	for _, name := range slices.Sorted(maps.Keys(r.Columns)) {
		if columns := r.Columns[name]; len(columns) > 0 {
			places = append(places, printable(name)+" from "+accesslog.List(columns))
		}
	}
	text := fmt.Sprintf("Read as %s: %s.", strings.Join(r.Formats, " and "), strings.Join(places, "; "))
	if r.Messages > 0 {
		text += fmt.Sprintf(" Left out %s, with no request.", counted(r.Messages, "other line"))
	}
	return text
}

// RuleNotes are sentences on what the table of rules leaves out, or cannot say.
func (r *Report) RuleNotes() (notes []string) {
	var unmet, reasons []string
	notReplayed := map[string][]string{} // by reason
	shadowed := false
	for _, rule := range r.Rules {
		switch why := rule.NotReplayed; {
		case why != "":
			if notReplayed[why] == nil {
				reasons = append(reasons, why)
			}
			notReplayed[why] = append(notReplayed[why], rule.Rule)
		case rule.Requests == 0:
			unmet = append(unmet, rule.Rule)
		}
		shadowed = shadowed || rule.Shadow && rule.Requests > 0
	}
	if shadowed {
		notes = append(notes, "A shadow rule shows the requests that are over it in shadow mode. Enforced, it may deny another number: replay it without shadow_mode.")
	}
	for _, why := range reasons {
		notes = append(notes, fmt.Sprintf("Not replayed, as %s: %s.", why, someOf(notReplayed[why])))
	}
	if unmet != nil {
		notes = append(notes, fmt.Sprintf("No request met %s.", someOf(unmet)))
	}
	return notes
}

// Units names what a rule counts, as in "requests per minute".
func (r RuleReport) Units() string {
	noun := "requests"
	if r.Cost != nil {
		noun = printable(r.Cost.Name)
	}
	return noun + " per " + periodOf(r.rule)
}

func (c *CostReport) Summary() string {
	return fmt.Sprintf("%s %s, of which those that it denied came to %s (%s)", grouped(c.Amount), printable(c.Name), grouped(c.Denied), percent(c.Denied, c.Amount))
}

// Figure writes one of the peak's figures, with a plus if it may be too low.
func (p *Peak) Figure(n int64) string {
	if p.AtLeast && n == p.Highest {
		return grouped(n) + "+"
	}
	return grouped(n)
}

func (d Denials) Summary() string {
	if d.Requests == 0 {
		return "none"
	}
	return counted(d.Requests, "request") + " from " + about(d.KeysEstimated) + counted(d.Keys, "key")
}
