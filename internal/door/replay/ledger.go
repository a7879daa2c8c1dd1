package replay

import (
	"container/heap"
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// An exchange is what a line says of a request and its response, besides the keys.
type exchange struct {
	start, end int64 // in Unix nanoseconds
	// outcomes has one for each cost that is settled when the response ends.
	outcomes []outcome
}

type outcome struct {
	cost *rules.Cost
	rules.Outcome
}

func (x *exchange) clone() exchange { return exchange{x.start, x.end, slices.Clone(x.outcomes)} }

// finalAmount is what a charge comes to in the end.
func (x *exchange) finalAmount(charge *engine.Charge) int64 {
	for _, o := range x.outcomes {
		amount, known := o.cost.Final(o.Outcome)
		if o.cost == rules.CostOf(charge) && known && (amount > charge.Cost || !o.CutShort) {
			return amount
		}
	}
	return charge.Cost
}

// A ledger keeps limits on the log's clock. It settles a request's costs when the clock reaches the end of its response.
type ledger struct {
	space *keyspace.Stepped
	open  queue[*openRequest]
	added int64
	// settled, if set, is shown each charge of a settlement, and its time.
	settled func(charge *engine.Charge, now int64)
}

func newLedger() *ledger { return &ledger{space: keyspace.NewStepped()} }

// An openRequest has been decided, and its response has not ended.
type openRequest struct {
	exchange
	call   *engine.Call
	number int64
}

func (r *openRequest) Before(other *openRequest) bool {
	return r.end < other.end || r.end == other.end && r.number < other.number
}

// decide gives a call's charges their verdicts. It keeps neither argument.
func (l *ledger) decide(call *engine.Call, x *exchange) error {
	if err := l.settleUntil(x.start); err != nil {
		return err
	}
	if err := l.apply(call, x.start); err != nil {
		return err
	}
	hasCost := func(charge engine.Charge) bool { return rules.CostOf(&charge) != nil }
	if len(x.outcomes) > 0 && slices.ContainsFunc(call.Charges, hasCost) {
		l.added++
		heap.Push(&l.open, &openRequest{x.clone(), call.Clone(), l.added})
	}
	return nil
}

func (l *ledger) apply(call *engine.Call, now int64) error {
	l.space.AdvanceTo(now)
	if len(call.Charges) > 0 {
		memory.Decide(l.space.Space, call)
	}
	return call.Err
}

func (l *ledger) settleUntil(now int64) error {
	for len(l.open) > 0 && l.open[0].end <= now {
		r := heap.Pop(&l.open).(*openRequest)
		for _, o := range r.outcomes {
			settlement := o.cost.Settle(r.call, o.Outcome, r.start/algorithm.Millisecond, r.end/algorithm.Millisecond)
			if err := l.apply(settlement, r.end); err != nil {
				return err
			}
			for i := 0; l.settled != nil && i < len(settlement.Charges); i++ {
				l.settled(&settlement.Charges[i], r.end)
			}
		}
	}
	return nil
}
