package batch

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

// A form is a script, and the way to write calls for it and read its reply.
//
// KEYS is each call's keys in turn, ARGV[1] is the caller's clock (see
// clock.lua), and ARGV[1+n] is the nth call's argument. The reply is one string
// of lines: the clock's name, then a line for each call. A line that starts with
// "-" is an error, after which that call has written nothing. A script raises
// nothing once it has written.
//
// keyedForm has another layout, and neither function: see steps.go and replay.go.
type form struct {
	script    *script.Script
	appendArg func(dst []byte, c *engine.Call) []byte
	// settle takes a call's verdicts from its line, and reports whether that was well formed.
	settle func(c *engine.Call, line string) bool
}

var (
	smyteForm  = &form{script.New("rl_batch"), appendSmyte, settleSmyte}
	permitForm = &form{script.New("permit_batch"), appendPermit, settlePermit}
	limitsForm = &form{script.New("limit_batch"), appendLimits, settleLimits}
)

func formOf(c *engine.Call) *form {
	switch {
	case fitsKeyed(c):
		return keyedForm
	case c.Charges[0].Limit.Algorithm == smyte.Algorithm:
		return smyteForm
	case c.Charges[0].Limit.Algorithm == permit.Acquire, c.Charges[0].Limit.Algorithm == permit.Release:
		return permitForm
	case c.Charges[0].Limit.Algorithm == erase.Algorithm:
		return eraseForm
	}
	return limitsForm
}

const doubleSize = 8

// appendDoubles packs numbers for Lua's struct.unpack.
func appendDoubles(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = binary.LittleEndian.AppendUint64(dst, math.Float64bits(float64(n)))
	}
	return dst
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// at is the call's own time, or -1 for the clock.
func at(c *engine.Call) int64 {
	if c.Replay {
		return c.At
	}
	return -1
}

// scan reads integers from the start of a line.
func scan(line string, fields ...*int64) (rest string, ok bool) {
	for _, field := range fields {
		var text string
		var err error
		text, line, _ = strings.Cut(line, " ")
		if *field, err = strconv.ParseInt(text, 10, 64); err != nil {
			return "", false
		}
	}
	return line, true
}

func appendSmyte(dst []byte, c *engine.Call) []byte {
	charge := &c.Charges[0]
	return appendDoubles(dst, charge.Limit.Capacity, charge.Limit.Period, charge.Limit.Refill, charge.Cost, at(c), int64(flag(c.Strict)))
}

func settleSmyte(c *engine.Call, line string) bool {
	var found, session int64
	rest, ok := scan(line, &found, &session)
	c.Charges[0].Verdict = smyte.Verdict(found, session, c.Charges[0].Cost)
	return ok && rest == ""
}

func appendPermit(dst []byte, c *engine.Call) []byte {
	l := &c.Charges[0].Limit
	return append(appendDoubles(dst, l.Capacity, l.Period), c.Holder...)
}

func settlePermit(c *engine.Call, line string) bool {
	charge := &c.Charges[0]
	if charge.Limit.Algorithm == permit.Release {
		charge.Verdict = algorithm.Verdict{Released: line == "1"}
		return line == "0" || line == "1"
	}
	var denied, remaining, wait int64
	rest, ok := scan(line, &denied, &remaining, &wait)
	charge.Verdict = algorithm.Verdict{Denied: denied == 1, Remaining: remaining, Wait: algorithm.Millis(wait)}
	return ok && rest == "" && denied>>1 == 0
}

// settings are the numbers that an algorithm's Lua takes after the capacity, for a call at about now.
func settings(l *algorithm.Limit, now int64) (first, second, third int64) {
	if l.Schedule != nil {
		return calendar.Around(l.Schedule, now)
	}
	return l.Period, l.Interval / algorithm.Millisecond, l.Interval % algorithm.Millisecond
}

func appendLimits(dst []byte, c *engine.Call) []byte {
	now := c.At
	if !c.Replay {
		now = time.Now().UnixMilli()
	}
	dst = append(appendDoubles(dst, c.MaxWait.Milliseconds(), at(c)), flag(c.Peek), flag(c.Strict))
	for i := range c.Charges {
		charge := &c.Charges[i]
		l := &charge.Limit
		first, second, third := settings(l, now)
		dst = appendDoubles(dst, charge.SignedCost(), l.Capacity, first, second, third)
		dst = append(dst, byte(script.Position(l.Algorithm)), flag(charge.Shadow), flag(charge.Quota), flag(charge.Force), flag(l.Carry))
	}
	return dst
}

func settleLimits(c *engine.Call, line string) bool {
	for i := range c.Charges {
		var denied, remaining, wait, reset int64
		var ok bool
		if line, ok = scan(line, &denied, &remaining, &wait, &reset); !ok || denied < 0 || denied > 2 {
			return false
		}
		v := algorithm.Verdict{Denied: denied > 0, Moves: denied == 2, Remaining: remaining, Wait: algorithm.Millis(wait), Reset: algorithm.Millis(reset)}
		if wait < 0 {
			v.Wait = algorithm.Never
		}
		c.Charges[i].Verdict = v
	}
	return line == ""
}
