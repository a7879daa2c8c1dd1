package engine

import "slices"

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
			r.Calls = append(r.Calls, partsOf(c)...)
		}
		next.Decide(r)
		parts := r.Calls
		r.Calls = wholes
		for _, c := range wholes {
			n := 1
			if c.Separable {
				n = len(c.Charges)
				c.Source, c.Err = parts[0].Source, firstError(parts[:n])
			}
			parts = parts[n:]
		}
	})
}

// partsOf returns calls that write their verdicts into c's own charges.
func partsOf(c *Call) []*Call {
	if !c.Separable {
		return []*Call{c}
	}
	parts := make([]*Call, len(c.Charges))
	for i := range parts {
		parts[i] = &Call{Charges: c.Charges[i : i+1 : i+1], Options: c.Options}
	}
	return parts
}
