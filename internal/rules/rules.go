// Package rules reads rate limit rules in Envoy's (Lyft's) YAML format, matches
// requests against them, and reloads them when their files change.
package rules

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/override"
)

// An Entry is one name=value pair of a request's descriptor.
type Entry struct{ Name, Value string }

// A Rule is one limit from a file. It is shared between calls and must not be changed.
type Rule struct {
	// What a walk reads comes first, to share a cache line: in a large Set, misses are most of its cost.
	keyPrefix string
	keySuffix string
	limit     algorithm.Limit
	replaces  []string
	BanFor    time.Duration // 0 unless a denial bans the descriptor
	Cost      *Cost         // nil if the rule is charged the request's own
	next      *Rule         // in the descriptor's rate_limits
	listed    bool          // it is an entry of rate_limits
	forced    bool          // charge: always
	Unlimited bool
	// Concurrent says that Count is of the requests being served at once, each of which holds a permit.
	Concurrent bool
	rewrites   bool // some descriptor on the path has share_threshold or cidr, so the key has other values than the request
	valued     bool // some value of the request goes in the label
	detailed   bool // every value does

	Shadow    bool // count and report, but allow
	Quota     bool // quota_mode
	Name      string
	Label     string // names the rule in metrics; taken from the file alone
	Domain    string
	Count     int64         // requests per Period; 0 denies for good
	Burst     int64         // the whole capacity: Count, unless a gcra rule sets it
	Period    time.Duration // 0 for calendar
	Unit      Unit
	Algorithm string // its name in package catalog
	Metadata  json.RawMessage

	onOutage *policy.Mode
	labels   *labelBook
	// counter or schedule is for making the limit again with other numbers.
	counter  *algorithm.Algorithm
	schedule *calendar.Schedule
	hasBurst bool
	zoned    bool // it has a zone or a since
	written  origin
	path     []*node // its descriptor's
}

// Place is the rule's file and line.
func (r *Rule) Place() string { return r.written.String() }

// Keys returns the keys that a request must have values for to meet the rule, outermost first.
func (r *Rule) Keys() (keys []string) {
	for _, n := range r.path {
		keys = append(keys, n.key)
	}
	return keys
}

// OutageMode implements policy.Rule.
func (r *Rule) OutageMode() (mode policy.Mode, set bool) {
	if r.onOutage == nil {
		return mode, false
	}
	return *r.onOutage, true
}

// A Set holds the rules of one load. It is safe for concurrent use. A nil Set has no rules.
type Set struct {
	domains map[string]*domainRoot
	rules   []*Rule
	labels  *labelBook
	table   *override.Table // nil where there are no overrides or bans
	digest  string

	answersInOutage bool
	awaited         bool
}

// A domainRoot is the top of one domain's descriptors.
type domainRoot struct {
	node
	name, escapedName string
	options           Options
	sources           map[string]source // by key
	costs             map[string]*Cost  // by name
	keys              []string          // those with a source, and those of the descriptors at any depth
	ban               *Rule             // stands for the rule, where a ban has denied a request
}

func newDomainRoot(name string, o Options) *domainRoot {
	return &domainRoot{
		name: name, escapedName: escape(name), options: o, ban: &Rule{Domain: name, Label: "(ban)"},
		sources: map[string]source{}, costs: map[string]*Cost{},
	}
}

// UnknownDomain is Call.Unmatched for a domain that the rules lack. Its own name
// is the caller's text, and there would be no bound on such labels.
const UnknownDomain = "(unknown)"

// unknownRoot stands for every domain that the rules lack.
var unknownRoot = newDomainRoot(UnknownDomain, Options{})

func (root *domainRoot) isKnown() bool { return root != unknownRoot }

func (s *Set) root(domain string) *domainRoot {
	if s == nil {
		return unknownRoot
	}
	return cmp.Or(s.domains[domain], unknownRoot)
}

// A scope is all that decides a request in one domain.
type scope struct {
	*domainRoot
	// stored is nil if the domain has had no overrides or bans. Its bans hold even if the rules lack it.
	stored *override.Domain
}

func (s *Set) scope(domain string) scope {
	switch root := s.root(domain); {
	case s == nil:
		return scope{root, nil}
	case root.isKnown():
		return scope{root, s.table.Domain(root.escapedName)}
	}
	return scope{unknownRoot, s.table.Domain(escape(domain))}
}

// With returns the same rules, under the overrides and bans in a table.
func (s *Set) With(table *override.Table) *Set {
	with := *s
	with.table = table
	return &with
}

// A node is a descriptor in a file, or the root of a domain.
type node struct {
	hasRule            bool
	rule               Rule
	path               []*node            // the descriptors that lead here, outermost first, and then this one
	children           map[string]*choice // by key
	choices            []*choice          // the same, in the order of the files
	position           int                // among the siblings with its key
	key, value         string             // the value of a cidr is its text
	network            netip.Prefix
	mentioned, defined origin // the last document to have it, and the one that says what it does
	shared             bool   // share_threshold
	valueToMetric      bool
}

// A choice holds the sibling descriptors that have one key.
type choice struct {
	exact     map[string]*node // holds each wildcard too, under its own text, as in Envoy
	networks  networkIndex
	wildcards *wildcardIndex
	bare      *node

	key  string
	part Part    // where sources say that the key is found
	all  []*node // in the order of the files
}

// Len returns the number of rules, unlimited ones included.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.rules)
}

// Domains returns the number of domains.
func (s *Set) Domains() int {
	if s == nil {
		return 0
	}
	return len(s.domains)
}

// DomainNames returns the domains in alphabetical order.
func (s *Set) DomainNames() []string { return slices.Sorted(maps.Keys(s.domains)) }

// Digest names the text that the rules were loaded from, whatever its files were called.
func (s *Set) Digest() string { return s.digest }

// Rules returns every rule, in the order of the files.
func (s *Set) Rules() []*Rule { return slices.Clone(s.rules) }

// AnswersInOutage reports whether some rule's on_outage gives an answer, and not an error.
func (s *Set) AnswersInOutage() bool { return s != nil && s.answersInOutage }

// isRule reports whether n has a limit, or exempts from one by having nothing nested in it.
func (n *node) isRule() bool { return n.hasRule || n.defined.exists() }

// firstRule returns nil if n has no limit.
func (n *node) firstRule() *Rule {
	if !n.hasRule {
		return nil
	}
	return &n.rule
}

// adopt adds a child, unless a sibling has its key and value: then it returns that sibling.
func (n *node) adopt(child *node) (twin *node) {
	if n.children == nil {
		n.children = map[string]*choice{}
	}
	c := n.children[child.key]
	if c == nil {
		c = &choice{key: child.key}
		n.children[child.key], n.choices = c, append(n.choices, c)
	}
	if twin = c.twinOf(child); twin == nil {
		c.add(child)
	}
	return twin
}

func (c *choice) twinOf(child *node) *node {
	switch {
	case child.network.IsValid():
		return c.networks.byPrefix[child.network]
	case child.value == "":
		return c.bare
	}
	return c.exact[child.value]
}

func (c *choice) add(child *node) {
	child.position, c.all = len(c.all), append(c.all, child)
	switch {
	case child.network.IsValid():
		c.networks.add(child)
	case child.value == "":
		c.bare = child
	default:
		if c.exact == nil {
			c.exact = map[string]*node{}
		}
		c.exact[child.value] = child
	}
	if isWildcard(child.value) {
		c.wildcards = cmp.Or(c.wildcards, new(wildcardIndex))
		c.wildcards.add(child)
	}
}
