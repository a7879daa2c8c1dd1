package rulegate

import (
	"context"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A Bill is a decision whose costs are yet to be settled.
type Bill struct {
	Costs []*rules.Cost

	decided *engine.Call
	began   time.Time
}

// NewBill takes a call that is about to be decided. It returns nil if no limit of it has a cost.
func NewBill(c *engine.Call) *Bill {
	var costs []*rules.Cost
	for i := range c.Charges {
		if cost := rules.CostOf(&c.Charges[i]); cost != nil && !slices.Contains(costs, cost) {
			costs = append(costs, cost)
		}
	}
	if costs == nil {
		return nil
	}
	return &Bill{costs, c, time.Now()}
}

// Settle charges or refunds the difference to a cost's final amount. It is to be called once for each.
func (b *Bill) Settle(ctx context.Context, store Store, cost *rules.Cost, o rules.Outcome) error {
	// After an error nobody knows what was charged, so nothing may be refunded.
	o.CutShort = o.CutShort || b.decided.Err != nil
	now := b.began.Add(time.Since(b.began)) // whatever has been done to the system's clock
	c := cost.Settle(b.decided, o, b.began.UnixMilli(), now.UnixMilli())
	if len(c.Charges) == 0 {
		return nil
	}
	// The store may be back by now, and must not refund what it never charged.
	c.SkipsStore = b.decided.Source == engine.Fallback && c.Replay
	store.DecideCall(ctx, c)
	return c.Err
}
