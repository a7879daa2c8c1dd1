package engine

import "errors"

// ErrIndivisible is for a call that is only right if it is atomic.
var ErrIndivisible = errors.New("the call's keys are in different slots, and it cannot be split: give them one hash tag")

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
	parts := make([]*Call, len(whole.Charges))
	for i, charge := range whole.Charges {
		charge.Shadow, charge.Quota = false, false // the whole call applies those
		parts[i] = &Call{Charges: []Charge{charge}, Options: whole.Options}
		parts[i].Peek = true
	}
	decide(parts)
	gather(whole, parts)
	if whole.Err != nil {
		return
	}

	var charged []*Call
	for i, part := range parts {
		if whole.Charges[i].SignedCost() != 0 && whole.Records(i) {
			part.Peek = false
			charged = append(charged, part)
		}
	}
	if len(charged) == 0 {
		return
	}
	decide(charged)
	// A denial stands even if its limits have room by now, since the others were not charged.
	if whole.Allowed() {
		gather(whole, parts)
	} else {
		whole.Err = firstError(parts)
	}
}

func gather(whole *Call, parts []*Call) {
	whole.Err = firstError(parts)
	for i, part := range parts {
		whole.Charges[i].Verdict = part.Charges[0].Verdict
	}
}

func firstError(calls []*Call) error {
	for _, c := range calls {
		if c.Err != nil {
			return c.Err
		}
	}
	return nil
}
