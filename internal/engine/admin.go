package engine

// An Admin marks a call that inspects or resets limits, and is no request to be
// limited. No metric counts it, and no outage policy answers it.
//
// Such a call may name a key twice if it is a Peek.
type Admin struct {
	// Unlimited has the descriptors of the request that no limit applies to.
	Unlimited []Unlimited
}

// Unlimited says why no limit applies to the descriptor at a position.
type Unlimited struct {
	Position int
	Reason   string
	// Skipped is set if the Reason is about one rule, and others may apply.
	Skipped Rule
}
