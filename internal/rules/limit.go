package rules

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/catalog"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
)

// maxListed is the most entries in rate_limits, which bounds the keys of one call.
const maxListed = 8

// limits reads rate_limits into first, and into the rules that it chains to that.
func (l *loader) limits(first *Rule, f field) {
	items := l.list(f, listedLimitSection)
	if len(items) > maxListed {
		l.fail(f.line, fmt.Sprintf("rate_limits has over %d limits", maxListed), "move some to another descriptor")
		return
	}
	lines, r := map[string]int{}, first
	for i, item := range items {
		if i > 0 {
			r.next = new(Rule)
			r = r.next
		}
		fields := l.fields(l.resolve(item), listedLimitSection)
		if fields == nil {
			continue
		}
		l.limit(r, fields, item.Line)
		r.listed, r.Shadow = true, l.flag(fields["shadow_mode"])
		name, ok := l.required(fields, "name", item.Line)
		if ok && lines[name] > 0 {
			l.fail(item.Line, fmt.Sprintf("the name %s is already on line %d", quote(name), lines[name]), "give each limit in the list its own")
		}
		lines[name] = item.Line
	}
}

// limit reads the fields of one limit, which starts on the given line, into the parts of a Rule that they decide.
func (l *loader) limit(r *Rule, fields map[string]field, line int) {
	if fields == nil {
		return
	}
	r.written = l.here(line)
	r.Name, _ = l.text(fields["name"])
	r.replaces = l.replaces(fields["replaces"], r.Name)
	r.Unlimited = l.flag(fields["unlimited"])
	if r.Unlimited {
		l.checkUnlimited(fields)
		return
	}
	if f := fields["ban_for"]; f.present() {
		r.BanFor = l.banFor(f)
	}
	if fields["concurrent"].present() {
		l.concurrent(r, fields)
		return
	}

	before := l.failures
	r.Cost = l.costOf(fields["cost"])
	if count := fields["requests_per_unit"]; count.present() {
		r.Count = l.integer(count, 0)
	} else {
		l.fail(line, "rate_limit has no count", "add requests_per_unit (0 denies every request), or set unlimited to true")
	}
	r.Algorithm = l.algorithm(fields["algorithm"])
	r.forced, r.onOutage = l.chargesAlways(fields["charge"]), l.outageMode(fields["on_outage"])
	r.Burst = r.Count
	if burst := fields["burst"]; burst.present() {
		r.Burst = l.integer(burst, 1)
		r.hasBurst = true
		if r.Algorithm != "gcra" {
			l.fail(burst.line, "burst works only with gcra", "set algorithm to gcra, or remove burst")
		}
	}
	length := l.unitOrPeriod(fields, line)
	if unit, _ := l.word(fields["unit"]); unit == "month" && l.CalendarMonths && !fields["algorithm"].present() {
		r.Algorithm = calendar.Algorithm.Name
	}
	if r.Algorithm == calendar.Algorithm.Name {
		schedule := l.schedule(length, fields)
		r.limit, r.Unit = calendar.NewLimit(r.Count, schedule), calendarUnitOf(schedule)
		r.schedule = &schedule
		r.zoned = fields["zone"].present() || fields["since"].present()
		return
	}
	l.refuseCalendarFields(fields)
	r.Period = l.period(length)
	r.Unit = unitOf(r.Period)
	if l.failures == before {
		l.build(r, fields)
	}
}

func (l *loader) banFor(f field) time.Duration {
	text, ok := l.text(f)
	length, err := algorithm.ParsePeriod(strings.TrimSpace(text), 1)
	if ok && err != nil {
		l.fail(f.line, "ban_for "+quote(text)+" is no length of time", "write a whole number with ms, s, m, h or d, such as 1h, of up to 200 years")
	}
	return time.Duration(length) * time.Millisecond
}

func (l *loader) chargesAlways(f field) bool {
	if !f.present() {
		return l.ChargeAlways
	}
	word, ok := l.word(f)
	if ok && word != "allowed" && word != "always" {
		l.fail(f.line, "unknown charge "+quote(word), "use allowed or always")
	}
	return word == "always"
}

