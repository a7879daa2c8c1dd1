package rules

import (
	"cmp"
	"maps"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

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
func (s *Set) Cost(domain, name string) *Cost {
	if s == nil {
		return nil
	}
	return s.costs[ruleName{domain, name}]
}

// Costs returns a domain's costs, in the order of their names.
func (s *Set) Costs(domain string) (costs []*Cost) {
	for id, cost := range s.costs {
		if id.domain == domain {
			costs = append(costs, cost)
		}
	}
	slices.SortFunc(costs, func(a, b *Cost) int { return cmp.Compare(a.Name, b.Name) })
	return costs
}

// NeedsResponse reports whether only a door that sees the response can apply all of the rule.
func (r *Rule) NeedsResponse() bool { return r.Concurrent || r.Cost != nil && r.Cost.After.Kind != "" }

// costNamed returns the domain's cost, which a later file may have yet to define.
func (l *loader) costNamed(name string) *Cost {
	id := ruleName{l.domain, name}
	if l.set.costs[id] == nil {
		l.set.costs[id] = &Cost{Name: name, Before: 1}
	}
	return l.set.costs[id]
}

func (l *loader) costs(f field) {
	if !f.present() || isNull(f.value) {
		return
	}
	if f.value.Kind != yaml.MappingNode {
		l.fail(f.line, "costs must be a mapping", `write a line for each, as in "tokens: {before: 1000, after: json usage.total_tokens}"`)
		return
	}
	for i := 0; i+1 < len(f.value.Content) && !l.stopped; i += 2 {
		line := f.value.Content[i].Line
		name, _ := l.literal(field{"the name of a cost", line, l.resolve(f.value.Content[i])})
		cost := l.costNamed(name)
		if cost.defined != (origin{}) {
			l.fail(line, "cost "+quote(name)+" is already defined at "+cost.defined.String(), "keep one")
			continue
		}
		cost.defined = l.here(line)
		if body := l.resolve(f.value.Content[i+1]); !isNull(body) {
			fields := l.fields(body, costSection)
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
		cost.Before, _ = l.integer(f, 0)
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
		if !isName(Header, words[0]) {
			l.fail(f.line, quote(words[0])+" cannot be the name of a header", "write the name alone, with no colon or quotes")
		}
		words[0] = textproto.CanonicalMIMEHeaderKey(words[0])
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

// checkCosts comes last, because a merged domain may have its costs in one file and its rules in another.
func (l *loader) checkCosts() {
	for _, id := range slices.SortedFunc(maps.Keys(l.set.costs), func(a, b ruleName) int {
		return cmp.Or(cmp.Compare(a.domain, b.domain), cmp.Compare(a.name, b.name))
	}) {
		switch cost := l.set.costs[id]; {
		case cost.defined == origin{}:
			l.errors.add(Problem{cost.used.path, cost.used.line, "no cost is named " + quote(id.name), "correct the name, or define it under costs at the top of the file"})
		case cost.used == origin{}:
			l.warnings.add(Problem{cost.defined.path, cost.defined.line, "no limit has the cost " + quote(id.name), "name it in a limit's cost, or remove it"})
		}
	}
	for _, r := range l.set.rules {
		if r.Cost != nil && r.Count > 0 && r.Cost.Before > r.Burst {
			l.warnings.add(Problem{r.written.path, r.written.line, "the before of cost " + quote(r.Cost.Name) + " is more than this limit ever allows", "lower before, or raise the limit"})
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
	r.Count, _ = l.integer(fields["concurrent"], 0)
	r.Concurrent, r.Burst, r.Algorithm = true, r.Count, concurrentAlgorithm
	r.onOutage = l.outageMode(fields["on_outage"])
	r.counter = permit.Acquire
	r.limit, _ = algorithm.NewLimit(r.counter, r.Count, r.Count, PermitLife.Milliseconds()) // permits have no bounds
}

// concurrentAlgorithm stands for the algorithm in a concurrent limit's key.
const concurrentAlgorithm = "concurrent"
