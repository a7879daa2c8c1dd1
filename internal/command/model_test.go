package command_test

import (
	"fmt"
	"math/big"
	"slices"
	"sort"
)

const (
	maxInteger = 1<<53 - 1
	maxSpan    = 200 * 365 * 86_400_000
	day        = 86_400_000
	maxHeld    = 400_000 // in a log
	maxAt      = 2_900_000_000_000
)

type spec struct {
	key, algorithm       string
	count, burst, period int64
	take                 *int64 // in place of the call's cost
}

type ask struct {
	cost, at, maxWait   int64
	peek, strict, force bool
}

type event struct{ time, cost int64 }

// A history is all that the naive model knows of a key: every call that
// counted, or for gcra the arrival time. It is never changed in place.
type history struct {
	period  int64
	events  []event
	arrival int64
}

type model map[string]history

// clamp keeps time from running back past the last call that counted.
func (s spec) clamp(h history, now int64) int64 {
	if len(h.events) == 0 {
		return now
	}
	last := h.events[len(h.events)-1].time
	if s.algorithm == "sliding" {
		last -= last % s.period
	}
	return max(now, last)
}

func (h history) sum(from, to int64) (total int64) {
	for _, e := range h.events {
		if from <= e.time && e.time < to {
			total = min(total+e.cost, maxInteger)
		}
	}
	return total
}

func (s spec) interval() int64 { return s.period * 1e6 / s.count }

// excess is by how much a call at now is over the limit: nanoseconds for gcra, and otherwise units.
func (s spec) excess(h history, now, cost int64) *big.Int {
	product := func(a, b int64) *big.Int { return new(big.Int).Mul(big.NewInt(a), big.NewInt(b)) }
	if s.algorithm == "gcra" {
		debt := new(big.Int).Sub(big.NewInt(h.arrival), product(now, 1e6))
		if debt.Sign() < 0 {
			debt.SetInt64(0)
		}
		return debt.Add(debt, product(s.interval(), cost-s.burst))
	}
	now = s.clamp(h, now)
	start, used := now-now%s.period, int64(0)
	switch s.algorithm {
	case "fixed", "calendar": // in UTC, a calendar of days is a fixed window
		used = h.sum(start, start+s.period)
	case "sliding":
		weighted := product(h.sum(start-s.period, start), start+s.period-now)
		used = h.sum(start, start+s.period) + weighted.Div(weighted, big.NewInt(s.period)).Int64()
	case "counters":
		width := (s.period + 59) / 60
		for slice := now/width - 60; slice <= now/width; slice++ {
			used += h.sum(slice*width, (slice+1)*width)
		}
	case "log":
		used = h.sum(now-s.period+1, now+1)
	}
	return big.NewInt(used + cost - s.count)
}

// until searches for the first millisecond at which the cost fits.
func (s spec) until(h history, now, cost int64) int64 {
	return int64(sort.Search(maxAt+3*maxSpan, func(d int) bool { return s.excess(h, now+int64(d), cost).Sign() <= 0 }))
}

func (s spec) record(h history, a ask, denied bool) history {
	switch {
	case s.algorithm != "gcra":
	case a.force && denied:
		debt := s.excess(h, a.at, s.burst+a.cost)
		if !debt.IsInt64() || debt.Int64() > maxSpan*1e6 {
			debt.SetInt64(maxSpan * 1e6)
		}
		return history{arrival: max(h.arrival, a.at*1e6+debt.Int64())}
	case s.burst == 0:
		return h
	case denied:
		return history{arrival: max(h.arrival, a.at*1e6+s.interval()*s.burst)}
	default:
		return history{arrival: max(h.arrival, a.at*1e6) + s.interval()*a.cost}
	}
	events := append(append([]event{}, h.events...), event{s.clamp(h, a.at), a.cost})
	if s.algorithm == "log" {
		room := s.count
		if a.force {
			room = maxHeld
		}
		for i := len(events) - 1; i >= 0; i-- {
			events[i].cost = min(events[i].cost, room)
			room -= events[i].cost
		}
		events = s.counted(events, s.clamp(h, a.at))
		for len(events) > int(s.count)+1 {
			events[1].cost += events[0].cost
			events = events[1:]
		}
	}
	return history{period: s.period, events: events}
}

