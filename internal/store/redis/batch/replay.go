package batch

import (
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// This file reads the reply of batch.lua, which has only what each key held. The
// verdicts are worked out here, by repeating what the script did.

// A key is one of the distinct keys of an Eval in the keyed form.
type key struct {
	algorithm *algorithm.Algorithm
	// tries counts the key's own in Eval.tries, and lastTry is the position of the last.
	tries, lastTry int

	// held is the state before the call in hand, and next is what that call would make of it.
	held, next keyState
	// changed says that the call in hand would write the key, if its limit were the only one.
	changed           bool
	readErr, writeErr error
}

type keyState struct {
	arrival int64
	window  algorithm.Window
}

func (e *Eval) settleKeys(reply string) (clock string) {
	var ms, ns int64
	clock, at, _ := strings.Cut(reply[strings.LastIndexByte(reply, '\n')+1:], " ")
	if _, ok := scan(at, &ms, &ns); !ok || strings.Count(reply, "\n") != len(e.keys) {
		e.Fail(errReply)
		return ""
	}
	for i := range e.keys {
		var line string
		line, reply, _ = strings.Cut(reply, "\n")
		e.keys[i].read(line)
	}
	keys := e.keyOfCharge
	for _, c := range e.calls {
		c.Err = e.replay(c, keys[:len(c.Charges)], ms*algorithm.Millisecond+ns)
		keys = keys[len(c.Charges):]
	}
	return clock
}

// read takes in the key's line of the reply.
func (k *key) read(line string) {
	stored, problem, _ := strings.Cut(line, " ")
	switch {
	case stored == "-" && k.algorithm != cell.Algorithm && (problem == "" || rediserr.HasCode(rediserr.New(problem), "WRONGTYPE")):
		k.readErr = algorithm.ForeignError(k.algorithm.Name)
	case stored == "-":
		k.readErr = lineError(problem)
	case !k.held.parse(stored):
		k.readErr = errReply
	case problem != "":
		k.writeErr = rediserr.New(problem)
	}
}

// parse reads an arrival time, or a letter and then a window's numbers, with colons between.
func (s *keyState) parse(stored string) (ok bool) {
	var err error
	w := &s.window
	switch strings.Count(stored, ":") {
	case 0:
		s.arrival, err = strconv.ParseInt(stored, 10, 64)
		return err == nil
	case 3:
		return algorithm.ScanNumbers(stored, stored[:2], &w.Period, &w.Number, &w.Current)
	}
	return algorithm.ScanNumbers(stored, "s:", &w.Period, &w.Number, &w.Current, &w.Previous)
}

// replay gives a call its verdicts, and moves its keys on. keys has each charge's.
func (e *Eval) replay(c *engine.Call, keys []int32, now int64) error {
	var writeErr error
	for i, number := range keys {
		k := &e.keys[number]
		if k.readErr != nil {
			return k.readErr
		}
		if writeErr == nil {
			writeErr = k.writeErr
		}
		k.consider(c, i, now)
	}
	for i, number := range keys {
		if k := &e.keys[number]; k.changed && c.Records(i) {
			if writeErr != nil {
				return writeErr
			}
			k.held = k.next
		}
	}
	return nil
}

// consider gives the ith charge its verdict.
func (k *key) consider(c *engine.Call, i int, now int64) {
	charge := &c.Charges[i]
	if k.algorithm != cell.Algorithm {
		r := c.Request(i, now)
		var life int64
		charge.Verdict, k.next.window, life = k.algorithm.Count(k.held.window, charge.Limit, r)
		k.changed = life > 0
		charge.Limit.Finish(&charge.Verdict, &r, k.changed)
		return
	}
	if c.Plain() {
		// The general way copies enough to cost a pipeline of throttles a tenth more.
		var res cell.Result
		plain := c.GCRA(i)
		k.next.arrival = plain.Decide(k.held.arrival, now, &res)
		res.SetVerdict(&charge.Verdict)
	} else {
		var change algorithm.Change
		charge.Verdict, change, _ = charge.Limit.Decide(algorithm.State{Arrival: k.held.arrival}, c.Request(i, now)) // which fails only for an Object
		k.next.arrival = change.State.Arrival
	}
	k.changed = max(k.next.arrival, now) != max(k.held.arrival, now)
}
