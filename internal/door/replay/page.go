package replay

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"slices"
)

// maxDetailed is how many rules get charts. The table has them all.
const maxDetailed = 50

//go:embed page.html
var pageSource string

var pageFunctions = template.FuncMap{
	"grouped": grouped, "counted": counted, "percent": percent, "about": about, "share": share,
	"short": short, "printable": printable, "summary": Denials.summary, "costSummary": (*CostReport).summary, "figure": (*Peak).figure,
}

type page struct {
	*Report
	Span, HowRead string
	Timeline      timeChart
	Met           []RuleReport
	RuleNotes     []string
	Detailed      []ruleDetail
}

type ruleDetail struct {
	RuleReport
	Peaks *peakChart // nil for a limit of 0
	Use   *timeChart
}

// WriteHTML writes the report as one page, which has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	p := page{Report: r, Span: r.span(), HowRead: r.howRead(), Timeline: newTimeChart(&r.timeline, 0), Met: r.met(), RuleNotes: r.ruleNotes()}
	busiest := slices.SortedStableFunc(slices.Values(p.Met), func(a, b RuleReport) int {
		return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(b.Requests, a.Requests))
	})
	for _, rule := range busiest[:min(len(busiest), maxDetailed)] {
		p.Detailed = append(p.Detailed, ruleDetail{rule, newPeakChart(&rule), newUseChart(&rule)})
	}
	// The template escapes what a log or a rule has written.
	return template.Must(template.New("page").Funcs(pageFunctions).Parse(pageSource)).Execute(w, p)
}
