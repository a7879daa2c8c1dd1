package replay

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A costSource finds one cost's final amount in each line of a log.
type costSource struct {
	*rules.Cost
	// given are the columns that --column adds up. They take the place of the guesses.
	given, guesses []string
	before         *source // nil if before is a number

	found nameList // the columns that had an amount
	// lacking counts the lines that have no final amount, and rounded those whose amount has a fraction.
	lacking, rounded int64
	// limited counts the requests that a limit of the log's own time denied, so that their amounts are not known.
	limited int64
}

func newCostSource(cost *rules.Cost, given []string) *costSource {
	s := &costSource{Cost: cost, given: given, guesses: []string{cost.Name}}
	switch cost.After.Kind {
	case rules.AfterStatus:
		s.guesses = nil
	case rules.AfterHeader:
		s.guesses = append(s.guesses, accesslog.ResponseHeaderColumns(cost.After.Words[0])...)
	case rules.AfterJSON:
		s.guesses = append(s.guesses, strings.Join(cost.After.Words, "."))
	}
	return s
}

// read returns the line's amount as a whole number, or "" if it has none.
func (s *costSource) read(e *accesslog.Entry) (string, error) {
	var sum int64
	var reported, rounded bool
	for _, cell := range s.cellsIn(e) {
		if cell.Value == "" {
			continue
		}
		amount, ok := rules.ParseAmount(cell.Value)
		exact, _ := strconv.ParseFloat(cell.Value, 64)
		if !ok || math.IsInf(exact, 0) {
			return "", fmt.Errorf("%s, in the column %s, is no amount for the cost %q: write a number of 0 or more, with no commas or units",
				accesslog.Excerpt(cell.Value), accesslog.Excerpt(cell.Column), s.Name)
		}
		sum, reported, rounded = addAmounts(sum, amount), true, rounded || exact < float64(amount)
		s.found.add(cell.Column)
	}
	if rounded {
		s.rounded++
	}
	// Such a cost is 0 or 1, so a column with more holds the status.
	if s.After.Kind == rules.AfterStatus && sum > 1 {
		sum, reported = s.Final(outcomeOf("", strconv.FormatInt(sum, 10)))
	}
	if reported {
		return strconv.FormatInt(sum, 10), nil
	}
	status := e.Status()
	outcome := outcomeOf("", status.Value)
	if outcome.Status == http.StatusTooManyRequests && !s.atOnce() {
		s.limited++
	}
	if _, known := s.Final(outcome); !known {
		s.lacking++
	} else if s.After.Kind == rules.AfterStatus {
		s.found.add(status.Column)
	}
	return "", nil
}

func (s *costSource) cellsIn(e *accesslog.Entry) (cells []accesslog.Cell) {
	for _, column := range s.given {
		cells = append(cells, e.Find(column))
	}
	if cells != nil {
		return cells
	}
	cell := e.Find(s.guesses...)
	if cell.Value == "" && s.After.Kind == rules.AfterBytes {
		cell = e.Size()
	}
	return []accesslog.Cell{cell}
}

// addAmounts stops at the greatest amount, so that no sum overflows.
func addAmounts(a, b int64) int64 { return min(a+b, algorithm.MaxInteger) }

// outcomeOf takes what read returned, and the line's status.
func outcomeOf(amount, status string) (o rules.Outcome) {
	if amount != "" {
		o.Amount, _ = strconv.ParseInt(amount, 10, 64)
		o.Reported = true
	}
	code, ok := rules.ParseAmount(status) // a data frame may have written 200.0
	switch {
	// These say that the caller left before any response: for nginx and Traefik, for ALB, for HAProxy, and for the rest.
	case code == 499, code == 460, status == "-1", ok && code == 0:
		o.CutShort = true
	case code >= 100 && code <= 599:
		o.Status = int(code)
	}
	return o
}

// atOnce reports whether the amount in the log is charged with the request, in place of before.
func (s *costSource) atOnce() bool { return s.After.Kind == "" }

func (s *costSource) warnings() (warnings []string) {
	remedy := fmt.Sprintf("say where it is with --column %s=COLUMN", printable(s.Name))
	switch {
	case s.found == nil && !s.atOnce():
		warnings = append(warnings, fmt.Sprintf("no line has a final amount for the cost %q, so only its before is charged: %s", s.Name, remedy))
	case s.found != nil && s.lacking > 0:
		warnings = append(warnings, fmt.Sprintf("the cost %q has no amount in %s, for which its before is charged", s.Name, counted(s.lacking, "line")))
	}
	lacksBefore := s.Source.Kind == rules.Context || s.before != nil && s.before.found == nil
	switch {
	case !lacksBefore:
	case !s.atOnce():
		warnings = append(warnings, fmt.Sprintf("no line has the before of the cost %q, so it counts as 1", s.Name))
	case s.found == nil:
		warnings = append(warnings, fmt.Sprintf("no line has an amount for the cost %q, so it counts as 1: %s", s.Name, remedy))
	}
	if s.limited > 0 {
		warnings = append(warnings, fmt.Sprintf("the log has the status 429 for %s, which would have added to the cost %q if served", counted(s.limited, "request"), s.Name))
	}
	if s.rounded > 0 {
		warnings = append(warnings, fmt.Sprintf("the cost %q has a fraction in %s, which is rounded up: log it in whole units", s.Name, counted(s.rounded, "line")))
	}
	return warnings
}
