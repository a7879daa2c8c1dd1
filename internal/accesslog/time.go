package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const commonLayout = "02/Jan/2006:15:04:05 -0700"

// layouts also match a fraction after the seconds. One with no zone is read as UTC.
var layouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05",
	"2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05 UTC", "2006-01-02T15:04:05 -0700 MST",
	commonLayout, "[" + commonLayout + "]", "02/Jan/2006:15:04:05", "02/Jan/2006 15:04:05",
}

// Outside these years a number is more likely a duration, or a spreadsheet's count of days.
// The last is also as late as the longest limit can be counted from.
const firstYear, lastYear = 1990, 2060

// A clock finds when each request came.
type clock struct {
	column string // takes the place of any guess
	// Lines of one second come together, so the last time is kept.
	lastText string
	lastTime int64
}

// set gives an entry its Time and Took.
func (c *clock) set(e *Entry) error {
	own := &e.format.columns
	e.Took = durationOf(e.Find(own[took]...).Value, e.format.unit)
	if c.column != "" {
		return c.setFirst(e, []string{c.column})
	}
	endErr := c.setFirst(e, own[end])
	ended := e.Time
	startErr := c.setFirst(e, own[start])
	switch hasStart, hasEnd := startErr == nil, endErr == nil; {
	case hasStart:
		if hasEnd && e.Took == 0 {
			e.Took = time.Duration(max(0, ended-e.Time))
		}
		return nil
	case hasEnd:
		e.Time = startOf(ended, e.Took)
		return nil
	case !errors.Is(startErr, errNoTime):
		return startErr
	case !errors.Is(endErr, errNoTime):
		return endErr
	}
	return c.setFirst(e, usualColumns[start])
}

func startOf(ended int64, took time.Duration) int64 {
	// Where a log has whole seconds, to take a millisecond off would move every request into the second before.
	if ended%int64(time.Second) == 0 {
		took = took.Truncate(time.Second)
	}
	return ended - int64(took)
}

var errNoTime = errors.New("it has no time")

// setFirst takes the first of the columns that holds a time. If none does, it leaves the entry as it was.
func (c *clock) setFirst(e *Entry, columns []string) error {
	var first error
	for _, name := range columns {
		cell := e.Find(name)
		if cell.Value == "" {
			continue
		}
		if cell.Value != c.lastText {
			nanos, err := parseTime(cell.Value)
			if err != nil {
				first = cmp.Or(first, err)
				continue
			}
			c.lastText, c.lastTime = cell.Value, nanos
		}
		e.Time, e.TimeColumn = c.lastTime, cell.Column
		return nil
	}
	return cmp.Or(first, errNoTime)
}

// isTimeColumn reports whether a column of this name would give a time, in any format.
func (c *clock) isTimeColumn(name string) bool {
	same := func(known string) bool { return strings.EqualFold(known, name) }
	if c.column != "" {
		return same(c.column)
	}
	return slices.ContainsFunc(usualColumns[start], same) || slices.ContainsFunc(formats, func(f *format) bool {
		return slices.ContainsFunc(f.columns[start], same) || slices.ContainsFunc(f.columns[end], same)
	})
}

// longestRequest bounds a duration, so that a wild one cannot move a request out of the years that can be counted.
const longestRequest = 365 * 24 * time.Hour

// durationOf reads a number of units, or text such as 1.5ms. It returns 0 for anything else.
func durationOf(text string, unit time.Duration) time.Duration {
	if text == "" {
		return 0
	}
	n, err := strconv.ParseFloat(text, 64)
	nanos := n * float64(unit)
	if err != nil {
		written, _ := time.ParseDuration(text)
		nanos = float64(written)
	}
	if nanos > 0 && nanos < float64(longestRequest) {
		return time.Duration(math.Round(nanos))
	}
	return 0
}

// parseTime returns Unix nanoseconds.
func parseTime(text string) (int64, error) {
	t, ok := parseUnix(text)
	if !ok {
		t, ok = parseDate(text)
	}
	if !ok {
		return 0, fmt.Errorf("%s is not a time: write it as in 2025-01-29T08:30:00Z, or in Unix seconds or milliseconds", Excerpt(text))
	}
	if year := t.UTC().Year(); year < firstYear || year > lastYear {
		return 0, fmt.Errorf("the time %s is not between the years %d and %d: write it as in 2025-01-29T08:30:00Z, or in Unix seconds or milliseconds",
			Excerpt(text), firstYear, lastYear)
	}
	return t.UnixNano(), nil
}

func parseDate(text string) (time.Time, bool) {
	const dateLength = len(time.DateOnly)
	if len(text) > dateLength && text[dateLength] == ' ' {
		text = text[:dateLength] + "T" + text[dateLength+1:]
	}
	text = strings.ToUpper(text) // RFC 3339 allows t and z
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// exponentForm needs ten digits. A spreadsheet's 1.74E+12 has lost the time of day.
var exponentForm = regexp.MustCompile(`^\d\.\d{9,20}[eE]\+?\d\d?$`)

// parseUnix reads seconds, milliseconds, microseconds or nanoseconds, which it tells
// apart by their size. It uses no float64, which would move a time by some nanoseconds,
// and so perhaps into the window before.
func parseUnix(text string) (time.Time, bool) {
	if strings.IndexByte(text, '.') == 1 && exponentForm.MatchString(text) {
		exact, _ := new(big.Rat).SetString(text)
		text = exact.FloatString(9)
	}
	whole, fraction, _ := strings.Cut(strings.Replace(text, ",", ".", 1), ".")
	if !isDigits(whole) || !isDigits(fraction) {
		return time.Time{}, false
	}
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return time.Time{}, false
	}
	perSecond := int64(1)
	for n/perSecond >= 1e11 {
		perSecond *= 1000
	}
	unit := int64(time.Second) / perSecond
	nanos := n % perSecond * unit
	for _, digit := range fraction {
		unit /= 10
		nanos += int64(digit-'0') * unit
	}
	return time.Unix(n/perSecond, nanos), true
}

func isDigits(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}
