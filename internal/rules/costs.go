package rules

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
)

// This file reads a domain's costs, and a limit's cost and concurrent.

// A Cost is what the limits that name it are charged, in place of a request's own cost.
type Cost struct {
	Name string
	// Before is charged with the request. If Source is set, it is 1, for a request with no value there.
	Before int64
	Source Part
	// After says where a response has the final amount. Its Kind is empty if the file names no place.
	After After

	defined, used origin
}

// An After is a place in a response.
type After struct {
	Kind AfterKind
	// Words are a header's name, the statuses, or the members on the way to a JSON value.
	Words []string
}

// An AfterKind is the first word of a cost's after.
type AfterKind string

// The kinds.
const (
	AfterHeader AfterKind = "header"
	AfterStatus AfterKind = "status"
	AfterJSON   AfterKind = "json"
	AfterBytes  AfterKind = "bytes"
)

// PermitLife is how long a permit of a concurrent limit outlasts its last renewal.
const PermitLife = 20 * time.Second

var costSection = section{"a cost", "in a cost", []string{"before", "after"}}

// Cost returns nil if the domain has no cost of that name.
func (s *Set) Cost(domain, name string) *Cost { return s.root(domain).costs[name] }

// NeedsResponse reports whether only a door that sees the response can apply all of the rule.
func (r *Rule) NeedsResponse() bool { return r.Concurrent || r.Cost != nil && r.Cost.After.Kind != "" }

// costNamed returns the domain's cost, which a later file may have yet to define.
func (l *loader) costNamed(name string) *Cost {
	if l.root.costs[name] == nil {
		l.root.costs[name] = &Cost{Name: name, Before: 1}
	}
	return l.root.costs[name]
}

func (l *loader) costs(all field) {
	const remedy = `write a line for each, as in "tokens: {before: 1000, after: json usage.total_tokens}"`
	for _, f := range l.definitions(all, "the name of a cost", remedy) {
		cost := l.costNamed(f.name)
		if cost.defined.exists() {
			l.fail(f.line, "cost "+quote(f.name)+" is already defined at "+cost.defined.String(), "keep one")
			continue
		}
		cost.defined = l.here(f.line)
		if !isNull(f.value) {
			fields := l.fields(f.value, costSection)
			l.before(cost, fields["before"])
			cost.After = l.after(fields["after"])
		}
	}
}

var startsWithLetter = regexp.MustCompile(`^\pL`)

func (l *loader) before(cost *Cost, f field) {
	switch word, ok := l.word(f); {
	case !ok || !f.present():
	case startsWithLetter.MatchString(word):
		cost.Source, _ = l.part(f)
		if !slices.Contains([]PartKind{"", Header, Query, Cookie, Context}, cost.Source.Kind) {
			l.fail(f.line, "before "+quote(word)+" is never an amount", "use a whole number, header NAME, query NAME, cookie NAME or context")
		}
	default:
		cost.Before = l.integer(f, 0)
	}
}

var statusCode = regexp.MustCompile(`^[1-5](\d\d|xx)$`)

func (l *loader) after(f field) After {
	text, ok := l.text(f)
	if !ok || !f.present() {
		return After{}
	}
	words := strings.Fields(text)
	var kind AfterKind
	if len(words) > 0 {
		kind, words = AfterKind(strings.ToLower(words[0])), words[1:]
	}
	switch {
	case kind == AfterBytes && len(words) == 0:
	case kind == AfterHeader && len(words) == 1:
		words[0], _ = l.partName(f.line, Header, words[0])
	case kind == AfterStatus && len(words) > 0:
		words = strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(words, " "), ",", " ")))
		if len(words) == 0 || slices.ContainsFunc(words, func(code string) bool { return !statusCode.MatchString(code) }) {
			l.fail(f.line, "after "+quote(text)+" has something other than statuses", "write codes or classes, such as 401 or 5xx")
		}
	case kind == AfterJSON && len(words) == 1:
		path := words[0]
		words = strings.Split(path, ".")
		if slices.Contains(words, "") || words[0] == "$" || strings.ContainsAny(path, `[]*"'\`) {
			l.fail(f.line, quote(path)+" is no path of members", "write their names with dots between, such as usage.total_tokens")
		}
	default:
		l.fail(f.line, "unknown after "+quote(text), "use header NAME, status CODE..., json PATH or bytes")
	}
	return After{kind, words}
}

// costOf reads a limit's cost. It returns nil if it has none.
func (l *loader) costOf(f field) *Cost {
	name, ok := l.text(f)
	if !ok || !f.present() {
		return nil
	}
	cost := l.costNamed(name)
	cost.used = cmp.Or(cost.used, l.here(f.line))
	return cost
}

func (l *loader) checkCosts() {
	for _, name := range slices.Sorted(maps.Keys(l.root.costs)) {
		switch cost := l.root.costs[name]; {
		case !cost.defined.exists():
			l.errors.add(cost.used.problem("no cost is named "+quote(name), "correct the name, or define it under costs at the top of the file"))
		case !cost.used.exists():
			l.warnings.add(cost.defined.problem("no limit has the cost "+quote(name), "name it in a limit's cost, or remove it"))
		}
	}
}

// concurrent reads a limit on the requests that are being served at once.
func (l *loader) concurrent(r *Rule, fields map[string]field) {
	for _, name := range []string{"requests_per_unit", "unit", "period", "algorithm", "burst", "zone", "since", "charge", "cost"} {
		if f := fields[name]; f.present() {
			l.fail(f.line, "a concurrent limit takes no "+name, "remove it, or give it an entry of its own in rate_limits")
		}
	}
	r.Count = l.integer(fields["concurrent"], 0)
	r.Concurrent, r.Burst, r.Algorithm = true, r.Count, concurrentAlgorithm
	r.onOutage = l.outageMode(fields["on_outage"])
	r.counter = permit.Acquire
	r.limit, _ = algorithm.NewLimit(r.counter, r.Count, r.Count, PermitLife.Milliseconds()) // permits have no bounds
}

// concurrentAlgorithm stands for the algorithm in a concurrent limit's key.
const concurrentAlgorithm = "concurrent"
