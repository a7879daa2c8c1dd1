package replay

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// sampledLines is how many of a log's first lines are asked for the names of their columns.
const sampledLines = 1000

// A reading is the first pass of a replay. It takes from each line what the gateways need, and notes how the logs were understood.
type reading struct {
	gateways []*gateway // the first is on trial
	options  accesslog.Options
	sorter   sorter
	values   []string

	requests int64
	// fractions says that some request's time is not a whole second.
	fractions bool
	skipped   accesslog.Skipped
	// extents has the name of a log with each extent, and copies those of the logs that share one.
	extents map[extent]string
	copies  nameList
	// unseen are the columns of --column in which no line has had a value.
	unseen                                  []string
	columns, formats, programs, timeColumns nameList
}

// An extent tells one log from another.
type extent struct {
	first, last int64 // the times of those entries
	entries     int
}

func newReading(config Config, gateways []*gateway) (*reading, error) {
	var keys, costs []string
	for _, g := range gateways {
		keys, costs = append(keys, g.keys...), append(costs, g.costs...)
	}
	given, err := parseColumns(config.Columns, keys, costs)
	if err != nil {
		return nil, err
	}
	for _, g := range gateways {
		if err := g.chooseSources(given, config.TrustedProxies); err != nil {
			return nil, err
		}
	}
	r := &reading{gateways: gateways, options: accesslog.Options{Pattern: config.Pattern}, unseen: given.all(), extents: map[extent]string{}}
	if columns := given[timeName]; columns != nil {
		r.options.TimeColumn = columns[0]
	}
	return r, nil
}

// readAll goes by name, so that the order of requests at one instant does not depend on how the logs were listed.
func (r *reading) readAll(logs []accesslog.Log) error {
	byName := func(a, b accesslog.Log) int { return strings.Compare(a.Name, b.Name) }
	for _, log := range slices.SortedStableFunc(slices.Values(logs), byName) {
		if err := r.readLog(log); err != nil {
			return err
		}
	}
	return r.check()
}

func (r *reading) readLog(log accesslog.Log) error {
	reader, err := accesslog.Open(log, r.options)
	if err != nil {
		return err
	}
	for seen := (extent{}); ; seen.entries++ {
		e, err := reader.Next()
		if e == nil {
			r.skipped.Join(reader.Skipped)
			r.noteExtent(log.Name, seen)
			return err
		}
		if seen.entries < sampledLines {
			for _, name := range e.Columns() {
				r.columns.add(name)
			}
		}
		if seen.entries == 0 {
			seen.first = e.Time
		}
		seen.last = e.Time
		if err := r.readValues(e); err != nil {
			reader.Skipped.Add(e.Place, err)
		} else if err := r.sorter.add(sortKey{e.Time, seen.first}, r.values); err != nil {
			return err
		}
	}
}

// noteExtent notices a log that is given twice, as a file and its gzip may be.
func (r *reading) noteExtent(name string, seen extent) {
	if earlier, taken := r.extents[seen]; taken && seen.first != seen.last {
		r.copies.add(earlier)
		r.copies.add(name)
	}
	r.extents[seen] = name
}

// readValues serves both sets of rules, so that a line which either refuses charges neither.
func (r *reading) readValues(e *accesslog.Entry) error {
	r.unseen = slices.DeleteFunc(r.unseen, func(column string) bool { return e.Find(column).Value != "" })
	if e.MayBeMessage() && !slices.ContainsFunc(r.gateways, func(g *gateway) bool { return g.findsAnythingIn(e) }) {
		return accesslog.ErrNotRequest
	}
	r.values = r.values[:0]
	for _, g := range r.gateways {
		values, err := g.read(e, r.values)
		if err != nil {
			return err
		}
		r.values = values
	}
	r.requests++
	r.fractions = r.fractions || e.Time%int64(time.Second) != 0
	r.formats.add(e.Format())
	r.programs.add(e.Program)
	r.timeColumns.add(e.TimeColumn)
	return nil
}

