package batch

import "time"

// This file decides when a round starts beside those in flight. More rounds mean
// less waiting, but smaller batches, which cost Redis more.

const (
	// A second round starts at once with this many calls. Each script call costs
	// Redis as much as some ten keys.
	overlapCalls = 128
	// No round starts for a slow Redis while this much is with it, so that a
	// backlog waits here, where it can be shed, and holds up no other lane.
	maxLoad = 2 * roundWeight

	// These are roughly what Redis spends on a round, and on each unit of its load.
	roundCost = 15 * time.Microsecond
	loadCost  = 3 * time.Microsecond
)

// A Pace is how the time of a round trip bears on a queue.
type Pace struct {
	// RTT is the time of a round trip to an idle server.
	RTT time.Duration
	// Spacing is how long jobs wait for the newest round to come back, however
	// slow that is, before they start another beside it.
	Spacing time.Duration
}

// roundDue reports whether a round should start now. If it should later, it sets the timer.
func (q *Queue) roundDue(now time.Time) bool {
	inFlight := len(q.inFlight)
	switch {
	case q.queued == 0 || q.starting:
		return false
	case inFlight == 0:
		return true
	case inFlight >= q.MaxRounds:
		return false
	case inFlight == 1 && q.queued >= overlapCalls:
		return true
	case q.Pace == nil:
		return false
	case q.stale.head != nil && inFlight < q.MaxRounds*3/4:
		// There is a backlog. Failing its jobs keeps the proxy busy, so it is slow to see
		// that a round is back, and Redis must have enough to do meanwhile.
		return true
	}
	wait, allowed := q.Pace().gap(inFlight, q.MaxRounds, q.load(), q.queued)
	when := q.inFlight[inFlight-1].sent.Add(wait)
	if allowed && now.Before(when) {
		q.setTimer(when, now)
	}
	return allowed && !now.Before(when)
}

// gap is how long after the newest round in flight another may start, if one may at all.
func (p Pace) gap(inFlight, maxRounds, load, queued int) (wait time.Duration, allowed bool) {
	// The rest of a round trip is the network's, and Redis is idle for it.
	work := time.Duration(inFlight+1)*roundCost + time.Duration(load)*loadCost
	switch {
	case queued >= overlapCalls && work < p.RTT:
		return 0, true
	case work < p.RTT/4 && inFlight < maxRounds/2:
		return 0, true
	case work < p.RTT/4:
		return 2 * p.RTT / time.Duration(maxRounds), true // so that the rounds last for the whole trip
	}
	return p.Spacing, load < maxLoad
}

// load is the work that is with Redis, where a full round counts as roundWeight.
func (q *Queue) load() (total int) {
	for _, r := range q.inFlight {
		total += max(r.weight, r.calls*roundWeight/roundCalls)
	}
	return total
}
