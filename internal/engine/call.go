package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
)

// A Call is charges to distinct keys, which are made all or none.
//
// Its keys may be views of a connection's buffer: whoever keeps one past the
// decision copies it.
type Call struct {
	// Charges is empty where there is nothing to decide.
	Charges []Charge
	Options
	// Holder is whose permit the call is about, if any. Like a key, it may be a view.
	Holder string
	// Label names the kind of call in the metrics.
	Label string
	// Leasable says that a local answer will do, where those are turned on.
	Leasable bool
	// Unmatched is the domain of a request that met no rule, and is otherwise empty.
	Unmatched string
	// Separable says that no charge depends on another, and they need not be atomic.
	Separable bool
	// FailsOpen says that the caller may take an error for permission, as most gateways do. If some
	// of the limits fail, the others are still charged, and can deny. The policy that sees to that clears it.
	FailsOpen bool
	// RetriesSoon caps the wait of a denial by the policy Deny at a second. The wait of a
	// limit that is used up could keep a caller away for a month after a brief outage.
	RetriesSoon bool
	// FollowsUp says that the call settles an earlier decision, or keeps or frees its permit.
	// It is no request, so nothing counts it or refuses it as one.
	FollowsUp bool
	// SkipsStore leaves the call to the outage policy. It is for the refund of a charge that the policy answered.
	SkipsStore bool
	// Admin is set if the call inspects or resets limits. Clones share it.
	Admin *Admin

	// Err is why there are no verdicts.
	Err error
	// Source is what decided, or failed to.
	Source Source
}

// Options apply to all of a call's charges.
type Options struct {
	// Peek answers as the call would, and changes nothing.
	Peek bool
	// Strict counts a denied call against the limits that denied it.
	Strict bool
	// Replay decides at the time At, in Unix milliseconds, and not by the store's clock.
	Replay bool
	At     int64
	// MaxWait and Extra are for a call with one GCRA charge: see cell.Charge.
	MaxWait time.Duration
	Extra   int64
}

// A Charge is a cost against one key's limit, and the verdict on it.
type Charge struct {
	Key   string
	Limit algorithm.Limit
	// Cost is negative only for redis-cell's kind of refund, which is for GCRA, and
	// is denied if it leaves too much debt.
	Cost int64
	// Refund is how much to give back, in place of a Cost. It is always allowed.
	Refund int64
	// Force charges the whole cost, whether or not it fits or the call is allowed.
	Force bool
	// Shadow says that the limit is counted and reported, but denies no call.
	Shadow bool
	// Quota says that the limit denies a call only if all of the call's quotas do.
	Quota bool
	// Origin is set where a rule made the charge.
	Origin Origin

	Verdict algorithm.Verdict
}

// SetSignedCost sets the Cost, or from a negative number the Refund.
func (c *Charge) SetSignedCost(n int64) { c.Cost, c.Refund = max(n, 0), max(-n, 0) }

// SignedCost undoes SetSignedCost.
func (c *Charge) SignedCost() int64 { return c.Cost - c.Refund }

// PassesAsQuota reports whether the charge is a quota that has room. A shadow always has, as in Envoy's service.
func (c *Charge) PassesAsQuota() bool { return c.Quota && (c.Shadow || !c.Verdict.Denied) }

// An Origin ties a charge to the rule that made it.
type Origin struct {
	Rule Rule
	// Detail is the label that the request's values would give the rule, if any.
	Detail string
	// Position is that of the descriptor which matched, in its request.
	Position int
	// Count is the rule's count for each period, or its override's.
	Count int64
	// Offender names the ban that a denial brings on the descriptor, if the rule has ban_for.
	Offender string
}

// A Rule can name itself in the metrics.
type Rule interface {
	// Labels may spend one of a bounded number of labels on the detail, so it is
	// only for calls that were decided.
	Labels(detail string) (domain, rule string)
}

// A Source is what made a decision.
type Source uint8

// The sources.
const (
	None     Source = iota // nothing: the arguments were refused, or no limit applies
	Redis                  // the shared store
	Memory                 // the embedded store
	Fallback               // the outage policy
	Lease                  // a local answer, under --sync-interval
	Ban                    // a ban, which has given the call its verdict before any store
)

// NeedsStore reports whether the call has anything for a store to decide.
func (c *Call) NeedsStore() bool { return len(c.Charges) > 0 && c.Source != Ban }

// Reset empties the call, and keeps its memory for the next.
func (c *Call) Reset() {
	clear(c.Charges)
	*c = Call{Charges: c.Charges[:0]}
}

// Add appends a charge, and returns it.
func (c *Call) Add(key string, limit algorithm.Limit, cost int64) *Charge {
	n := len(c.Charges)
	c.Charges = slices.Grow(c.Charges, 1)[:n+1]
	charge := &c.Charges[n] // Reset has cleared it
	charge.Key, charge.Limit, charge.Cost = key, limit, cost
	return charge
}

