package gcra

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"sync"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// foreign gives calls to a Store from another module, which has only Take.
type foreign struct{ store Store }

// An origin is the Request that a call was made from. The call's own terms would
// lose parts of that and of the Result, which are a foreign store's business.
type origin struct {
	request  Request
	answer   Result
	answered bool
}

func (*origin) Labels(string) (domain, rule string) { return "", "" }
func (*origin) IsRequest()                          {}

func (f foreign) DecideCall(ctx context.Context, c *engine.Call) {
	from, isRequest := c.Charges[0].Origin.Rule.(*origin)
	if !isRequest {
		f.passBy(ctx, c)
		return
	}
	req := from.request
	whole := len(c.Charges) == 1+len(req.And)
	if !whole { // after a node has failed, an outage policy charges the other buckets one by one
		if n := c.Charges[0].Origin.Position; n > 0 {
			req.Key, req.Limit = req.And[n-1].Key, req.And[n-1].Limit
		}
		req.And = nil
	}
	req.Extra = max(req.Extra, c.Extra) // a lease asks for more
	res, err := f.store.Take(ctx, req)
	if c.Err = err; err != nil {
		switch partial, isPartial := errors.AsType[*engine.PartialError](err); {
		case !isPartial:
		case len(partial.Verdicts) != len(c.Charges):
			c.Err = partial.Err // it is about other buckets, which a wrapper has chosen
		default:
			for i, verdict := range partial.Verdicts {
				c.Charges[i].Verdict = verdict
			}
		}
		return
	}
	from.answer, from.answered = res, whole && req.Extra == from.request.Extra
	// A Result describes only the tightest bucket, so the others are given verdicts that cannot bind.
	for i := range c.Charges {
		c.Charges[i].Verdict = algorithm.Verdict{Remaining: math.MaxInt64}
	}
	tightest := min(max(res.Index, 0), len(c.Charges)-1)
	(*cell.Result)(&res).SetVerdict(&c.Charges[tightest].Verdict)
}

// unwrapper is the deprecated way for a wrapper to let calls go past it.
type unwrapper interface{ Unwrap() Store }

// passedBy has the types of the wrappers that have been warned of.
var passedBy sync.Map

// passBy decides a call that Take cannot express, if there is a store inside that can.
func (f foreign) passBy(ctx context.Context, c *engine.Call) {
	wrapper, ok := f.store.(unwrapper)
	if !ok {
		c.Err = f.Traits().Err
		return
	}
	// Nothing shows what the wrapper would have done with the call, so every kind is warned of.
	if _, warned := passedBy.LoadOrStore(reflect.TypeOf(wrapper), true); !warned {
		slog.WarnContext(ctx, "gcra: a call went past a store's wrapper by the deprecated Unwrap, so the wrapper cannot see it or change its key: "+
			"use gcra.Observe for logs and metrics, and Limiter.WithPrefix to keep keys apart", "wrapper", reflect.TypeOf(wrapper).String())
	}
	deciderOf(wrapper.Unwrap()).DecideCall(ctx, c)
}

func (f foreign) Traits() gocall.Traits {
	if wrapper, ok := f.store.(unwrapper); ok {
		inner := deciderOf(wrapper.Unwrap()).Traits()
		return gocall.Traits{Foreign: true, Err: inner.Err, Unguarded: inner.Unguarded, Overrides: inner.Overrides, Redis: inner.Redis}
	}
	return gocall.Traits{Foreign: true, Err: fmt.Errorf("%w: a store of type %T serves only plain calls on limits from gcra.Per: "+
		"use gcra.NewMemory or redisstore.New, with gcra.Observe for logs and metrics", ErrInvalid, f.store)}
}
