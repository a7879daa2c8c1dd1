package engine

import "github.com/cellproxy/cellproxy/internal/override"

// An Admin marks a call that inspects, resets or overrides limits, and is no request to be
// limited. No metric counts it, and no outage policy answers it.
//
// Such a call may name a key twice if it is a Peek.
type Admin struct {
	// Unlimited has the descriptors of the request that no limit applies to.
	Unlimited []Unlimited
	// Met has the overrides and bans that the request's descriptors are under.
	Met []Met

	// A call with no charges may have one of these instead.
	Changes []*override.Change
	Task    Task
}

// A Met is an override of a rule, or a ban, on the descriptor at a position.
type Met struct {
	Position int
	Rule     Rule
	override.Record
}

// A Task reads from a store what no verdict can tell.
type Task interface{ Run(Keeper) error }

// A Keeper is a store as a Task sees it, with the rights of the Task's caller.
type Keeper interface {
	override.Store
	// ScanKeys works as SCAN does, but may also return keys that do not fit the pattern.
	ScanKeys(pattern, cursor string) (next string, keys []string, err error)
	// Decide is Store.Decide, with no outage policy.
	Decide([]*Call)
}

// Unlimited says why no limit applies to the descriptor at a position.
type Unlimited struct {
	Position int
	Reason   string
	// Skipped is set if the Reason is about one rule, and others may apply.
	Skipped Rule
}