// outageMode returns nil if the limit has none of its own.
func (l *loader) outageMode(f field) *policy.Mode {
	word, ok := l.word(f)
	if !ok || !f.present() {
		return nil
	}
	mode, err := policy.Parse(word)
	if err != nil {
		l.fail(f.line, "unknown on_outage "+quote(word), "use error, allow, deny or local")
	}
	l.set.answersInOutage = l.set.answersInOutage || mode != policy.Error
	return &mode
}

func (l *loader) checkUnlimited(fields map[string]field) {
	for _, name := range []string{"unit", "period", "algorithm", "burst", "zone", "since", "charge", "on_outage", "cost", "concurrent", "ban_for"} {
		if f := fields[name]; f.present() && (f.value.Value != "" || len(f.value.Content) > 0) {
			l.fail(f.line, "an unlimited rule takes no "+name, "remove "+name+" or unlimited")
		}
	}
	// Envoy loads this, so it cannot be an error.
	if f := fields["requests_per_unit"]; f.present() {
		l.warn(f.line, "requests_per_unit has no effect on an unlimited rule", "remove it or unlimited")
	}
}

// build makes the rule's limit, if its algorithm can serve that.
func (l *loader) build(r *Rule, fields map[string]field) {
	var err error
	r.counter = catalog.Named(r.Algorithm)
	r.limit, err = algorithm.NewLimit(r.counter, r.Count, r.Burst, r.Period.Milliseconds())
	if bound, ok := errors.AsType[*algorithm.BoundError](err); ok {
		l.fail(fields[bound.Field].line, bound.Problem, bound.Remedy)
	}
}

func (l *loader) algorithm(f field) string {
	if !f.present() {
		return fixed.Algorithm.Name
	}
	word, ok := l.word(f)
	if ok && catalog.Named(word) == nil {
		l.fail(f.line, "unknown algorithm "+quote(word), "use "+catalog.Choices(fixed.Algorithm))
	}
	return word
}

// unitOrPeriod returns whichever the limit on the given line has. If that is absent, an error has been reported.
func (l *loader) unitOrPeriod(fields map[string]field, line int) field {
	unit, period := fields["unit"], fields["period"]
	switch {
	case unit.present() && period.present():
		l.fail(period.line, "rate_limit has both unit and period", "remove one")
	case unit.present():
		return unit
	case period.present():
		return period
	default:
		l.fail(line, "rate_limit has no unit", "add a unit such as minute, or a period such as 15m")
	}
	return field{}
}

// period reads what unitOrPeriod returned.
func (l *loader) period(f field) time.Duration {
	switch f.name {
	case "unit":
		word, ok := l.word(f)
		if ok && units[word] == 0 {
			l.fail(f.line, "unknown unit "+quote(word), "use second, minute, hour, day, week, month or year")
		}
		return units[word]
	case "period":
		return l.duration(f)
	}
	return 0
}

func (l *loader) duration(f field) time.Duration {
	text, ok := l.text(f)
	if !ok {
		return 0
	}
	period, err := algorithm.ParsePeriod(strings.TrimSpace(text), 1)
	word, _ := l.word(f)
	_, isCalendars := calendar.ParsePeriod(word)
	switch {
	case err != nil && isCalendars:
		l.fail(f.line, "period "+quote(word)+" works only with calendar", "set algorithm to calendar, or write a number of days with d")
	case errors.Is(err, algorithm.ErrPeriodMonth):
		l.fail(f.line, "period "+quote(text)+" could be minutes or months", "write m for minutes, or a number of days with d")
	case errors.Is(err, algorithm.ErrPeriodRange):
		l.fail(f.line, "period "+quote(word)+" is out of range", "use 1ms to 73000d (200 years)")
	case err != nil:
		l.fail(f.line, "unknown period "+quote(word), "write whole seconds, or a whole number with ms, s, m, h or d, such as 15m")
	}
	return time.Duration(period) * time.Millisecond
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
			l.replaced = append(l.replaced, mention{ruleName{l.root.name, name}, l.here(item.Line)})
		}
	}
	return names
}
