package rules

import (
	"strconv"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
)

// A Unit is a rule's period in the words of Envoy's protocol: 15m is 15 of "minute".
// The zero value is for a period that is no whole number of seconds.
type Unit struct {
	Name     string
	Multiple int64
}

// inKey is "minute" for one, and "15minute" for several.
func (u Unit) inKey() string {
	if u.Multiple == 1 {
		return u.Name
	}
	return strconv.FormatInt(u.Multiple, 10) + u.Name
}

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"second": time.Second, "minute": time.Minute, "hour": time.Hour,
	"day": day, "week": 7 * day, "month": 30 * day, "year": 365 * day,
}

func unitOf(period time.Duration) Unit {
	for _, name := range []string{"year", "month", "week", "day", "hour", "minute", "second"} {
		if period%units[name] == 0 {
			return Unit{name, int64(period / units[name])}
		}
	}
	return Unit{}
}

func calendarUnitOf(s calendar.Schedule) Unit {
	switch days, months := s.Length(); {
	case months > 0 && months%12 == 0:
		return Unit{"year", int64(months / 12)}
	case months > 0:
		return Unit{"month", int64(months)}
	case days%7 == 0:
		return Unit{"week", int64(days / 7)}
	default:
		return Unit{"day", int64(days)}
	}
}
