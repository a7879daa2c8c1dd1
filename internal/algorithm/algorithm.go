// Package algorithm has the terms that all limiting algorithms share. Each
// algorithm is a folder below this one, and a row in package catalog.
//
// An algorithm is a pure function from a key's state, a limit and a request to
// a verdict and the next state. It knows no store, lock or clock. Times are in
// milliseconds unless a name or a comment says otherwise.
package algorithm

import "time"

const (
	// MaxInteger is the last integer that Lua can tell from the next.
	MaxInteger = 1<<53 - 1
	// MaxSpan bounds periods and waits: 200 years of 365 days.
	MaxSpan = 200 * 365 * 24 * 60 * 60 * 1000
	// Millisecond is in nanoseconds.
	Millisecond = int64(time.Millisecond)
)

// An Algorithm is one way to count.
type Algorithm struct {
	// Name is how commands and rules ask for it.
	Name string
	// Decide answers as if the limit were the call's only one. The caller may
	// drop the Change, and the state that it passed is then still good.
	Decide func(State, Limit, Request) (Verdict, Change, error)
	// Lua is the same decision for Redis. It defines a function called Name, on
	// the terms given in request.lua of package script.
	Lua string
	// Decode undoes the Encode of the algorithm's state. It reports false for any other value.
	Decode func(Stored) (State, bool)

	// The rest is optional.

	// Complete fills in a new limit's own fields, and checks its bounds.
	Complete func(l Limit, count, burst int64) (Limit, error)
	// Count is Decide for an algorithm whose state is a Window. It allocates
	// nothing. life is 0 if the state stays as it is.
	Count func(Window, Limit, Request) (v Verdict, next Window, life int64)
	// Assume answers with no state to go by: see Limit.Assume.
	Assume func(l Limit, r Request, allowed bool) Verdict
}

// A State is what a key holds. The zero value is an absent key.
type State struct {
	// Arrival is GCRA's state, in Unix nanoseconds. It has its own field so that
	// it needs no allocation.
	Arrival int64
	Object  Object
}

// A Window is the counts of one period. Window n starts n periods after the Unix epoch.
// Under a Schedule, Period is this period's length, and Number is its end.
type Window struct{ Period, Number, Current, Previous int64 }

// An Object is the state of any algorithm but GCRA.
type Object interface {
	// Algorithm is the one whose Decode undoes Encode.
	Algorithm() *Algorithm
	// Text is what GET would find in Redis, or false where Redis holds
	// something other than a string.
	Text() (string, bool)
	// Size is roughly the bytes of memory that it holds.
	Size() int
	// Encode writes the words that the algorithm's Lua would store.
	Encode(*Encoder)
}

// ObjectIn returns the state's object, or nil for an absent key. Another
// algorithm's state is a ForeignError.
func ObjectIn[T Object](s State, name string) (object T, err error) {
	object, ok := s.Object.(T)
	if !ok && (s.Object != nil || s.Arrival != 0) {
		return object, ForeignError(name)
	}
	return object, nil
}

// DecideBy makes an algorithm's Decide from its Count. Its state is a Window under
// a type of its own, which tells it from other algorithms' states. It is kept
// behind a pointer, which can be a WindowHolder.
func DecideBy[Own interface {
	Object
	~struct{ Period, Number, Current, Previous int64 }
}](count func(Window, Limit, Request) (Verdict, Window, int64)) func(State, Limit, Request) (Verdict, Change, error) {
	return func(held State, l Limit, r Request) (v Verdict, change Change, err error) {
		var stored Own
		if kept, ok := any(held.Object).(*Own); ok {
			stored = *kept
		} else if stored, err = ObjectIn[Own](held, l.Algorithm.Name); err != nil {
			return v, change, err
		}
		v, next, life := count(Window(stored), l, r)
		if life > 0 {
			change = Keep(any(new(Own(next))).(Object), life)
		}
		return v, change, nil
	}
}

// A WindowHolder is an Object that a store may count in place, while its key is locked.
type WindowHolder interface {
	Object
	Window() *Window
}

// A ForeignError is for a key that the named algorithm did not write.
type ForeignError string

func (name ForeignError) Error() string {
	return "WRONGTYPE the key holds something other than " + string(name) + " state: use another key, or delete this one"
}

// A Change is a key's next state. The zero value leaves the key alone.
type Change struct {
	Made  bool
	State State
	// Life is for how long after the request's time the state matters. With
	// none, the key is deleted.
	Life int64
	// Prolongs says that the key keeps its life, if that is longer.
	Prolongs bool
}

// Keep is the Change that stores an object.
func Keep(object Object, life int64) Change {
	return Change{Made: true, State: State{Object: object}, Life: life}
}

// A Request is what a call asks of one limit, and when.
type Request struct {
	Cost int64
	// Refund is how much to give back. Cost is then 0.
	Refund int64
	// UnixNano is the time, except in Smyte's buckets, whose time can be past
	// what it holds. Now is always the time.
	Now, UnixNano int64
	// Replay says that the caller chose the time.
	Replay bool
	// Strict counts a denied call too.
	Strict bool
	// Force charges the whole cost, whether or not it fits.
	Force bool
	// Holder is whose permit is meant: see package permit.
	Holder string
	// MaxWait and Extra are GCRA's: see cell.Charge.
	MaxWait time.Duration
	Extra   int64
}

// Counts reports whether a limit records the call.
func (r Request) Counts(denied bool) bool { return r.Cost > 0 && (r.Strict || r.Force || !denied) }

// AddCost saturates, which only calls that are denied and still count can make it do.
func (r Request) AddCost(used int64) int64 { return min(used+r.Cost, MaxInteger) }
