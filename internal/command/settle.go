package command

import (
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file is CL.SETTLE, and the SPEND that it shares with CL.CHECK.

const (
	errSettleUsage argumentError = "ERR CL.SETTLE takes one SPEND, and then only AT: CL.SETTLE domain name=value... [AND name=value...] SPEND cost n [AT unix-ms]"
	errSpendUsage  argumentError = "ERR SPEND needs the name of a cost and a number after it"
)

// A spending is the arguments of one SPEND.
type spending struct {
	cost   *rules.Cost
	amount int64
}

func isSpend(arg string) bool { return is(arg, "SPEND") }

// readSpend reads the SPEND at the start of args. Its amount must be least or more.
func readSpend(args []string, set *rules.Set, domain string, least int64) (s spending, rest []string, err error) {
	if len(args) < 3 {
		return s, nil, errSpendUsage
	}
	if s.cost = set.Cost(domain, args[1]); s.cost == nil {
		return s, nil, argumentError("ERR domain " + quote(domain) + " has no cost " + quote(args[1]) + ": use a name from the costs of its rules")
	}
	s.amount, err = integer("SPEND", args[2], least, algorithm.MaxInteger)
	return s, args[3:], err
}

func parseSettle(args []string, set *rules.Set, c *engine.Call) error {
	if len(args) == 0 {
		return errSettleUsage
	}
	spendAt := 1 + slices.IndexFunc(args[1:], isSpend)
	if spendAt == 0 {
		return errSettleUsage
	}
	descriptors, err := readDescriptors("CL.SETTLE", args[:spendAt])
	if err != nil {
		return err
	}
	s, rest, err := readSpend(args[spendAt:], set, args[0], -algorithm.MaxInteger)
	if err != nil {
		return err
	}
	var o options
	if len(rest) == 2 && keywordOf(rest[0]) == at {
		err = o.set(at, rest[1])
	} else if len(rest) > 0 {
		err = errSettleUsage
	}
	if err != nil {
		return err
	}
	c.Options, c.FollowsUp = o.Options, true // which no ban stops
	set.Apply(c, args[0], descriptors, make([]int64, len(descriptors)))
	s.cost.SettleBy(c, s.amount, time.Now().UnixMilli())
	return nil
}
