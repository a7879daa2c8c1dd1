package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A grade says how much a finding matters.
type grade string

// The grades. With a warning, CL.THROTTLE still works.
const (
	good    grade = "ok"
	warning grade = "warn"
	failure grade = "FAIL"
)

// A finding is one line of a report. Any that is not good has a remedy.
type finding struct {
	grade               grade
	topic, text, remedy string
}

// A Report is the findings in the order in which they were made.
type Report []finding

// Failed reports whether limiting would not work.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r, func(f finding) bool { return f.grade == failure })
}

func (r Report) String() string {
	var out strings.Builder
	for _, f := range r {
		fmt.Fprintf(&out, "%-5s %-11s %s\n", f.grade, f.topic, f.text)
		if f.remedy != "" {
			fmt.Fprintf(&out, "%18s%s\n", "", f.remedy)
		}
	}
	return out.String()
}

// sanitize makes text from a server or a setting safe for a terminal, with no password in it.
func sanitize(text string, passwords []string) string {
	// Redis repeats the start of an unknown command's arguments, which may be part of a password.
	text, _, _ = strings.Cut(text, ", with args")
	for _, password := range passwords {
		text = strings.ReplaceAll(text, password, "...")
	}
	return terminal.Safe(fmt.Sprintf("%.300s", text))
}
