package batch

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A round is the jobs that share one round trip. Where a script can take several calls
// for one key, they are all in one Eval, so that any Eval can be sent again without reordering a key's calls.
type round struct {
	queue *Queue // for its settings

	// These are guarded by the queue's lock.
	sent          time.Time
	weight, calls int
	acrossSlots   bool
	byGroup       map[group]*Eval
	byKey         map[*form]map[string]keyCalls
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

// A keyCalls says where in the round the calls for one key are.
type keyCalls struct {
	eval  *Eval
	chain int32
}

func newRound(q *Queue) *round {
	return &round{queue: q, byGroup: map[group]*Eval{}, byKey: map[*form]map[string]keyCalls{}}
}

func (r *round) add(j *Job) {
	r.jobs = append(r.jobs, j)
	r.calls += len(j.Calls)
	var g group
	var keys map[string]keyCalls // nil unless the form is keyed
	for _, c := range j.Calls {
		if f := formOf(c); f != g.form {
			g, keys = group{form: f, acrossSlots: f.keyed != nil && r.acrossSlots}, r.keysOf(f)
		}
		if at, ok := keys[c.Key()]; ok {
			at.eval.extend(at.chain, c)
			continue
		}
		if r.queue.Group != nil && !g.acrossSlots {
			g.keys = r.queue.Group(c.Key())
		}
		e := r.evalFor(g)
		chain := e.open(c)
		if keys != nil {
			keys[c.Key()] = keyCalls{e, chain}
		}
		r.weight += weight(c, g.form)
	}
}

func (r *round) keysOf(f *form) map[string]keyCalls {
	keys := r.byKey[f]
	if keys == nil && f.keyed != nil {
		keys = map[string]keyCalls{}
		r.byKey[f] = keys
	}
	return keys
}

func (r *round) evalFor(g group) *Eval {
	if g == r.lastGroup {
		return r.lastEval
	}
	e := r.byGroup[g]
	if e == nil {
		if r.used == len(r.spare) {
			r.spare = append(r.spare, new(Eval))
		}
		e = r.spare[r.used]
		e.reset(g.form)
		e.KeysInArgs = g.acrossSlots
		r.used++
		r.evals, r.byGroup[g] = append(r.evals, e), e
	}
	r.lastGroup, r.lastEval = g, e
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
		r.queue.Shortcuts.choose(e)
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
		case e.Script == claimScript && (rediserr.RefusesScript(e.Err) || rediserr.Misrouted(e.Err)):
			r.queue.Shortcuts.giveUp(e.Err)
			e.Fail(errCutShort)
		case e.KeysInArgs && rediserr.RefusesScript(e.Err):
			r.queue.Shortcuts.giveUp(e.Err)
			parts = e.split()
		case len(e.chains) > 1 && rediserr.HasCode(e.Err, "NOPERM", "ASK", "TRYAGAIN", "CROSSSLOT"):
			parts = e.split()
		default:
			e.Fail(e.Err)
		}
		r.evals, again = append(r.evals, parts...), append(again, parts...)
	}
	return again
}

// settleReply returns script calls for whatever a shortcut has left undecided.
func (r *round) settleReply(e *Eval) (parts []*Eval) {
	var out Outcome
	shortcuts := r.queue.Shortcuts
	if e.Script != loneScript {
		out = e.Settle(e.Reply)
	} else if !settleLone(e.entries[0].call, view(e.Reply)) {
		return e.split()
	}
	if out.CallerClock {
		shortcuts.noTime.Store(true)
	}
	if r.queue.Observe != nil {
		r.queue.Observe(len(e.entries), out)
	}
	if e.KeysInArgs {
		return shortcuts.refusedKeys(e)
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
			for i, entry := range e.entries {
				if clone := copies[entry.call]; clone != nil {
					e.entries[i].call = clone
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
	for _, keys := range r.byKey {
		clear(keys)
	}
	clear(r.byGroup)
	for _, e := range r.evals {
		e.reset(e.form)
	}
	clear(r.evals)
	r.evals, r.used, r.weight, r.calls, r.lastGroup = r.evals[:0], 0, 0, 0, group{}
}
