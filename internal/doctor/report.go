package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A Grade says how much a finding matters.
type Grade string

// The grades. With a Warning, CL.THROTTLE still works.
const (
	Good    Grade = "ok"
	Warning Grade = "warn"
	Failure Grade = "FAIL"
)

// A Finding is one line of a report. Any that is not Good has a remedy.
type Finding struct {
	Grade               Grade
	Topic, Text, Remedy string
}

// A Report is the findings in the order in which they were made.
type Report []Finding

// Failed reports whether limiting would not work.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r, func(f Finding) bool { return f.Grade == Failure })
}

func (r Report) String() string {
	var out strings.Builder
	for _, f := range r {
		fmt.Fprintf(&out, "%-5s %-11s %s\n", f.Grade, f.Topic, f.Text)
		if f.Remedy != "" {
			fmt.Fprintf(&out, "%18s%s\n", "", f.Remedy)
		}
	}
	return out.String()
}

// printable makes text from a server or a setting safe for a terminal.
func printable(text string, passwords []string) string {
	// Redis repeats the start of an unknown command's arguments, which may be part of a password.
	text, _, _ = strings.Cut(text, ", with args")
	for _, password := range passwords {
		text = strings.ReplaceAll(text, password, "...")
	}
	return terminal.Safe(fmt.Sprintf("%.300s", text))
}
