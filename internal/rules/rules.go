// Package rules reads rate limit rules in Envoy's (Lyft's) YAML format, matches
// requests against them, and reloads them when their files change.
package rules

import (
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
	costs   map[ruleName]*Cost
	labels  *labelBook
	table   *override.Table // nil where there are no overrides or bans
	digest  string

	answersInOutage bool
	awaited         bool
}

// A domainRoot is the top of one domain's descriptors.
type domainRoot struct {
	node
	name    string
	options Options
	sources map[string]source // by key
	keys    []string          // those with a source, and those of the descriptors at any depth

	escapedName string
	table       *override.Table // its Set's
	ban         *Rule
}

// root returns nil for an unknown domain.
func (s *Set) root(domain string) *domainRoot {
	if s == nil {
		return nil
	}
	return s.domains[domain]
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
	networks  *networkIndex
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
func (n *node) isRule() bool { return n.hasRule || n.defined.document > 0 }

// firstRule returns nil if n has no limit.
func (n *node) firstRule() *Rule {
	if !n.hasRule {
		return nil
	}
	return &n.rule
}

// noteKeys adds the key of each descriptor under n.
func (n *node) noteKeys(keys map[string]bool) {
	for _, c := range n.choices {
		keys[c.key] = true
		for _, child := range c.all {
			child.noteKeys(keys)
		}
	}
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
	if twin = c.index(child); twin == nil {
		child.position, c.all = len(c.all), append(c.all, child)
	}
	return twin
}

func (c *choice) index(child *node) (twin *node) {
	if child.network.IsValid() {
		if c.networks == nil {
			c.networks = &networkIndex{byPrefix: map[netip.Prefix]*node{}}
		}
		return c.networks.add(child)
	}
	if child.value == "" {
		if twin = c.bare; twin == nil {
			c.bare = child
		}
		return twin
	}
	if twin = c.exact[child.value]; twin != nil {
		return twin
	}
	if c.exact == nil {
		c.exact = map[string]*node{}
	}
	c.exact[child.value] = child
	if isWildcard(child.value) {
		if c.wildcards == nil {
			c.wildcards = &wildcardIndex{}
		}
		c.wildcards.add(child)
	}
	return nil
}
