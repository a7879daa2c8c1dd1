package gcra

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/counters"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/algorithm/log"
	"github.com/cellproxy/cellproxy/internal/algorithm/sliding"
)

// Fixed returns a limit of count in each window. Windows begin at multiples of
// period after the Unix epoch, so twice the count can pass around an edge.
//
// Here and in Sliding, Counters and Log, period is whole milliseconds, and a
// count of 0 denies every call.
func Fixed(count int64, period time.Duration) Limit { return window(fixed.Algorithm, count, period) }

// Sliding returns a limit of about count in any period. It estimates that from
// the counts of two fixed windows.
func Sliding(count int64, period time.Duration) Limit {
	return window(sliding.Algorithm, count, period)
}

// Counters returns a limit of count in any period, which it counts in sixty
// slices. A call can so count for up to a sixtieth of the period too long.
func Counters(count int64, period time.Duration) Limit {
	return window(counters.Algorithm, count, period)
}

// Log returns a limit of exactly count in any period. It keeps the time of
// every call, so count is at most 100,000.
func Log(count int64, period time.Duration) Limit { return window(log.Algorithm, count, period) }

func window(a *algorithm.Algorithm, count int64, period time.Duration) Limit {
	return Limit{algorithm: a, count: count, period: period}.WithBurst(count)
}

// Calendar returns a limit of count in each period of the calendar. A period is
// a whole number of days, weeks, months or years: "1d", "2w", "1mo" or "1y". It
// begins at midnight in zone, which is UTC if nil. Weeks begin on Monday, months
// on the 1st and years on 1 January, unless [Limit.Since] says otherwise.
func Calendar(count int64, period string, zone *time.Location) Limit {
	p := &periods{length: period}
	p.schedule, p.known = calendar.ParsePeriod(period)
	p.schedule.Zone = cmp.Or(zone, time.UTC)
	return Limit{algorithm: calendar.Algorithm, count: count, periods: p}.WithBurst(count)
}

// periods are a calendar limit's settings. Limits share them, so they never change.
type periods struct {
	schedule calendar.Schedule
	// length and since are as the caller gave them, and known says that length was understood.
	length, since string
	known         bool
}

// Since returns a [Calendar] limit one of whose periods begins on the given day,
// such as a customer's billing day. A 31st falls on the last day of a shorter month.
func (l Limit) Since(year int, month time.Month, day int) Limit {
	var p periods
	if l.periods != nil {
		p = *l.periods
	}
	p.since = fmt.Sprintf("%04d-%02d-%02d", year, month, day)
	p.schedule.Since, _ = calendar.ParseDate(p.since) // problem reports a bad one
	l.periods = &p
	return l.WithBurst(l.Burst())
}

func (l Limit) isGCRA() bool     { return l.algorithm == nil }
func (l Limit) isCalendar() bool { return l.algorithm == calendar.Algorithm }

func (p *periods) String() string {
	text := p.length + " in " + p.schedule.Zone.String()
	if p.since != "" {
		text += " since " + p.since
	}
	return text
}

// current is the length of the period that has now.
func (p *periods) current() time.Duration {
	start, end := p.schedule.PeriodAt(time.Now().UnixMilli())
	return time.Duration(end-start) * time.Millisecond
}

func (p *periods) problem() string {
	if !p.known {
		return `the period must be a whole number with d, w, mo or y, such as "1mo", of up to 200 years`
	}
	if _, isDate := calendar.ParseDate(p.since); p.since != "" && !isDate {
		return "Since must be given a day that exists, in a year from 0 to 9999"
	}
	return ""
}

// windowProblem is problem for every algorithm but GCRA.
func (l Limit) windowProblem() string {
	switch {
	case l.count < 0 || l.count > algorithm.MaxInteger:
		return "the count must be from 0 to 2^53-1"
	case l.Burst() != l.count:
		return "WithBurst works only on a limit from Per"
	case l.isCalendar():
		return l.periods.problem()
	case l.period <= 0 || l.period > cell.MaxSpan:
		return "the period must be positive, and at most 200 years"
	case l.period%time.Millisecond != 0:
		return "the period must be whole milliseconds"
	}
	if _, err := algorithm.NewLimit(l.algorithm, l.count, l.count, l.period.Milliseconds()); err != nil {
		return err.Error()
	}
	return ""
}

// general returns the limit on the engine's terms, which are empty if it is invalid.
func (l *Limit) general() algorithm.Limit {
	switch {
	case !l.valid:
		return algorithm.Limit{}
	case l.isGCRA():
		return l.cell.General()
	case l.isCalendar():
		return calendar.NewLimit(l.count, l.periods.schedule)
	}
	limit, _ := algorithm.NewLimit(l.algorithm, l.count, l.count, l.period.Milliseconds()) // windowProblem has seen the error
	return limit
}
