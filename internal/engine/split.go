package engine

import (
	"errors"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// ErrIndivisible is for a call that is only right if it is atomic.
var ErrIndivisible = errors.New("the call's keys are in different slots, and it cannot be split: give them one hash tag")

// A PartialError is for a call that was decided limit by limit, where not all limits failed
// alike. Those that did not fail have their verdicts, which no outage policy may overrule.
type PartialError struct {
	Err error
	// Errs has each charge's own error, or else Verdicts has its verdict.
	Errs     []error
	Verdicts []algorithm.Verdict
	// Peeked says that the others have only been looked at. Commit charges them.
	Peeked bool
}

func (e *PartialError) Error() string { return e.Err.Error() }
func (e *PartialError) Unwrap() error { return e.Err }

// Split decides a call whose keys cannot be locked together, as when they are
// on different nodes. It looks at all the keys, and only then charges each. A
// race can so charge a denied call, but never admits too many.
//
// decide is given calls of one charge each.
func Split(whole *Call, decide func(parts []*Call)) {
	if whole.MaxWait > 0 || whole.Extra > 0 {
		whole.Err = ErrIndivisible
		return
	}
	parts := partsOf(whole)
	for _, part := range parts {
		part.Peek = true
	}
	decide(parts)
	gather(whole, parts, true)
	if whole.Err == nil {
		Commit(whole, nil, decide)
	}
}

// Commit charges the limits of a call that has its verdicts from a look at each key,
// as far as those verdicts allow. It leaves out the charges that have an error in failed, if any.
func Commit(whole *Call, failed []error, decide func(parts []*Call)) {
	parts := partsOf(whole)
	var charged []*Call
	for i, part := range parts {
		changes := whole.Charges[i].SignedCost() != 0 || whole.Charges[i].Verdict.Moves
		if changes && whole.Records(i) && (failed == nil || failed[i] == nil) {
			charged = append(charged, part)
		}
	}
	if len(charged) > 0 {
		decide(charged)
	}
	if whole.Allowed() {
		gather(whole, parts, false)
	} else if whole.Err = worstError(parts); whole.Err != nil {
		// A denial stands even if its limits have room by now, since the others were not charged.
		whole.Err = partialError(whole, make([]error, len(parts)), false)
	}
}

// Separate is a step before a shared store. It turns each call that is Separable
// into a call for each charge, since those are batched best, and need no lock
// across a cluster's nodes.
func Separate(next Store) Store {
	return StoreFunc(func(r *Request) {
		if !slices.ContainsFunc(r.Calls, func(c *Call) bool { return c.Separable }) {
			next.Decide(r)
			return
		}
		wholes := r.Calls
		r.Calls = nil
		for _, c := range wholes {
			if c.Separable {
				r.Calls = append(r.Calls, partsOf(c)...)
			} else {
				r.Calls = append(r.Calls, c)
			}
		}
		next.Decide(r)
		parts := r.Calls
		r.Calls = wholes
		for _, c := range wholes {
			n := 1
			if c.Separable {
				n, c.Source = len(c.Charges), parts[0].Source
				gather(c, parts[:n], false)
			}
			parts = parts[n:]
		}
	})
}

// partsOf returns a call for each of whole's charges.
func partsOf(whole *Call) []*Call {
	charges := slices.Clone(whole.Charges)
	calls, parts := make([]Call, len(charges)), make([]*Call, len(charges))
	for i := range parts {
		charges[i].Shadow, charges[i].Quota = false, false // the whole call applies those
		calls[i] = Call{Charges: charges[i : i+1 : i+1], Options: whole.Options}
		parts[i] = &calls[i]
	}
	return parts
}

// gather gives a call the verdicts and the error of its parts.
func gather(whole *Call, parts []*Call, peeked bool) {
	for i, part := range parts {
		whole.Charges[i].Verdict = part.Charges[0].Verdict
	}
	if whole.Err = worstError(parts); whole.Err == nil {
		return
	}
	errs, alike := make([]error, len(parts)), true
	for i, part := range parts {
		errs[i] = part.Err
		alike = alike && part.Err != nil && errors.Is(part.Err, ErrOutage) == errors.Is(whole.Err, ErrOutage)
	}
	if !alike {
		whole.Err = partialError(whole, errs, peeked)
	}
}

func partialError(whole *Call, errs []error, peeked bool) *PartialError {
	e := &PartialError{Err: whole.Err, Errs: errs, Peeked: peeked}
	for i := range whole.Charges {
		e.Verdicts = append(e.Verdicts, whole.Charges[i].Verdict)
	}
	return e
}

// worstError is an outage only if every error is one, since no policy may answer for the others.
func worstError(calls []*Call) (err error) {
	for _, c := range calls {
		if c.Err != nil && (err == nil || errors.Is(err, ErrOutage)) {
			err = c.Err
		}
	}
	return err
}
