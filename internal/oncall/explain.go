package oncall

import (
	"context"
	"fmt"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// Explain returns tables of the limits that apply to a request, and says why any
// descriptor has none. request is a domain, and then entries and AND.
func (p *Proxy) Explain(ctx context.Context, request []string) (string, error) {
	reply, err := p.ask(ctx, "CL.EXPLAIN", request...)
	if err != nil {
		return "", err
	}
	descriptors := descriptorsOf(request[1:])
	// WAIT is as wide as 23h59m59s, so that the columns stay put as it counts down.
	states := [][]string{{"DESCRIPTOR", "RULE", "STATE", "REMAINING", "WAIT     ", "RESET"}}
	sources := [][]string{{"RULE", "ALGORITHM", "SOURCE", "KEY"}}
	var reasons string
	for _, item := range reply.items() {
		f := item.fields()
		index := f["index"].number()
		if index < 0 || index >= int64(len(descriptors)) {
			return "", p.errMalformed("CL.EXPLAIN")
		}
		rule, wait := printable(f["rule"].text()), f["wait_ms"].number()
		if reason, unlimited := f["reason"]; unlimited {
			heading := "No limit applies to"
			if _, aboutOneRule := f["rule"]; aboutOneRule {
				heading = "A concurrent limit applies to"
			}
			reasons += fmt.Sprintf("%s %s:\n  %s\n", heading, descriptors[index], terminal.Safe(reason.text()))
			continue
		}
		if cost, hasCost := f["cost"]; hasCost {
			reasons += fmt.Sprintf("%s has the cost %s:\n  --http-proxy and Go's middleware settle it, and other doors charge only its before, %s\n",
				rule, printable(cost.text()), count(f["before"].number()))
		}
		states = append(states, []string{
			descriptors[index], rule, state(wait, f["shadow"].number() == 1),
			count(f["remaining"].number()) + " of " + count(f["limit"].number()), span(wait), span(f["reset_ms"].number()),
		})
		sources = append(sources, []string{rule, printable(f["algorithm"].text()), printable(f["source"].text()), printable(f["key"].text())})
	}
	var parts []string
	if len(states) > 1 {
		parts = append(parts, terminal.Table(states), terminal.Table(sources))
	}
	if reasons != "" {
		parts = append(parts, reasons)
	}
	if len(parts) == 0 {
		return "", p.errMalformed("CL.EXPLAIN")
	}
	return strings.Join(parts, "\n"), nil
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
func (p *Proxy) Reset(ctx context.Context, request []string) (string, error) {
	// A key that cannot be explained, because it holds something else, can still be removed.
	before, err := p.Explain(ctx, request)
	if err == nil {
		before += "\n"
	}
	reply, err := p.ask(ctx, "CL.RESET", request...)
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
