package calendar

import (
	_ "embed"
	"strconv"
	"strings"
	"time"
)

// ScheduleLua is this file's twin, in UTC only, for the standalone script.
//
//go:embed schedule.lua
var ScheduleLua string

const secondsPerDay = 86_400

// A Schedule is periods of some days, or else of some months.
type Schedule struct {
	days, months int
	// Since is the first day of some period, as its midnight in UTC.
	Since time.Time
	Zone  *time.Location
}

var (
	firstDay    = time.Date(1970, time.January, 1, 0, 0, 0, 0, time.UTC)
	firstMonday = firstDay.AddDate(0, 0, 4)
)

// units has each one's schedule, and how many of it make 200 years.
var units = map[string]struct {
	Schedule
	most uint64
}{
	"d":  {Schedule{days: 1, Since: firstDay}, 73_000},
	"w":  {Schedule{days: 7, Since: firstMonday}, 10_428},
	"mo": {Schedule{months: 1, Since: firstDay}, 2_400},
	"y":  {Schedule{months: 12, Since: firstDay}, 200},
}

// ParsePeriod reads a whole number with d, w, mo or y in any case, of up to 200
// years. The periods are in UTC, and count from the first such unit of 1970.
func ParsePeriod(text string) (s Schedule, ok bool) {
	digits := strings.TrimRight(text, "dwmoyDWMOY")
	unit := units[strings.ToLower(text[len(digits):])]
	n, err := strconv.ParseUint(strings.TrimPrefix(digits, "+"), 10, 64)
	if err != nil || n < 1 || n > unit.most {
		return s, false
	}
	return Schedule{days: unit.days * int(n), months: unit.months * int(n), Since: unit.Since, Zone: time.UTC}, true
}

// ParseDate reads yyyy-mm-dd, for Since.
func ParseDate(text string) (date time.Time, ok bool) {
	date, err := time.Parse(time.DateOnly, text)
	return date, err == nil
}

// Length is a period's, in days or else in months.
func (s *Schedule) Length() (days, months int) { return s.days, s.months }

// longest bounds a period's milliseconds, with a day to spare for changes of the clocks.
func (s *Schedule) longest() int64 { return int64(s.days+31*s.months+1) * secondsPerDay * 1000 }

// PeriodAt implements algorithm.Schedule.
func (s *Schedule) PeriodAt(now int64) (start, end int64) {
	n := s.estimate(now)
	start, end = s.start(n), s.start(n+1)
	for now < start {
		n--
		start, end = s.start(n), start
	}
	for now >= end {
		n++
		start, end = end, s.start(n+1)
	}
	return start, end
}

// estimate is within a step or two of the number of the period that has the time.
// Period 0 starts on Since.
func (s *Schedule) estimate(now int64) int {
	if s.months == 0 {
		return int((now/1000-s.Since.Unix())/secondsPerDay) / s.days
	}
	year, month, _ := time.UnixMilli(now).UTC().Date()
	return (12*(year-s.Since.Year()) + int(month-s.Since.Month())) / s.months
}

// start is when period n begins.
func (s *Schedule) start(n int) int64 {
	if s.months == 0 {
		return 1000 * dayStart(s.Since.Unix()+int64(n*s.days)*secondsPerDay, s.Zone)
	}
	year, month, day := s.Since.Date()
	month += time.Month(n * s.months)
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	lastOfMonth := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC)
	return 1000 * dayStart(min(date.Unix(), lastOfMonth.Unix()), s.Zone)
}
