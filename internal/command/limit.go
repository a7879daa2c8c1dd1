package command

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/catalog"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.LIMIT. limit.lua in package script makes the same checks in the same order.

// maxLimits is the most limits in one call.
const maxLimits = 16

const (
	errLimitUsage argumentError = "ERR each limit needs a key, a count and a period: CL.LIMIT key count period [BURST n] [USING algorithm] " +
		"[TAKE n] [ZONE zone] [SINCE date] [AND key count period ...] [COST n] [FORCE] [PEEK] [STRICT] [MAXWAIT duration] [AT unix-ms]"
	errTooMany      argumentError = "ERR AND joins at most 16 limits: make several calls"
	errBurst        argumentError = "ERR BURST works only with gcra: remove BURST or USING"
	errMaxWait      argumentError = "ERR MAXWAIT works only with one gcra limit: not with AND, STRICT or another algorithm"
	errForce        argumentError = "ERR FORCE does not go with STRICT or MAXWAIT: remove one"
	errCalendarOnly argumentError = "ERR ZONE and SINCE work only with calendar: add USING calendar, or remove them"
)

// A clause is one limit as the client wrote it.
type clause struct {
	position     int
	key, period  string // what the period means depends on the algorithm
	count, burst int64
	algorithm    *algorithm.Algorithm
	zone         *time.Location
	since        time.Time
}

func parseLimit(args []string, _ *rules.Set, c *engine.Call) error {
	o := options{cost: 1}
	for {
		cl := clause{position: len(c.Charges)}
		rest, err := o.readClause(&cl, args)
		if err != nil {
			return err
		}
		limit, err := o.limitOf(&cl, len(c.Charges) == 0 && len(rest) == 0)
		if err != nil {
			return err
		}
		if c.Find(cl.key) != nil {
			return argumentError("ERR key " + quote(cl.key) + " is given twice: give each limit its own key")
		}
		c.Add(cl.key, limit, 0)
		if len(rest) == 0 {
			break
		}
		if len(c.Charges) == maxLimits {
			return errTooMany
		}
		args = rest[1:]
	}
	if o.given[force] && (o.Strict || o.given[maxWait]) {
		return errForce
	}
	c.Options = o.Options
	for i, cost := range o.costs.first(len(c.Charges), o.cost) {
		charge := &c.Charges[i]
		charge.SetSignedCost(cost)
		charge.Force, charge.Origin.Position = o.given[force], i
	}
	return nil
}

// readClause reads a limit and any options, up to the next AND.
func (o *options) readClause(cl *clause, args []string) (rest []string, err error) {
	if len(args) < 3 {
		return nil, errLimitUsage
	}
	if cl.count, err = integer("count", args[1], 0, algorithm.MaxInteger); err != nil {
		return nil, err
	}
	cl.key, cl.period, cl.burst, cl.algorithm = args[0], args[2], cl.count, cell.Algorithm
	clear(o.given[burst:cost])
	for rest = args[3:]; err == nil && len(rest) > 0; {
		k := keywordOf(rest[0])
		if k == and {
			break
		}
		if k == noKeyword {
			return nil, unknown("option", rest[0], "BURST, USING, TAKE, ZONE, SINCE, AND, COST, FORCE, PEEK, STRICT, MAXWAIT or AT")
		}
		var value string
		if value, rest, err = o.read(k, rest); err == nil {
			err = o.setInClause(cl, k, value)
		}
	}
	return rest, err
}

func (o *options) setInClause(cl *clause, k keyword, value string) (err error) {
	var ok bool
	switch k {
	case burst:
		cl.burst, err = integer("BURST", value, 0, algorithm.MaxInteger)
	case using:
		cl.algorithm = catalog.Named(value)
		if cl.algorithm == nil {
			err = unknown("USING algorithm", value, catalog.Choices(cell.Algorithm))
		}
	case take:
		err = o.costs.readTake(cl.position, value)
	case zone:
		if cl.zone, ok = calendar.FindZone(value); !ok {
			err = unknown("ZONE", value, "an IANA name in its own letter case, such as America/New_York or UTC")
		}
	case since:
		if cl.since, ok = calendar.ParseDate(value); !ok {
			err = argumentError("ERR SINCE must be a date as yyyy-mm-dd, not " + quote(value))
		}
	default:
		err = o.set(k, value)
	}
	return err
}

// limitOf checks a clause. alone says that the call has no other.
func (o *options) limitOf(cl *clause, alone bool) (limit algorithm.Limit, err error) {
	var period int64
	var schedule calendar.Schedule
	isCalendar := cl.algorithm == calendar.Algorithm
	if isCalendar {
		schedule, err = o.scheduleOf(cl)
	} else {
		period, err = o.periodOf(cl)
	}
	isGCRA := cl.algorithm == cell.Algorithm
	mayWait := alone && isGCRA && !o.Strict
	switch {
	case err != nil:
		return limit, err
	case o.given[burst] && !isGCRA:
		return limit, errBurst
	case o.given[maxWait] && !mayWait:
		return limit, errMaxWait
	case isCalendar:
		return calendar.NewLimit(cl.count, schedule), nil
	}
	limit, err = algorithm.NewLimit(cl.algorithm, cl.count, cl.burst, period)
	if err == nil && time.Duration(limit.Interval*limit.Capacity) > cell.MaxSpan-o.MaxWait {
		err = cell.ErrTolerance
	}
	return limit, err
}

func (o *options) scheduleOf(cl *clause) (calendar.Schedule, error) {
	s, ok := calendar.ParsePeriod(cl.period)
	if !ok {
		return s, argumentError("ERR period must be a whole number with d, w, mo or y for calendar, up to 200 years, not " + quote(cl.period))
	}
	if o.given[zone] {
		s.Zone = cl.zone
	}
	if o.given[since] {
		s.Since = cl.since
	}
	return s, nil
}

// periodOf is for any algorithm but calendar.
func (o *options) periodOf(cl *clause) (int64, error) {
	if o.given[zone] || o.given[since] {
		return 0, errCalendarOnly
	}
	period, err := duration("period", cl.period, 1)
	if err == nil {
		return period, nil
	}
	if _, isCalendars := calendar.ParsePeriod(cl.period); isCalendars {
		err = argumentError("ERR period " + quote(cl.period) + " works only with calendar: add USING calendar, or give days with d")
	}
	return 0, err
}

func limitKeys(args []string) (keys []string) {
	var c engine.Call
	if parseLimit(args, nil, &c) != nil {
		return args[:1]
	}
	for _, charge := range c.Charges {
		keys = append(keys, charge.Key)
	}
	return keys
}

// replyLimit describes the limit that binds: limited, limit, remaining, wait_ms, reset_ms and index.
func replyLimit(dst []byte, c *engine.Call) []byte {
	binding := c.Binding()
	if binding < 0 {
		return appendIntegers(dst, 0, -1, -1, 0, 0, -1)
	}
	charge := &c.Charges[binding]
	v := &charge.Verdict
	return appendIntegers(dst, oneIf(v.Denied), charge.Limit.Capacity, v.Remaining, waitMillis(v.Wait), v.Reset.RoundUp(), int64(charge.Origin.Position))
}

// waitMillis gives a reply's wait_ms.
func waitMillis(wait algorithm.Span) int64 {
	if wait == algorithm.Never {
		return -1
	}
	return wait.RoundUp()
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
