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
	"grouped": grouped, "counted": counted, "percent": percent, "about": about, "share": share, "short": short, "printable": printable,
}

// WriteHTML writes the report as one page, which has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	// The template escapes what a log or a rule has written.
	return template.Must(template.New("page").Funcs(pageFunctions).Parse(pageSource)).Execute(w, r)
}

// Detailed returns the rules that get charts, the one with the most denials first.
func (r *Report) Detailed() []RuleReport {
	met := r.Met()
	slices.SortStableFunc(met, func(a, b RuleReport) int {
		return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(b.Requests, a.Requests))
	})
	return met[:min(len(met), maxDetailed)]
}
