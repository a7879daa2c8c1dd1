package oncall

import (
	"fmt"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A Standing is one of CL.EXPLAIN's maps.
type Standing struct {
	Index int64  `json:"index"`
	Rule  string `json:"rule,omitempty"`
	// Reason is set in place of Figures.
	Reason string `json:"reason,omitempty"`
	*Figures
	record
}

// Figures describe a limit or a ban.
type Figures struct {
	Source    string `json:"source"`
	Key       string `json:"key"`
	Algorithm string `json:"algorithm"`
	Limit     int64  `json:"limit"`
	Used      int64  `json:"used"`
	Remaining int64  `json:"remaining"`
	WaitMs    int64  `json:"wait_ms"`
	ResetMs   int64  `json:"reset_ms"`
	Shadow    bool   `json:"shadow"`
	Cost      string `json:"cost,omitempty"`
	Before    *int64 `json:"before,omitempty"`
}

// Standings asks about the limits and bans on a request, which is a domain, and then entries and AND.
func (p *Proxy) Standings(request []string) (all []Standing, err error) {
	reply, err := p.ask("CL.EXPLAIN", request...)
	if err != nil {
		return nil, err
	}
	descriptors := descriptorsOf(request[1:])
	for _, item := range reply.items() {
		f := item.fields()
		s := Standing{Index: f["index"].number(), Rule: f["rule"].text(), Reason: f["reason"].text(), record: recordOf(f)}
		if s.Index < 0 || s.Index >= int64(len(descriptors)) {
			return nil, p.errMalformed("CL.EXPLAIN")
		}
		if s.Reason == "" {
			s.Figures = &Figures{
				Source: f["source"].text(), Key: f["key"].text(), Algorithm: f["algorithm"].text(),
				Limit: f["limit"].number(), Used: f["used"].number(), Remaining: f["remaining"].number(),
				WaitMs: f["wait_ms"].number(), ResetMs: f["reset_ms"].number(), Shadow: f["shadow"].number() == 1,
				Cost: f["cost"].text(), Before: f["before"].optional(),
			}
		}
		all = append(all, s)
	}
	if len(all) == 0 {
		return nil, p.errMalformed("CL.EXPLAIN")
	}
	return all, nil
}

// Explain returns tables of a request's Standings, and says why any descriptor has no limit.
func (p *Proxy) Explain(request []string) (string, error) {
	standings, err := p.Standings(request)
	if err != nil {
		return "", err
	}
	descriptors := descriptorsOf(request[1:])
	// WAIT is as wide as 23h59m59s, so that the columns stay put as it counts down.
	states := [][]string{{"DESCRIPTOR", "RULE", "STATE", "REMAINING", "WAIT     ", "RESET"}}
	sources := [][]string{{"RULE", "ALGORITHM", "SOURCE", "KEY"}}
	var remarks string
	for _, s := range standings {
		descriptor, rule := descriptors[s.Index], printable(s.Rule)
		switch {
		case s.Figures == nil:
			heading := "No limit applies to"
			if s.Rule != "" {
				heading = "No counter is shown for " + rule + " on"
			}
			remarks += fmt.Sprintf("%s %s:\n  %s\n", heading, descriptor, terminal.Safe(s.Reason))
		case s.isBan():
			states = append(states, []string{descriptor, rule, "BANNED", "-", span(s.WaitMs), "-"})
		default:
			states = append(states, []string{descriptor, rule, state(s.WaitMs, s.Shadow), s.remaining(), span(s.WaitMs), span(s.ResetMs)})
			sources = append(sources, []string{rule, printable(s.Algorithm), printable(s.Source), printable(s.Key)})
			if s.Before != nil {
				remarks += fmt.Sprintf("%s has the cost %s:\n  --http-proxy and Go's middleware settle it, and other doors charge only its before, %d\n",
					rule, printable(s.Cost), *s.Before)
			}
		}
		remarks += s.describeRecord()
	}
	var parts []string
	for _, table := range [][][]string{states, sources} {
		if len(table) > 1 {
			parts = append(parts, terminal.Table(table))
		}
	}
	if remarks != "" {
		parts = append(parts, remarks)
	}
	return strings.Join(parts, "\n"), nil
}

func (f *Figures) remaining() string {
	text := count(f.Remaining) + " of " + count(f.Limit)
	if f.Used > f.Limit {
		text += " (" + count(f.Used) + " used)"
	}
	return text
}

// describeRecord is a line on the standing's override or ban, if it has one.
func (s *Standing) describeRecord() (line string) {
	switch {
	case s.Kind == "":
		return ""
	case s.Figures == nil || !s.isBan():
		line = printable(s.Rule) + " is overridden"
	case s.Kind == "ban_for":
		line = printable(s.Source) + " is banned by ban_for"
	default:
		line = printable(s.Source) + " is banned"
	}
	if !s.Until.IsZero() {
		line += " until " + s.until()
	}
	if s.Note != "" {
		line += ": " + terminal.Safe(s.Note)
	}
	return line + "\n"
}

// descriptorsOf returns each descriptor's printable text.
func descriptorsOf(args []string) (descriptors []string) {
	var entries []string
	for _, arg := range args {
		if strings.EqualFold(arg, "AND") {
			descriptors, entries = append(descriptors, strings.Join(entries, " ")), nil
		} else {
			entries = append(entries, printable(arg))
		}
	}
	return append(descriptors, strings.Join(entries, " "))
}

func state(wait int64, shadow bool) string {
	switch {
	case shadow && wait != 0:
		return "over (shadow)"
	case shadow:
		return "ok (shadow)"
	case wait < 0:
		return "BLOCKED"
	case wait > 0:
		return "LIMITED"
	}
	return "ok"
}

// Reset removes a request's counters. It returns how they stood, and how many there were.
func (p *Proxy) Reset(request []string) (string, error) {
	// A key that cannot be explained, because it holds something else, can still be removed.
	before, err := p.Explain(request)
	if err == nil {
		before += "\n"
	}
	reply, err := p.ask("CL.RESET", request...)
	if err != nil {
		return "", err
	}
	switch removed := reply.number(); removed {
	case 0:
		return before + "There was no counter to remove.\n", nil
	case 1:
		return before + "Removed 1 counter.\n", nil
	default:
		return before + fmt.Sprintf("Removed %d counters.\n", removed), nil
	}
}
