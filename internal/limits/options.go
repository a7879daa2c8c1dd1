package limits

import (
	"strconv"

	"github.com/cellproxy/cellproxy/internal/call"
	"github.com/cellproxy/cellproxy/internal/limits/wire"
)

// maxAt, late in 2061, leaves room for 200 years of debt in an arrival time.
const maxAt = 2_900_000_000_000

// A keyword is a position in keywords. Those from burst on take a value.
type keyword uint8

const (
	noKeyword keyword = iota
	and
	peek
	strict
	burst
	using
	cost
	maxWait
	at
)

var keywords = [...]string{
	and: "AND", peek: "PEEK", strict: "STRICT", burst: "BURST", using: "USING", cost: "COST", maxWait: "MAXWAIT", at: "AT",
}

func keywordOf(text string) keyword {
	for k := and; k <= at; k++ {
		if wire.Is(text, keywords[k]) {
			return k
		}
	}
	return noKeyword
}

// given says which keywords a command has had so far.
type given [len(keywords)]bool

// take notes the keyword at the start of args, and returns its value and the arguments after that.
func (g *given) take(k keyword, args []string) (value string, rest []string, err error) {
	if g[k] {
		return "", nil, call.Error("ERR " + keywords[k] + " is given twice: remove one")
	}
	g[k] = true
	switch {
	case k < burst:
		return "", args[1:], nil
	case len(args) < 2:
		return "", nil, wire.NoValue(keywords[k])
	}
	return args[1], args[2:], nil
}

var defaults = options{cost: 1, at: wire.NoTime}

func (o *options) set(k keyword, value string) (err error) {
	switch k {
	case peek:
		o.peek = true
	case strict:
		o.strict = true
	case cost:
		o.cost, err = wire.Integer("COST", value, 0, wire.MaxInteger)
	case maxWait:
		o.maxWait, err = parseDuration("MAXWAIT", value, 0)
	case at:
		o.at, err = wire.Integer("AT", value, 0, maxAt)
	}
	return err
}

// parseDuration takes a unit in any case, but for "M", which could mean months.
func parseDuration(name, text string, least int64) (int64, error) {
	end := len(text)
	for end > 0 && text[end-1] > '9' {
		end--
	}
	var unit int64
	switch suffix := text[end:]; {
	case suffix == "" || wire.Is(suffix, "s"):
		unit = 1000
	case wire.Is(suffix, "ms"):
		unit = 1
	case suffix == "m":
		unit = 60_000
	case wire.Is(suffix, "h"):
		unit = 3_600_000
	case wire.Is(suffix, "d"):
		unit = 86_400_000
	}
	if n, ok := wire.Digits(text[:end]); ok && unit > 0 && n >= least && n <= wire.MaxSpan/unit {
		return n * unit, nil
	}
	return 0, call.Error("ERR " + name + " must be whole seconds, or a whole number with ms, s, m, h or d, from " +
		strconv.FormatInt(least, 10) + "ms to 200 years, not " + wire.Quote(text))
}
