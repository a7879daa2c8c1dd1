package algorithm

// Tally answers for a count that ends all at once, in a window from start to end,
// and returns the count afterwards. life is 0 if that need not be stored.
// carried says that the count comes from another window, and must be.
// tally in request.lua of package script is its twin.
func (r Request) Tally(capacity, used, start, end int64, carried bool) (v Verdict, next, life int64) {
	left := end - r.Now
	v.Denied = used+r.Cost > capacity
	if v.Denied {
		v.Wait = Millis(left)
	}
	// A refund from an earlier window is for a charge that this one never counted.
	if r.Counts(v.Denied) || r.Refund > 0 && used > 0 && r.Now >= start {
		used, life = max(0, r.AddCost(used)-r.Refund), left
	} else if carried {
		life = left
	}
	v.Remaining = capacity - used
	if used > 0 {
		v.Reset = Millis(left)
	}
	return v, used, life
}