// counted drops the calls that a log has no more use for.
func (s spec) counted(events []event, now int64) []event {
	return slices.DeleteFunc(events, func(e event) bool { return e.cost == 0 || e.time <= now-s.period })
}

// refund takes units from the calls since its time, and then from the newest that still count. changed is false if it takes none.
func (s spec) refund(h history, at, units int64) (next history, changed bool) {
	if s.algorithm == "gcra" {
		debt := s.excess(h, at, s.burst-units)
		if debt.Sign() <= 0 {
			return history{}, h.arrival > at*1e6
		}
		return history{arrival: at*1e6 + debt.Int64()}, true
	}
	now, width := s.clamp(h, at), s.period
	from := now - now%s.period // the oldest call that counts
	late := at < from
	switch s.algorithm {
	case "sliding":
		from -= s.period
	case "counters":
		width = (s.period + 59) / 60
		from = (now/width - 60) * width
		late = at < from
	case "log":
		width, from = 1, now-s.period+1
		late = at < from
	}
	if late || h.sum(from, now+width) == 0 {
		return h, false
	}
	// A count stops at maxInteger, so the calls of one window or slice are taken together.
	var events []event
	for _, e := range h.events {
		if n := len(events) - 1; n >= 0 && s.algorithm != "log" && events[n].time/width == e.time/width {
			events[n] = event{e.time, min(events[n].cost+e.cost, maxInteger)}
		} else {
			events = append(events, e)
		}
	}
	takeFrom := func(e *event) {
		taken := min(units, e.cost)
		e.cost, units = e.cost-taken, units-taken
	}
	for i := range events {
		if at < now && events[i].time/width >= at/width {
			takeFrom(&events[i])
		}
	}
	for i := len(events) - 1; i >= 0 && events[i].time >= from; i-- {
		takeFrom(&events[i])
	}
	if s.algorithm == "log" {
		return history{period: s.period, events: s.counted(events, now)}, true
	}
	return history{period: s.period, events: append(events, event{now, 0})}, true
}

type answer struct{ limited, limit, remaining, wait, reset, index int64 }

func (a answer) String() string {
	return fmt.Sprint(a.limited, a.limit, a.remaining, a.wait, a.reset, a.index)
}

func (s spec) decide(h history, a ask) (answer, *history) {
	if s.take != nil {
		a.cost = *s.take
	}
	if s.count == 0 {
		return answer{limited: 1, wait: -1}, nil
	}
	if s.algorithm != "gcra" && h.period != s.period {
		h = history{}
	}
	if a.cost < 0 {
		if next, changed := s.refund(h, a.at, -a.cost); changed {
			return s.standing(answer{limit: s.burst}, next, a.at), &next
		}
		return s.standing(answer{limit: s.burst}, h, a.at), nil
	}
	out, next := answer{limit: s.burst, wait: s.until(h, a.at, a.cost)}, (*history)(nil)
	denied := a.cost > s.burst || out.wait > a.maxWait
	if a.cost > 0 && (a.strict || a.force || !denied) {
		h = s.record(h, a, denied)
		next = &h
	}
	if denied {
		out.limited, out.wait = 1, s.until(h, a.at, a.cost)-a.maxWait
	}
	if a.cost > s.burst {
		out.wait = -1
	}
	return s.standing(out, h, a.at), next
}

// standing fills in what is left of the limit.
func (s spec) standing(out answer, h history, now int64) answer {
	out.remaining = int64(sort.Search(int(s.burst), func(n int) bool { return s.excess(h, now, int64(n)+1).Sign() > 0 }))
	out.reset = s.until(h, now, s.burst)
	return out
}

func (m model) do(specs []spec, a ask) answer {
	answers, nexts := make([]answer, len(specs)), make([]*history, len(specs))
	var binding answer
	for i, s := range specs {
		answers[i], nexts[i] = s.decide(m[s.key], a)
		got := answers[i]
		longer := binding.wait != -1 && (got.wait == -1 || got.wait > binding.wait)
		if got.index = int64(i); i == 0 || longer || got.wait == binding.wait && got.remaining < binding.remaining {
			binding = got
		}
	}
	for i, s := range specs {
		if nexts[i] != nil && !a.peek && (a.force || answers[i].limited == binding.limited) {
			m[s.key] = *nexts[i]
		}
	}
	return binding
}
