package rules

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// This file charges a cost: its before with the request, and the difference to its final amount afterwards.

// CostOf returns the cost that a charge is for, or nil.
func CostOf(charge *engine.Charge) *Cost {
	if rule, ok := charge.Origin.Rule.(*Rule); ok {
		return rule.Cost
	}
	return nil
}

// Spend makes a call that is yet to be decided charge n in place of the cost's before.
func (cost *Cost) Spend(c *engine.Call, n int64) {
	for i := range c.Charges {
		if charge := &c.Charges[i]; CostOf(charge) == cost {
			charge.SetSignedCost(n)
		}
	}
}

// ParseAmount reads a number that is not negative. It rounds a fraction up, and cuts a huge number down.
func ParseAmount(text string) (amount int64, ok bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if n > 0 { // or infinite, with an error that says so
		return int64(math.Ceil(min(n, algorithm.MaxInteger))), true
	}
	return 0, err == nil && n == 0
}

// An Outcome is what a response says of one cost.
type Outcome struct {
	// Amount counts only if it is Reported.
	Amount   int64
	Reported bool
	// Status is 0 if it is not known.
	Status int
	// CutShort says that the caller left early, or that the response broke off.
	CutShort bool
}

// Final returns the cost's final amount. It reports false if the response has none, so that before stands.
func (cost *Cost) Final(o Outcome) (amount int64, ok bool) {
	switch {
	case o.Reported:
		return o.Amount, true
	case cost.After.Kind == AfterStatus && o.Status != 0:
		code := strconv.Itoa(o.Status)
		if slices.Contains(cost.After.Words, code) || slices.Contains(cost.After.Words, code[:1]+"xx") {
			return 1, true
		}
		return 0, true
	}
	return 0, cost.After.Kind != "" && o.Status >= 400
}

// mostLimits bounds a final amount, in whole limits. One wild number could
// otherwise leave a gcra limit in debt for centuries.
const mostLimits = 10

// Settle returns the call that brings the cost's limits from what a decided call charged
// them to the final amount. It has no charges if there is nothing to change. chargedAt is
// a time just before the decision. It and now are in Unix milliseconds.
func (cost *Cost) Settle(decided *engine.Call, o Outcome, chargedAt, now int64) *engine.Call {
	c := &engine.Call{FollowsUp: true}
	final, ok := cost.Final(o)
	if !ok {
		return c
	}
	for i := range decided.Charges {
		charge := &decided.Charges[i]
		wasCharged := charge.Force || decided.Allowed() && !charge.Verdict.Denied
		if CostOf(charge) != cost || !wasCharged {
			continue
		}
		amount := final
		if cost.After.Kind != AfterBytes { // those are counted, and not reported
			whole := max(charge.Limit.Capacity, charge.Origin.Count)
			amount = min(amount, max(mostLimits*whole, charge.Cost))
		}
		switch age := now - chargedAt; {
		case amount > charge.Cost:
			addSettlement(c, charge, amount-charge.Cost)
		case o.CutShort:
		// By this age the limit no longer counts the charge, whatever the store's clock says of chargedAt.
		case age >= charge.Verdict.Reset.RoundUp():
		case amount < charge.Cost:
			c.Replay, c.At = true, chargedAt
			addSettlement(c, charge, -min(charge.Cost-amount, unregained(&charge.Limit, charge.Cost, age)))
		}
	}
	return c
}

// SettleBy turns a call that is yet to be decided into one that forces a difference on the
// cost's limits alone, or refunds a negative one. The call's own time, if any, is that of the charge.
func (cost *Cost) SettleBy(c *engine.Call, difference, now int64) {
	charges := c.Charges
	c.Charges, c.FollowsUp = nil, true
	for i := range charges {
		charge, n := &charges[i], difference
		if n < 0 && c.Replay {
			n = -unregained(&charge.Limit, -n, now-c.At)
		}
		if CostOf(charge) == cost {
			addSettlement(c, charge, n)
		}
	}
}

func addSettlement(c *engine.Call, charged *engine.Charge, difference int64) {
	charge := c.Add(charged.Key, charged.Limit, 0)
	charge.SetSignedCost(difference)
	charge.Force, charge.Shadow, charge.Origin = true, charged.Shadow, charged.Origin
	c.Separable = len(c.Charges) > 1
}

// unregained is how much of a charge a limit can still give back, some milliseconds later.
// GCRA has been giving it back all along, so to refund more would forgive later calls.
// The other algorithms tell by the refund's time.
func unregained(l *algorithm.Limit, charged, age int64) int64 {
	if l.Interval == 0 || age <= 0 {
		return charged
	}
	return max(0, charged-age*algorithm.Millisecond/l.Interval)
}
