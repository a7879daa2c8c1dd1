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
	// flags are the algorithm's letter, shadow, quota, force, strict and carry.
	flags [6]byte
}

// A try is a step that the script applies to a key some number of times.
type try struct {
	step
	key, times int32
	// limits is how many tries make the call that this one is part of.
	limits int32
}

func stepOf(c *engine.Call, i int, now time.Time) (s step) {
	charge := &c.Charges[i]
	l := &charge.Limit
	s.flags = [...]byte{l.Algorithm.Name[0], flag(charge.Shadow), flag(charge.Quota), flag(charge.Force), flag(c.Strict), flag(l.Carry)}
	if l.Algorithm == cell.Algorithm {
		s.numbers = gcraNumbers(c, i)
	} else {
		first, second, third := settings(l, now.UnixMilli())
		s.capacity, s.numbers = l.Capacity, [...]int64{charge.SignedCost(), first, second, third}
	}
	if c.Peek {
		s.numbers[0] = 0
		clear(s.flags[1:])
	}
	return s
}

// gcraNumbers are a charge's add and ceiling: see gcra_step.lua.
func gcraNumbers(c *engine.Call, i int) [4]int64 {
	charge := c.GCRA(i)
	switch refund := c.Charges[i].Refund; {
	case c.Peek:
		return splitSpans(0, 0)
	case refund > 0:
		charge.Cost = -refund
		return splitSpans(charge.Increment(), math.MaxInt64)
	case !cell.Fits(charge.Interval, charge.Cost):
		return splitSpans(int64(cell.MaxSpan)+1, charge.Tolerance())
	case charge.Cost > charge.Burst: // no wait would make it fit
		return splitSpans(charge.Increment(), charge.Tolerance())
	}
	return splitSpans(charge.Increment(), charge.Tolerance()+charge.MaxWait)
}

func splitSpans(add, ceiling int64) [4]int64 {
	const ms = algorithm.Millisecond
	return [4]int64{add / ms, add % ms, ceiling / ms, ceiling % ms}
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
				numbers := splitSpans((left+1)/2*charge.Interval, charge.Tolerance()-charge.Increment())
				e.addTry(step{numbers: numbers, flags: [6]byte{cell.Algorithm.Name[0]}}, keys[0], 1)
			}
		}
		for i := range c.Charges {
			e.addTry(stepOf(c, i, now), keys[i], len(c.Charges))
		}
		keys = keys[len(c.Charges):]
	}
}

// addTry counts equal calls of one limit as one try, if no other call on the key comes between them.
func (e *Eval) addTry(s step, number int32, limits int) {
	k := &e.keys[number]
	if k.tries > 0 && limits == 1 {
		if last := &e.tries[k.lastTry]; last.limits == 1 && last.step == s {
			last.times++
			return
		}
	}
	k.tries, k.lastTry = k.tries+1, len(e.tries)
	e.tries = append(e.tries, try{s, number, 1, int32(limits)})
}

// appendTries writes the calls. Those in a row that differ only in their new keys make one run.
func (e *Eval) appendTries(dst []byte) []byte {
	dst = append(dst, flag(len(e.keyOfCharge) > len(e.calls)))
	var keysUsed int32
	var runStart, runCalls int
	for tries := e.tries; len(tries) > 0; tries = tries[tries[0].limits:] {
		start := len(dst)
		dst = appendDoubles(dst, 1, int64(tries[0].limits))
		for _, t := range tries[:tries[0].limits] {
			position := int64(t.key) + 1
			if t.key == keysUsed {
				position, keysUsed = 0, keysUsed+1
			}
			dst = appendDoubles(appendDoubles(dst, position, t.capacity, int64(t.times)), t.numbers[:]...)
			dst = append(append(dst, t.flags[:]...), flag(t.limits == 1 && e.keys[t.key].tries == 1))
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
