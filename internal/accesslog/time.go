package accesslog

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// timeColumns are the names that a time column may have, in order of preference.
var timeColumns = []string{
	"time", "timestamp", "@timestamp", "ts", "datetime", "time_iso8601", "time_local", "msec",
	"time_ms", "timestamp_ms", "start_time", "StartUTC", "created_at", "date",
}

const commonLayout = "02/Jan/2006:15:04:05 -0700"

// layouts also match a fraction after the seconds. One with no zone is read as UTC.
var layouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05",
	"2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05 UTC", "2006-01-02T15:04:05 -0700 MST",
	commonLayout, "[" + commonLayout + "]",
}

// Outside these years a number is more likely a duration, or a spreadsheet's count of days.
// The last is also as late as the longest limit can be counted from.
const firstYear, lastYear = 1990, 2060

// timeIn reads the first of an entry's time columns that holds a time.
func timeIn(e *Entry) (int64, error) {
	var first error
	for _, name := range timeColumns {
		value := e.Column(name)
		if value == "" {
			continue
		}
		nanos, err := parseTime(value)
		if err == nil {
			return nanos, nil
		}
		first = cmp.Or(first, err)
	}
	return 0, cmp.Or(first, errNoTime)
}

func isTimeColumn(name string) bool {
	return slices.ContainsFunc(timeColumns, func(known string) bool { return strings.EqualFold(known, name) })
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
