package batch

import (
	"bytes"
	"math"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/sliding"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

// This file writes calls for batch.lua, which describes the layout.

// keyedForm's script updates each key once, however many calls name it.
var keyedForm = &form{script: script.New("batch")}

// distinctScript takes its place where that costs Redis less.
var distinctScript = script.New("distinct")

// fitsKeyed reports whether batch.lua can take a call.
func fitsKeyed(c *engine.Call) bool {
	for i := range c.Charges {
		switch l := &c.Charges[i].Limit; {
		case l.Algorithm != cell.Algorithm && l.Algorithm.Count == nil:
			return false
		case l.Algorithm == sliding.Algorithm && l.Capacity >= algorithm.MaxInteger/l.Period:
			return false // the weight of the previous window would not be exact
		}
	}
	return !c.Replay
}

// A step is a charge as the script sees it.
type step struct {
	capacity int64 // of a window
	numbers  [4]int64
	letter   byte // the algorithm's

	shadow, quota, force, strict, carry bool
}

// A try is a step that the script applies to a key some number of times.
type try struct {
	step
	key, times int32
	// limits is how many tries make the call that this one is part of.
	limits int32
}

// set makes s the ith charge of a call. Steps are written where they stay, since
// copying one that has just been written takes longer than the rest.
func (s *step) set(c *engine.Call, i int, now time.Time) {
	charge := &c.Charges[i]
	l := &charge.Limit
	if l.Algorithm == cell.Algorithm {
		s.setSpans(gcraSpans(c, i))
	} else {
		s.capacity, s.numbers[0] = l.Capacity, charge.SignedCost()
		s.numbers[1], s.numbers[2], s.numbers[3] = settings(l, now.UnixMilli())
	}
	s.letter = l.Algorithm.Name[0]
	if c.Peek {
		s.numbers[0] = 0
	} else {
		s.shadow, s.quota, s.force, s.strict, s.carry = charge.Shadow, charge.Quota, charge.Force, c.Strict, l.Carry
	}
}

// gcraSpans are a charge's add and ceiling, in nanoseconds: see gcra_step.lua.
func gcraSpans(c *engine.Call, i int) (add, ceiling int64) {
	charge := c.GCRA(i)
	switch refund := c.Charges[i].Refund; {
	case c.Peek:
		return 0, 0
	case refund > 0:
		charge.Cost = -refund
		return charge.Increment(), math.MaxInt64
	case !cell.Fits(charge.Interval, charge.Cost):
		return int64(cell.MaxSpan) + 1, charge.Tolerance()
	case charge.Cost > charge.Burst: // no wait would make it fit
		return charge.Increment(), charge.Tolerance()
	}
	return charge.Increment(), charge.Tolerance() + charge.MaxWait
}

func (s *step) setSpans(add, ceiling int64) {
	const ms = algorithm.Millisecond
	s.numbers[0], s.numbers[1], s.numbers[2], s.numbers[3] = add/ms, add%ms, ceiling/ms, ceiling%ms
}

// plan turns the calls into tries.
func (e *Eval) plan(now time.Time) {
	e.tries = e.tries[:0]
	for i := range e.keys {
		e.keys[i].tries = 0
	}
	keys := e.keyOfCharge
	for _, c := range e.calls {
		if c.Extra > 0 && !c.Peek && c.Charges[0].Cost > 0 {
			// Extra goes first, leaving room for the cost, in parts that halve.
			// Taking each part that fits comes to exactly as much as fits.
			charge := c.GCRA(0)
			for left := min(c.Extra, charge.Burst-charge.Cost); left > 0; left /= 2 {
				part := e.newTry(keys[0], 1)
				part.letter = cell.Algorithm.Name[0]
				part.setSpans((left+1)/2*charge.Interval, charge.Tolerance()-charge.Increment())
				e.countTry()
			}
		}
		for i := range c.Charges {
			e.newTry(keys[i], len(c.Charges)).set(c, i, now)
			e.countTry()
		}
		keys = keys[len(c.Charges):]
	}
}

// newTry adds a try on a key. Its caller fills in the step, and then calls countTry.
func (e *Eval) newTry(key int32, limits int) *try {
	e.tries = append(e.tries, try{})
	t := &e.tries[len(e.tries)-1]
	t.key, t.times, t.limits = key, 1, int32(limits)
	return t
}

// countTry folds the newest try into its key's last, if they are equal calls of one limit.
func (e *Eval) countTry() {
	newest := len(e.tries) - 1
	t := &e.tries[newest]
	k := &e.keys[t.key]
	if k.tries > 0 && t.limits == 1 {
		if last := &e.tries[k.lastTry]; last.limits == 1 && last.step == t.step {
			last.times++
			e.tries = e.tries[:newest]
			return
		}
	}
	k.tries, k.lastTry = k.tries+1, newest
}

// appendTries writes the calls. Those in a row that differ only in their new keys make one run.
func (e *Eval) appendTries(dst []byte) []byte {
	dst = append(dst, flag(len(e.keyOfCharge) > len(e.calls)))
	var keysUsed int32
	var runStart, runCalls int
	for tries := e.tries; len(tries) > 0; tries = tries[tries[0].limits:] {
		start := len(dst)
		dst = appendDoubles(dst, 1, int64(tries[0].limits))
		for i := range tries[0].limits {
			t := &tries[i]
			position := int64(t.key) + 1
			if t.key == keysUsed {
				position, keysUsed = 0, keysUsed+1
			}
			dst = appendDoubles(appendDoubles(dst, position, t.capacity, int64(t.times)), t.numbers[:]...)
			private := t.limits == 1 && e.keys[t.key].tries == 1
			dst = append(dst, t.letter, flag(t.shadow), flag(t.quota), flag(t.force), flag(t.strict), flag(t.carry), flag(private))
		}
		if runCalls > 0 && bytes.Equal(dst[runStart+doubleSize:start], dst[start+doubleSize:]) {
			dst, runCalls = dst[:start], runCalls+1
			appendDoubles(dst[:runStart], int64(runCalls)) // over the run's first field
		} else {
			runStart, runCalls = start, 1
		}
	}
	return dst
}
