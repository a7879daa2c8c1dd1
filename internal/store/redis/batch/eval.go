package batch

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

var errReply = rediserr.Reply("ERR cellproxy: Redis's reply to the limiter script has the wrong form")

// An Eval is one call of one script, which decides some engine calls.
type Eval struct {
	// Seal sets these. They share no memory with the engine calls.
	Script *script.Script
	Keys   []string
	Args   [][]byte
	// SendBody asks for EVAL, where Redis may not know the script by its SHA.
	SendBody bool
	// KeysInArgs asks for the keys to follow the arguments, and none to be declared.
	KeysInArgs bool

	// A Conn sets one of these. Err is a rediserr.Reply if it is Redis's.
	Reply []byte
	Err   error

	form   *form
	calls  []*engine.Call
	buffer []byte

	// keys is what Keys will name. Only the keyed form names a key once for all its calls.
	keys []key
	// keyOfCharge has a position in keys for each charge of each call.
	keyOfCharge []int32
	// keyNamed has the same by name, while calls are being added to the keyed form.
	keyNamed map[string]int32
	tries    []try
}

// Hold makes e a script call for c alone, with the shortest script that serves it.
func (e *Eval) Hold(c *engine.Call) {
	e.reset(formOf(c))
	e.add(c)
	e.chooseScript(false)
}

// Release forgets the call that Hold was given.
func (e *Eval) Release() { e.reset(keyedForm) }

func (e *Eval) reset(f *form) {
	clear(e.Keys)
	clear(e.Args)
	clear(e.calls)
	clear(e.keyNamed)
	e.form, e.calls, e.keys, e.keyOfCharge = f, e.calls[:0], e.keys[:0], e.keyOfCharge[:0]
	e.SendBody, e.KeysInArgs, e.Reply, e.Err = false, false, e.Reply[:0], nil
	if cap(e.buffer) > 64<<10 {
		e.buffer, e.tries = nil, nil
	}
}

// add reports false, and does nothing, if e has one of c's keys under another algorithm.
func (e *Eval) add(c *engine.Call) bool {
	keys, charges := len(e.keys), len(e.keyOfCharge)
	for i := range c.Charges {
		charge := &c.Charges[i]
		number, known := e.keyNamed[charge.Key]
		if !known {
			number = int32(len(e.keys))
			e.keys = append(e.keys, key{algorithm: charge.Limit.Algorithm})
		} else if e.keys[number].algorithm != charge.Limit.Algorithm {
			e.keys, e.keyOfCharge = e.keys[:keys], e.keyOfCharge[:charges]
			return false
		}
		e.keyOfCharge = append(e.keyOfCharge, number)
	}
	for i, number := range e.keyOfCharge[charges:] {
		if e.keyNamed != nil && e.form == keyedForm && int(number) >= keys {
			e.keyNamed[c.Charges[i].Key] = number
		}
	}
	e.calls = append(e.calls, c)
	return true
}

// keysDiffer reports whether some call does not use all of the script's keys.
func (e *Eval) keysDiffer() bool { return len(e.keyOfCharge) < len(e.calls)*len(e.keys) }

// isDistinct reports whether each call has one gcra limit, tried once on a key of its own.
func (e *Eval) isDistinct() bool {
	return e.form == keyedForm && len(e.keys) == len(e.calls) && !slices.ContainsFunc(e.calls, func(c *engine.Call) bool {
		return len(c.Charges) > 1 || c.Extra > 0 || c.Charges[0].Limit.Algorithm != cell.Algorithm
	})
}

// chooseScript is for an Eval that has all its calls. crossed says that the server has let a script cross slots.
func (e *Eval) chooseScript(crossed bool) {
	e.KeysInArgs = e.KeysInArgs && e.keysDiffer()
	switch c, alone := e.calls[0], e.form == keyedForm && len(e.keyOfCharge) == 1; {
	case alone && c.Charges[0].Limit.Algorithm != cell.Algorithm:
		e.Script = loneWindowScript
	case alone && fitsLone(c):
		e.Script = loneScript
	case e.isDistinct() && (crossed || !e.KeysInArgs):
		e.Script = distinctScript
	default:
		e.Script = e.form.script
	}
}

// Seal sets Keys and Args. now stands in if Redis forbids TIME.
func (e *Eval) Seal(now time.Time) {
	// A part of the buffer stays valid in the old array when the buffer grows.
	b, numbers := e.buffer[:0], e.keyOfCharge
	e.Keys, e.Args = e.Keys[:0], e.Args[:0]
	for _, c := range e.calls {
		for i := range c.Charges {
			if start := len(b); int(numbers[i]) == len(e.Keys) {
				b = append(b, c.Charges[i].Key...)
				e.Keys = append(e.Keys, view(b[start:]))
			}
		}
		numbers = numbers[len(c.Charges):]
	}
	addArg := func(longer []byte) { e.Args, b = append(e.Args, longer[len(b):]), longer }
	switch {
	case e.Script == loneScript:
		addArg(appendLone(b, e.calls[0], now))
	case e.form == keyedForm:
		e.plan(now)
		addArg(strconv.AppendInt(b, now.UnixMicro(), 10))
		addArg(e.appendTries(b))
	default:
		addArg(strconv.AppendInt(b, now.UnixMicro(), 10))
		for _, c := range e.calls {
			addArg(e.form.appendArg(b, c))
		}
	}
	e.buffer = b
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// An Outcome is what a script's reply showed of the server.
type Outcome struct {
	CallerClock bool // Redis forbade TIME
}

// Settle gives each call its verdicts or its error, from the script's reply.
func (e *Eval) Settle(reply []byte) Outcome {
	var clock string
	switch {
	case e.Script == loneScript:
		clock = settleLone(e.calls[0], view(reply))
	case e.form == keyedForm:
		clock = e.settleKeys(view(reply))
	default:
		clock = e.settleLines(view(reply))
	}
	return Outcome{CallerClock: clock == "C"}
}

func (e *Eval) settleLines(reply string) (clock string) {
	if strings.Count(reply, "\n") != len(e.calls) {
		e.Fail(errReply)
		return ""
	}
	clock, reply, _ = strings.Cut(reply, "\n")
	for _, c := range e.calls {
		var line string
		line, reply, _ = strings.Cut(reply, "\n")
		c.Err = nil
		if problem, failed := strings.CutPrefix(line, "-"); failed {
			c.Err = lineError(problem)
		} else if !e.form.settle(c, line) {
			c.Err = errReply
		}
	}
	return clock
}

// Fail gives every call the same error.
func (e *Eval) Fail(err error) {
	for _, c := range e.calls {
		c.Err = err
	}
}

func lineError(problem string) error {
	if problem == "" {
		return cell.ErrNotArrival
	}
	return rediserr.New(problem)
}
