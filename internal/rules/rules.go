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
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
)

// An Entry is one name=value pair of a request's descriptor.
type Entry struct{ Name, Value string }

// A Rule is one limit from a file. It is shared between calls and must not be changed.
type Rule struct {
	// What Match reads comes first, to share a cache line: in a large Set, misses are most of its cost.
	keyPrefix string
	keySuffix string
	limit     algorithm.Limit
	replaces  []string
	next      *Rule // in the descriptor's rate_limits
	listed    bool  // it is an entry of rate_limits
	forced    bool  // charge: always
	Unlimited bool
	rewrites  bool // some descriptor on the path has share_threshold or cidr, so the key has other values than the request
	valued    bool // some value of the request goes in the label
	detailed  bool // every value does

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
	zoned    bool // it has a zone or a since
	written  origin
	path     []*node // the descriptors that lead here, outermost first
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
	options Options
	domains map[string]*domainRoot
	rules   []*Rule
	labels  *labelBook

	answersInOutage bool
}

// A domainRoot is the top of one domain's descriptors.
type domainRoot struct {
	node
	name    string
	sources map[string]source // by key
}

// UnknownDomain is Call.Unmatched for a domain that the rules lack. Its own name
// is the caller's text, and there would be no bound on such labels.
const UnknownDomain = "(unknown)"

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

// Rules returns every rule, in the order of the files.
func (s *Set) Rules() []*Rule { return slices.Clone(s.rules) }

// AnswersInOutage reports whether some rule's on_outage gives an answer, and not an error.
func (s *Set) AnswersInOutage() bool { return s != nil && s.answersInOutage }

// Apply adds a charge to the call for each limit that applies to a request, in the
// order of its descriptors. It leaves out descriptors that are unmatched, unlimited
// or replaced. costs has each descriptor's, negative for a refund. Descriptors that come
// to one key are charged once, at the highest of their costs. It keeps none of its arguments.
func (s *Set) Apply(c *engine.Call, domain string, descriptors [][]Entry, costs []int64) {
	root := s.root(domain)
	if root == nil {
		c.Unmatched = UnknownDomain
		return
	}
	c.Unmatched, descriptors = root.name, root.respellAll(descriptors)
	found := make([]*Rule, 0, 16)
	for _, entries := range descriptors {
		n := root.find(entries)
		if n.isRule() {
			c.Unmatched = ""
		}
		found = append(found, n.firstRule())
	}
	replaced := replacedBy(found)
	for i, first := range found {
		for rule := first; rule != nil; rule = rule.next {
			if rule.Unlimited || replaced[rule.Name] {
				continue
			}
			key := rule.key(descriptors[i])
			if earlier := c.Find(key); earlier != nil {
				earlier.SetSignedCost(max(earlier.SignedCost(), costs[i]))
			} else {
				rule.add(c, key, descriptors[i], i, costs[i])
			}
		}
	}
}

// replacedBy returns the names that some descriptors' rules replace.
func replacedBy(found []*Rule) (replaced map[string]bool) {
	for _, first := range found {
		for rule := first; rule != nil; rule = rule.next {
			for _, name := range rule.replaces {
				if replaced == nil {
					replaced = map[string]bool{}
				}
				replaced[name] = true
			}
		}
	}
	return replaced
}

// add adds the rule's charge for the descriptor at a position.
func (r *Rule) add(c *engine.Call, key string, entries []Entry, position int, cost int64) *engine.Charge {
	charge := c.Add(key, r.limit, 0)
	charge.SetSignedCost(cost)
	charge.Limit.Carry = true // another proxy may have another version of the rule
	charge.Shadow, charge.Force = r.Shadow, r.forced
	charge.Origin = engine.Origin{Rule: r, Detail: r.detail(entries), Position: position}
	return charge
}

// find follows one entry at each level, and never goes back to try another branch.
// It returns nil where there is no way on.
func (n *node) find(entries []Entry) *node {
	for _, e := range entries {
		if n = n.children[e.Name].pick(e.Value); n == nil {
			return nil
		}
	}
	return n
}

// isRule reports whether n has a limit, or exempts from one by having nothing nested in it.
func (n *node) isRule() bool { return n != nil && (n.hasRule || n.defined.document > 0) }

// firstRule returns nil if n is nil or has no limit.
func (n *node) firstRule() *Rule {
	if n == nil || !n.hasRule {
		return nil
	}
	return &n.rule
}

func (c *choice) pick(value string) *node {
	if c == nil {
		return nil
	}
	if n := c.exact[value]; n != nil {
		return n
	}
	if c.networks != nil {
		if n := c.pickAddress(value); n != nil {
			return n
		}
	}
	if n := c.wildcards.first(value); n != nil {
		return n
	}
	return c.bare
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
