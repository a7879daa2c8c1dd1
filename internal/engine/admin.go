package engine

import "time"

// An Admin marks a call that inspects or resets limits, and is no request to be
// limited. No metric counts it, and no outage policy answers it.
//
// Such a call may name a key twice if it is a Peek.
type Admin struct {
	// Unlimited has the descriptors of the request that no limit applies to.
	Unlimited []Unlimited
	// Top, if set, is for the meter to fill in.
	Top *Top
}

// AsksForTop reports whether the call has a Top to fill in, and has not been refused.
func (c *Call) AsksForTop() bool { return c.Admin != nil && c.Admin.Top != nil && c.Err == nil }

// Unlimited says why no limit applies to the descriptor at a position.
type Unlimited struct {
	Position int
	Reason   string
}

// Top asks what the caller's user and database have lately been denied.
type Top struct {
	// Most is how many keys to give, and how many rules.
	Most int
	// Full asks for the rules and the totals too.
	Full bool

	Keys   []DeniedKey
	Rules  []DenyingRule
	Totals Totals
}

// A DeniedKey has been denied at least Denials times.
type DeniedKey struct {
	Key     string
	Denials int64
}

// A DenyingRule has denied calls, or would have but for its shadow mode.
type DenyingRule struct {
	Domain, Rule           string
	Denials, ShadowDenials int64
}

// Totals count the calls of all users since the meter was made.
type Totals struct {
	Uptime                  time.Duration
	Allowed, Denied, Failed int64
	// Fallback is how many of those the outage policy answered.
	Fallback int64
}