// check refuses a replay whose report would only say that nothing was denied.
func (r *reading) check() error {
	trial := r.gateways[0]
	isReplayed := func(rule *rules.Rule) bool { return trial.whyNotReplayed(rule) == "" }
	switch {
	case r.columns == nil && r.skipped.Messages == 0:
		return errors.New("the log is empty: give one that has requests")
	case r.requests == 0 && r.skipped.Lines == 0:
		return fmt.Errorf("the log has only messages, and no requests: turn on the server's access log, or say where a key is with --column KEY=COLUMN. %s", r.listColumns())
	case len(r.unseen) > 0:
		return fmt.Errorf("--column: no line has a value in %q. %s", r.unseen[0], r.listColumns())
	case len(trial.limits) > 0 && !slices.ContainsFunc(trial.limits, isReplayed):
		return r.noRuleApplies(trial.limits[0])
	case r.requests == 0:
		return r.skipped.Err("the log")
	}
	return nil
}

func (r *reading) noRuleApplies(first *rules.Rule) error {
	trial := r.gateways[0]
	lines := []string{"no limit can be replayed on this log:", fmt.Sprintf("%s: %s", first.Place(), trial.whyNotReplayed(first))}
	lines = append(lines, trial.warnings()...)
	if r.requests == 0 {
		lines = append(lines, r.skipped.Problems...)
	}
	return errors.New(strings.Join(lines, "\n  ") + "\n" + r.listColumns())
}

func (r *reading) listColumns() string {
	if r.columns == nil {
		return ""
	}
	return "The log's columns are " + accesslog.List(r.columns)
}

// foundColumns says where the time, and each key and cost of the rules on trial, were found.
func (r *reading) foundColumns() map[string][]string {
	found := map[string][]string{}
	for _, s := range r.gateways[0].requests.sources {
		for _, key := range s.keys {
			found[key] = append([]string{}, s.found...)
		}
	}
	for _, s := range r.gateways[0].costSources {
		found[s.Name] = append(found[s.Name], s.found...)
	}
	found[timeName] = r.timeColumns
	return found
}

// startColumn matches names that a request's start may have, in a log whose time is then likely its end.
var startColumn = regexp.MustCompile(`(?i)^(request_?)?(start(ed)?_?(time|at|ts)|creation_time)$`)

// unusedStartColumn returns such a name, if the time was guessed to be in a column with another.
func (r *reading) unusedStartColumn() string {
	guessedOther := r.options.TimeColumn == "" && !slices.ContainsFunc(r.timeColumns, startColumn.MatchString)
	if i := slices.IndexFunc(r.columns, startColumn.MatchString); i >= 0 && guessedOther {
		return r.columns[i]
	}
	return ""
}

func (r *reading) warnings() (warnings []string) {
	for i, g := range r.gateways {
		for _, warning := range g.warnings() {
			switch {
			case slices.Contains(warnings, warning):
			case i > 0:
				warnings = append(warnings, "for --against, "+warning)
			default:
				warnings = append(warnings, warning)
			}
		}
	}
	if slices.ContainsFunc(r.gateways, (*gateway).lacksColumn) {
		warnings = append(warnings, "the log has only the columns "+accesslog.List(r.columns))
	}
	if start := r.unusedStartColumn(); start != "" {
		warnings = append(warnings, fmt.Sprintf("the time is from %s: if %[2]s is when each request came, use --column time=%[2]s",
			accesslog.List(r.timeColumns), printable(start)))
	}
	origins := r.programs
	if len(origins) < 2 {
		origins = r.formats
	}
	if len(origins) > 1 {
		warnings = append(warnings, fmt.Sprintf("the requests are from more than one origin (%s), and one that two of them logged counts twice: keep the lines of one",
			accesslog.List(origins)))
	}
	if r.copies != nil {
		warnings = append(warnings, "these logs seem to be copies, whose requests count twice: "+strings.Join(r.copies, ", "))
	}
	if r.sorter.fileErr != nil {
		warnings = append(warnings, fmt.Sprintf("the log was sorted in memory (%v): set TMPDIR to a folder that can be written to", r.sorter.fileErr))
	}
	return warnings
}
