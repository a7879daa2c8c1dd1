package command

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
)

// maxAt, late in 2061, leaves room for 200 years of debt in an arrival time.
const maxAt = 2_900_000_000_000

// A keyword is a position in keywords. Those from burst on take a value, and of
// these, the ones before cost belong to one limit.
type keyword uint8

const (
	noKeyword keyword = iota
	and
	peek
	strict
	force
	burst
	using
	take
	zone
	since
	cost
	maxWait
	at
)

var keywords = [...]string{
	and: "AND", peek: "PEEK", strict: "STRICT", force: "FORCE", burst: "BURST", using: "USING", take: "TAKE", zone: "ZONE", since: "SINCE",
	cost: "COST", maxWait: "MAXWAIT", at: "AT",
}

func keywordOf(text string) keyword {
	for k := and; int(k) < len(keywords); k++ {
		if is(text, keywords[k]) {
			return k
		}
	}
	return noKeyword
}

// options are the keywords that CL.LIMIT and CL.CHECK share.
type options struct {
	engine.Options
	cost  int64
	costs costs
	given [len(keywords)]bool
}

// read notes the keyword at the start of args, and returns its value and the arguments after that.
func (o *options) read(k keyword, args []string) (value string, rest []string, err error) {
	if o.given[k] {
		return "", nil, givenTwice(keywords[k])
	}
	o.given[k] = true
	switch {
	case k < burst:
		return "", args[1:], nil
	case len(args) < 2:
		return "", nil, noValue(keywords[k])
	}
	return args[1], args[2:], nil
}

func (o *options) set(k keyword, value string) (err error) {
	switch k {
	case peek:
		o.Peek = true
	case strict:
		o.Strict = true
	case cost:
		o.cost, err = signedCost("COST", value)
	case maxWait:
		var ms int64
		ms, err = duration("MAXWAIT", value, 0)
		o.MaxWait = time.Duration(ms) * time.Millisecond
	case at:
		o.Replay = true
		o.At, err = integer("AT", value, 0, maxAt)
	}
	return err
}

// signedCost reads a cost, which is negative for a refund.
func signedCost(name, text string) (int64, error) {
	return integer(name, text, -algorithm.MaxInteger, algorithm.MaxInteger)
}

// costs are the TAKE of each limit or descriptor, and then what each costs.
type costs struct {
	of    [maxLimits]int64
	taken [maxLimits]bool
}

func (cs *costs) readTake(position int, text string) (err error) {
	cs.of[position], err = signedCost("TAKE", text)
	cs.taken[position] = true
	return err
}

// first returns the first n costs. Those with no TAKE are the call's COST.
func (cs *costs) first(n int, cost int64) []int64 {
	for i := range n {
		if !cs.taken[i] {
			cs.of[i] = cost
		}
	}
	return cs.of[:n]
}