// Find returns the call's charge for key, or nil.
func (c *Call) Find(key string) *Charge {
	for i := range c.Charges {
		if c.Charges[i].Key == key {
			return &c.Charges[i]
		}
	}
	return nil
}

// Clone returns a copy that shares no memory with c or with its keys.
func (c *Call) Clone() *Call {
	clone := *c
	clone.Charges, clone.Holder = slices.Clone(c.Charges), strings.Clone(c.Holder)
	for i := range clone.Charges {
		clone.Charges[i].Key = strings.Clone(c.Charges[i].Key)
	}
	return &clone
}

// Key is the key that the call is routed by.
func (c *Call) Key() string { return c.Charges[0].Key }

// Allowed reports whether no limit denies the call.
func (c *Call) Allowed() bool {
	for i := range c.Charges {
		if c.Charges[i].Verdict.Denied && c.Enforces(i) {
			return false
		}
	}
	return true
}

// Enforces reports whether the ith limit's verdict counts. A shadow's does not, nor
// does that of a quota which is used up while another has room.
func (c *Call) Enforces(i int) bool {
	charge := &c.Charges[i]
	if charge.Quota && charge.Verdict.Denied && c.someQuotaPasses() {
		return false
	}
	return !charge.Shadow
}

func (c *Call) someQuotaPasses() bool {
	for i := range c.Charges {
		if c.Charges[i].PassesAsQuota() {
			return true
		}
	}
	return false
}

// Records reports whether the verdicts let the ith limit record the call.
func (c *Call) Records(i int) bool {
	switch {
	case c.Peek:
		return false
	case len(c.Charges) == 1:
		return true // its algorithm knows best
	case c.Charges[i].Force:
		return true
	case c.Charges[i].Verdict.Denied:
		return c.Strict || c.Charges[i].Verdict.Moves
	}
	return c.Allowed()
}

// Binding returns the position of the tightest charge that is enforced, or -1.
func (c *Call) Binding() int {
	binding := -1
	for i := range c.Charges {
		charge := &c.Charges[i]
		if c.Enforces(i) && (binding < 0 || charge.Verdict.Binds(&c.Charges[binding].Verdict)) {
			binding = i
		}
	}
	return binding
}

// Wait is the time until a denied call would pass: until each limit has room, and
// any one of its quotas.
func (c *Call) Wait() algorithm.Span {
	var longest algorithm.Span
	var soonestQuota *algorithm.Span
	for i := range c.Charges {
		charge := &c.Charges[i]
		switch wait := &charge.Verdict.Wait; {
		case !c.Enforces(i):
		case !charge.Quota && wait.RoundUp() > longest.RoundUp():
			longest = *wait
		case charge.Quota && (soonestQuota == nil || wait.RoundUp() < soonestQuota.RoundUp()):
			soonestQuota = wait
		}
	}
	if soonestQuota != nil && soonestQuota.RoundUp() > longest.RoundUp() {
		return *soonestQuota
	}
	return longest
}

// Request is the ith charge as its algorithm sees it, given the store's time in
// Unix nanoseconds.
func (c *Call) Request(i int, clock int64) algorithm.Request {
	r := algorithm.Request{
		Cost: c.Charges[i].Cost, Refund: c.Charges[i].Refund, Force: c.Charges[i].Force, Holder: c.Holder,
		Now: clock / algorithm.Millisecond, UnixNano: clock,
		Replay: c.Replay, Strict: c.Strict, MaxWait: c.MaxWait, Extra: c.Extra,
	}
	if c.Replay {
		r.Now, r.UnixNano = c.At, c.At*algorithm.Millisecond
	}
	return r
}

// Plain reports whether the call has none of the options that change how a limit
// counts. Stores have short ways for such calls.
func (c *Call) Plain() bool {
	for i := range c.Charges {
		charge := &c.Charges[i]
		if charge.Shadow || charge.Quota {
			return false
		}
		if charge.Force || charge.Refund > 0 {
			return false
		}
	}
	return !c.Strict && !c.Replay
}

// PlainGCRA reports whether the call is Plain, and has only GCRA charges.
func (c *Call) PlainGCRA() bool {
	for i := range c.Charges {
		if c.Charges[i].Limit.Algorithm != cell.Algorithm {
			return false
		}
	}
	return c.Plain()
}

// GCRA is the ith charge of a call that is PlainGCRA. It is inlined, and so allocates nothing.
func (c *Call) GCRA(i int) *cell.Charge {
	charge := &c.Charges[i]
	return &cell.Charge{Limit: cell.LimitOf(&charge.Limit), Cost: charge.Cost, MaxWait: int64(c.MaxWait), Extra: c.Extra, Peek: c.Peek}
}

// Result is the outcome of a call that is PlainGCRA. It describes the charge
// with the longest wait, to the nanosecond, or else with the fewest remaining.
func (c *Call) Result() (binding cell.Result) {
	for i := range c.Charges {
		res := cell.ResultOf(&c.Charges[i].Verdict, c.Charges[i].Limit.Capacity)
		res.Index = i
		if i == 0 || res.Binds(binding) {
			binding = res
		}
	}
	return binding
}
