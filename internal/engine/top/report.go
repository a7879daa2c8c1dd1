package top

import "time"

// A Report is what a user has lately been denied in a database.
type Report struct {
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
