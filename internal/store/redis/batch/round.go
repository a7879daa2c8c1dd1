package batch

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A round is the jobs that share one round trip. As far as it can, it has all the calls for
// a key in one Eval, so that any Eval can be sent again without reordering them.
type round struct {
	queue *Queue // for its settings

	// These are guarded by the queue's lock.
	sent          time.Time
	weight, calls int
	acrossSlots   bool
	byGroup       map[group]*Eval
	lastGroup     group
	lastEval      *Eval
	spare         []*Eval

	// mu guards the jobs and their calls while the round is in flight. The worker
	// does not hold it while it waits for Redis.
	mu    sync.Mutex
	jobs  []*Job
	evals []*Eval
	used  int // how many of spare are in evals
}

// A group is what calls must have in common to share an Eval.
type group struct {
	form        *form
	keys        uint64
	acrossSlots bool
}

func newRound(q *Queue) *round { return &round{queue: q, byGroup: map[group]*Eval{}} }

func (r *round) add(j *Job) {
	r.jobs = append(r.jobs, j)
	for _, c := range j.Calls {
		g := group{form: formOf(c)}
		g.acrossSlots = g.form == keyedForm && r.acrossSlots
		if r.queue.Group != nil && !g.acrossSlots {
			g.keys = r.queue.Group(c.Key())
		}
		if g != r.lastGroup {
			r.lastGroup, r.lastEval = g, r.byGroup[g]
		}
		if r.lastEval == nil {
			r.lastEval = r.newEval(g)
		}
		known := len(r.lastEval.keys)
		if !r.lastEval.add(c) {
			r.lastEval.SendBody = true // after a NOSCRIPT, its calls would come behind the next Eval's
			r.lastEval, known = r.newEval(g), 0
			r.lastEval.add(c)
		}
		r.calls += len(c.Charges)
		if len(r.lastEval.keys) > known {
			r.weight += weight(c, g.form)
		}
	}
}

// newEval starts the Eval that takes a group's calls from now on.
func (r *round) newEval(g group) *Eval {
	if r.used == len(r.spare) {
		r.spare = append(r.spare, &Eval{keyNamed: map[string]int32{}})
	}
	e := r.spare[r.used]
	e.reset(g.form)
	e.KeysInArgs = g.acrossSlots
	r.used++
	r.evals, r.byGroup[g] = append(r.evals, e), e
	return e
}

// serve decides every call, and hands the jobs back.
func (r *round) serve(now time.Time) {
	defer r.finish()
	r.chooseScripts()
	for evals := r.evals; len(evals) > 0; now = time.Now() {
		if !r.seal(evals, now) {
			return
		}
		r.queue.Conn.Do(evals)
		evals = r.settle(evals)
	}
}

// chooseScripts picks the cheapest script that serves each Eval.
func (r *round) chooseScripts() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.evals {
		e.chooseScript(r.queue.Shortcuts.crossed.Load())
	}
}

// seal encodes the calls as script arguments, and reports whether any caller still waits.
func (r *round) seal(evals []*Eval, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range evals {
		e.Seal(now)
	}
	return len(r.jobs) > 0
}

// settle gives the calls their results, and returns what must be sent again. That is only after
// a refusal which proves that Redis has run none of it.
func (r *round) settle(evals []*Eval) (again []*Eval) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range evals {
		var parts []*Eval
		switch {
		case e.Err == nil:
			parts = r.settleReply(e)
		case rediserr.HasCode(e.Err, "NOSCRIPT") && !e.SendBody:
			e.SendBody, e.Err = true, nil
			again = append(again, e)
		case e.KeysInArgs && rediserr.RefusesScript(e.Err) && !clocksApart(e.Err):
			r.queue.Shortcuts.giveUp(e.Err)
			if e.Script == distinctScript {
				e.Fail(errCutShort)
			} else {
				parts = split(e.form, e.calls)
			}
		case e.keysDiffer() && (rediserr.HasCode(e.Err, "NOPERM", "ASK", "TRYAGAIN", "CROSSSLOT") || clocksApart(e.Err)):
			parts = split(e.form, e.calls)
		default:
			e.Fail(e.Err)
		}
		r.evals, again = append(r.evals, parts...), append(again, parts...)
	}
	return again
}

// clocksApart reports whether batch.lua has refused all its calls for a calendar's sake: see choose_period.lua.
func clocksApart(err error) bool {
	return strings.HasPrefix(err.Error(), "ERR the clocks of cellproxy")
}

// split returns Evals whose calls all have the same keys, so that a refusal falls only on its own calls.
func split(f *form, calls []*engine.Call) (parts []*Eval) {
	latest := map[string]*Eval{}
	for _, c := range calls {
		part := latest[c.Key()]
		elsewhere := slices.ContainsFunc(c.Charges, func(charge engine.Charge) bool { return latest[charge.Key] != part })
		joins := f == keyedForm && part != nil && !elsewhere && len(c.Charges) == len(part.keys)
		if !joins || !part.add(c) {
			part = &Eval{form: f, Script: f.script, keyNamed: map[string]int32{}}
			part.add(c)
			parts = append(parts, part)
		}
		for i := range c.Charges {
			latest[c.Charges[i].Key] = part
		}
	}
	return parts
}

// settleReply returns script calls for whatever a shortcut has left undecided.
func (r *round) settleReply(e *Eval) (parts []*Eval) {
	out := e.Settle(e.Reply)
	if r.queue.Observe != nil {
		r.queue.Observe(len(e.calls), out)
	}
	if e.KeysInArgs {
		return split(e.form, r.queue.Shortcuts.refusedKeys(e))
	}
	return nil
}

// release fails the jobs for which timeoutError has an error, and hands them back
// early. Copies take the place of their calls, since the verdicts on a key
// depend on every call that the script made to it.
func (r *round) release(timeoutError func(*Job) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs = slices.DeleteFunc(r.jobs, func(j *Job) bool {
		err := timeoutError(j)
		if err == nil {
			return false
		}
		copies := make(map[*engine.Call]*engine.Call, len(j.Calls))
		for _, c := range j.Calls {
			copies[c] = c.Clone()
		}
		for _, e := range r.evals {
			for i, c := range e.calls {
				if clone := copies[c]; clone != nil {
					e.calls[i] = clone
				}
			}
		}
		j.fail(err)
		return true
	})
}

// finish hands back the jobs that are left.
func (r *round) finish() {
	p := recover() // no caller could recover a panic on this goroutine
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.jobs {
		if p != nil {
			j.fail(fmt.Errorf("panic while sending a batch: %v", p))
		} else {
			j.Done <- struct{}{}
		}
	}
	clear(r.jobs)
	r.jobs = r.jobs[:0]
}

// reset forgets the calls and their keys.
func (r *round) reset() {
	clear(r.byGroup)
	for _, e := range r.evals {
		e.reset(e.form)
	}
	clear(r.evals)
	r.evals, r.used, r.weight, r.calls, r.lastGroup = r.evals[:0], 0, 0, 0, group{}
}
