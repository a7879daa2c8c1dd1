package rules

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	day         = 24 * time.Hour
	year        = 365 * day
	maxPeriod   = 200 * year
	maxLogCount = 100_000
)

var (
	algorithms = []string{"fixed", "gcra", "sliding", "counters", "log"}
	units      = map[string]time.Duration{
		"second": time.Second, "minute": time.Minute, "hour": time.Hour,
		"day": day, "week": 7 * day, "month": 30 * day, "year": year,
	}
	periodSuffixes = map[string]time.Duration{
		"": time.Second, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day,
	}
)

// limit reads a rate_limit into the parts of a Rule that it decides.
func (l *loader) limit(r *Rule, f field) {
	var fields map[string]field
	if !isNull(f.value) {
		if fields = l.fields(f.value, limitSection); fields == nil {
			return
		}
	}
	r.name, _ = l.text(fields["name"])
	r.replaces = l.replaces(fields["replaces"], r.name)
	if r.unlimited = l.flag(fields["unlimited"]); r.unlimited {
		l.checkUnlimited(fields)
		return
	}

	before := l.failures
	if count := fields["requests_per_unit"]; count.present() {
		r.Count, _ = l.integer(count, 0)
	} else {
		l.fail(f.line, "rate_limit has no count", "add requests_per_unit (0 denies every request), or set unlimited to true")
	}
	r.Period = l.period(fields["unit"], fields["period"], f.line)
	r.Algorithm = l.algorithm(fields["algorithm"])
	r.Burst = r.Count
	if burst := fields["burst"]; burst.present() {
		r.Burst, _ = l.integer(burst, 1)
		if r.Algorithm != "gcra" {
			l.fail(burst.line, "burst works only with gcra", "set algorithm to gcra, or remove burst")
		}
	}
	if l.failures == before {
		l.checkBounds(r, fields)
	}
}

func (l *loader) checkUnlimited(fields map[string]field) {
	for _, name := range []string{"unit", "period", "algorithm", "burst"} {
		if f := fields[name]; f.present() && (f.value.Value != "" || len(f.value.Content) > 0) {
			l.fail(f.line, "an unlimited rule takes no "+name, "remove "+name+" or unlimited")
		}
	}
	// Envoy loads this, so it cannot be an error.
	if f := fields["requests_per_unit"]; f.present() {
		l.warn(f.line, "requests_per_unit has no effect on an unlimited rule", "remove it or unlimited")
	}
}

func (l *loader) checkBounds(r *Rule, fields map[string]field) {
	countLine := fields["requests_per_unit"].line
	if r.Algorithm == "log" && r.Count > maxLogCount {
		l.fail(countLine, fmt.Sprintf("a log holds at most %d requests", maxLogCount), "lower the count, or use the counters algorithm")
	}
	if r.Algorithm != "gcra" || r.Count == 0 {
		return
	}
	if interval := int64(r.Period) / r.Count; interval == 0 {
		l.fail(countLine, "gcra cannot admit more than one request a nanosecond", "lower the count, or use the fixed algorithm")
	} else if r.Burst > int64(maxPeriod)/interval {
		l.fail(fields["burst"].line, "this burst would take over 200 years to refill", "lower burst, or raise the rate")
	}
}

func (l *loader) algorithm(f field) string {
	if !f.present() {
		return "fixed"
	}
	word, ok := l.word(f)
	if ok && !slices.Contains(algorithms, word) {
		l.fail(f.line, "unknown algorithm "+quote(word), "use fixed, gcra, sliding, counters or log")
	}
	return word
}

// period reads whichever of unit and period the rate_limit on the given line has.
func (l *loader) period(unit, period field, line int) time.Duration {
	switch {
	case unit.present() && period.present():
		l.fail(period.line, "rate_limit has both unit and period", "remove one")
	case unit.present():
		word, ok := l.word(unit)
		if ok && units[word] == 0 {
			l.fail(unit.line, "unknown unit "+quote(word), "use second, minute, hour, day, week, month or year")
		}
		return units[word]
	case period.present():
		return l.duration(period)
	default:
		l.fail(line, "rate_limit has no unit", "add a unit such as minute, or a period such as 15m")
	}
	return 0
}

func (l *loader) duration(f field) time.Duration {
	word, ok := l.word(f)
	if !ok {
		return 0
	}
	digits := strings.TrimRight(word, "mshd")
	scale := periodSuffixes[word[len(digits):]]
	n, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case scale == 0 || errors.Is(err, strconv.ErrSyntax):
		l.fail(f.line, "unknown period "+quote(word), "write whole seconds, or a whole number with ms, s, m, h or d, such as 15m")
	case strings.Contains(f.value.Value, "M") && scale == time.Minute:
		l.fail(f.line, "period "+quote(f.value.Value)+" could be minutes or months", "write m for minutes, or a number of days with d")
	case n < 1 || n > int64(maxPeriod/scale):
		l.fail(f.line, "period "+quote(word)+" is out of range", "use 1ms to 73000d (200 years)")
	default:
		return time.Duration(n) * scale
	}
	return 0
}

func (l *loader) replaces(f field, own string) []string {
	var names []string
	for _, item := range l.list(f, replacesSection) {
		fields := l.fields(l.resolve(item), replacesSection)
		if l.stopped {
			break
		}
		if fields == nil {
			continue
		}
		name, ok := l.required(fields, "name", item.Line)
		switch {
		case !ok:
		case name == own:
			l.fail(item.Line, "rule "+quote(name)+" replaces itself", "name another rule, or remove this entry")
		default:
			names = append(names, name)
			l.replaced[mention{name, item.Line}] = true
		}
	}
	return names
}
