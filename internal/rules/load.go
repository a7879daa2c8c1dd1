package rules

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unique"

	"go.yaml.in/yaml/v3"
)

const (
	maxDescriptors = 100_000
	maxDomainBytes = 255
	// maxFailures ends a load whose aliases lead to the same few errors again and again.
	maxFailures = 10_000
)

// Options say how to read rule files.
type Options struct {
	// MergeDomains lets one domain span several files or documents.
	MergeDomains bool
	// ForGateway says that quota_mode and metadata will be used, and need no warning.
	ForGateway bool

	// The rest follow the settings of Envoy's service.

	// AnyName reads every file in a folder, and not only those named as YAML.
	AnyName bool
	// ChargeAlways makes "charge: always" the default.
	ChargeAlways bool
	// AllQuotas gives every rule quota_mode.
	AllQuotas bool
	// CalendarMonths makes a plain "unit: month" a calendar month in UTC.
	CalendarMonths bool
	// Shadow says that no denial is enforced, so that ban_for must ban nobody.
	Shadow bool
	// KeyPrefix starts every key.
	KeyPrefix string
}

// Load reads rule files, and the .yaml and .yml files under folders, as one Set.
// A file may also be a Kubernetes manifest, with rule files in its ConfigMaps.
// The Problems are warnings. The error has a line for each error found, and comes with no Set.
func (o Options) Load(paths ...string) (*Set, []Problem, error) {
	if len(paths) == 0 {
		return nil, nil, errors.New("no rules to load: name a file or a folder")
	}
	return o.readFiles(paths...).compile(o, newLabelBook())
}

// A loader builds a Set. It carries on past an error, to report them all at once.
type loader struct {
	Options
	set              *Set
	errors, warnings problemList
	failures         int  // errors met, repeats included
	stopped          bool // a bound on size was passed, so read no further
	expanded         int  // bytes read, with aliases expanded
	metadataEnd      int  // the most for expanded while metadata is read, and otherwise 0
	searched         int  // bytes searched for the line of a syntax error
	descriptors      int
	documents        int
	replaced         []mention
	entries          map[*yaml.Node]bool // the ConfigMaps' entries so far, and whether each is a rule file

	path string      // of the file being read
	root *domainRoot // of the document being read
}

type ruleName struct{ domain, name string }

// A mention is a rule's name in an entry of replaces.
type mention struct {
	ruleName
	origin
}

func (in Input) compile(o Options, labels *labelBook) (*Set, []Problem, error) {
	l := loader{
		set:     &Set{domains: map[string]*domainRoot{}, labels: labels, digest: in.digest(), awaited: in.Awaited},
		errors:  problemList{slices.Clone(in.errors.found), in.errors.overflow},
		entries: map[*yaml.Node]bool{},
		Options: o,
	}
	for _, f := range in.Files {
		if !l.stopped {
			l.file(f)
		}
	}
	// After an error, this would mistake rules that failed for rules that are absent.
	if len(l.errors.found) == 0 {
		l.finish()
	}
	warnings := slices.Concat(in.skipped.sorted(), l.warnings.sorted())
	if err := l.errors.err(); err != nil {
		return nil, warnings, err
	}
	return l.set, warnings, nil
}

func (in Input) digest() string {
	sum := sha256.New()
	for _, f := range in.Files {
		sum.Write(f.Data)
	}
	const shownBytes = 6
	return hex.EncodeToString(sum.Sum(nil)[:shownBytes])
}

// finish does what needs all the files, since a merged domain may have its rules in one, and its sources and costs in another.
func (l *loader) finish() {
	named := map[ruleName]bool{}
	for _, r := range l.set.rules {
		named[ruleName{r.Domain, r.Name}] = true
		if r.Cost != nil && r.Count > 0 && r.Cost.Before > r.Burst {
			l.warnings.add(r.written.problem("the before of cost "+quote(r.Cost.Name)+" is more than this limit ever allows", "lower before, or raise the limit"))
		}
	}
	for _, m := range l.replaced {
		if !named[m.ruleName] {
			l.warnings.add(m.problem("no rule in this domain is named "+quote(m.name), "correct the name, or remove it from replaces"))
		}
	}
	for _, name := range l.set.DomainNames() {
		l.root = l.set.domains[name]
		l.checkCosts()
		l.bindSources()
	}
}

func (l *loader) here(line int) origin { return origin{l.documents, l.path, line} }

func (l *loader) warn(line int, cause, remedy string) {
	if !l.stopped {
		l.warnings.add(Problem{l.path, line, cause, remedy})
	}
}

func (l *loader) fail(line int, cause, remedy string) {
	l.failures++
	if !l.stopped {
		l.errors.add(Problem{l.path, line, cause, remedy})
		l.stopped = l.errors.overflow != nil || l.failures >= maxFailures
	}
}

func (l *loader) stop(line int, cause, remedy string) {
	l.fail(line, cause, remedy)
	l.stopped = true
}

func (l *loader) file(f File) {
	l.path = f.Path
	roots, err := documents(f.Data)
	if err != nil {
		l.errors.add(l.syntaxProblem(f, err))
	} else if len(roots) == 0 {
		l.fail(1, "the file is empty", "add domain and descriptors, or remove the file")
	}
	withRules := 0
	for _, root := range roots {
		if l.stopped {
			return
		}
		if root = l.resolve(root); isKubernetesObject(root) {
			withRules += l.kubernetesObject(root)
		} else {
			l.document(root)
			withRules++
		}
	}
	if len(roots) > 0 && withRules == 0 {
		l.fail(roots[0].Line, "no ConfigMap in this manifest holds rules", "put a rule file in a ConfigMap's data, or keep the manifest apart from the rules")
	}
}

func (l *loader) document(n *yaml.Node) {
	fields := l.fields(n, topSection)
	if fields == nil {
		return
	}
	l.documents++
	domain, ok := l.required(fields, "domain", n.Line)
	l.root = newDomainRoot(domain, l.Options)
	if ok {
		l.define(fields["domain"].line)
	}
	l.sources(fields["sources"])
	l.costs(fields["costs"])
	l.children(&l.root.node, fields["descriptors"], "")
	servesOtherFiles := l.MergeDomains && (fields["sources"].present() || fields["costs"].present())
	if l.failures == 0 && len(l.root.children) == 0 && !servesOtherFiles {
		l.warn(n.Line, "domain "+quote(domain)+" has no descriptors, so it allows everything", "add some, or remove the domain")
	}
}

// define adds the document's domain to the Set, or goes on with the one that it is merged into.
func (l *loader) define(line int) {
	switch earlier := l.set.domains[l.root.name]; {
	case earlier != nil && l.MergeDomains:
		l.root = earlier
	case earlier != nil:
		l.fail(line, "domain "+quote(earlier.name)+" is already defined at "+earlier.mentioned.String(), "keep each domain in one place, or use --merge-domains")
	case len(l.root.name) > maxDomainBytes:
		l.stop(line, fmt.Sprintf("domain is over %d bytes", maxDomainBytes), "shorten it")
	default:
		l.root.mentioned, l.set.domains[l.root.name] = l.here(line), l.root
	}
}

// children reads the descriptors of parent, which has the given label.
func (l *loader) children(parent *node, f field, label string) {
	for _, item := range l.list(f, descriptorSection) {
		if l.descriptors++; l.descriptors > maxDescriptors {
			l.stop(item.Line, fmt.Sprintf("more than %d descriptors, with aliases expanded", maxDescriptors), "use wildcards, or fewer aliases")
		}
		if len(parent.path) >= maxDepth {
			l.stop(item.Line, fmt.Sprintf("descriptors are nested over %d deep", maxDepth), "flatten them, and check for an anchor that contains itself")
		}
		if l.stopped {
			return
		}
		if fields := l.fields(l.resolve(item), descriptorSection); fields != nil {
			n := l.descriptor(parent, fields, item.Line)
			n.path = slices.Concat(parent.path, []*node{n})
			label := fileLabel(label, n)
			l.rule(n, fields, label)
			l.children(n, fields["descriptors"], label)
		}
	}
}

// descriptor reads the fields that decide what a descriptor matches, and adds it to parent.
func (l *loader) descriptor(parent *node, fields map[string]field, line int) *node {
	key, keyOK := l.required(fields, "key", line)
	value, valueOK := l.literal(fields["value"])
	n := &node{
		key: key, value: value, mentioned: l.here(line),
		shared:        l.flag(fields["share_threshold"]),
		valueToMetric: l.flag(fields["value_to_metric"]),
	}
	if f := fields["cidr"]; f.present() {
		if value != "" {
			l.fail(f.line, "the descriptor has both value and cidr", "remove one")
		}
		n.network = l.network(f)
		n.value, valueOK = n.network.String(), n.network.IsValid()
	}
	// A descriptor with nothing nested in it is a rule even with no limit: it exempts.
	if hasLimit(fields["rate_limit"]) || hasLimit(fields["rate_limits"]) || !fields["descriptors"].present() {
		n.defined = n.mentioned
	}
	if !keyOK || !valueOK {
		return n
	}
	if strings.Contains(key, "=") {
		l.warn(fields["key"].line, "key "+quote(key)+" never matches, as CL.CHECK ends a name at its first =", "move the rest to value")
	}
	if isWildcard(key) && key != value { // Envoy Gateway writes a route's name, with its host's *, as both
		l.warn(fields["key"].line, "the * in key "+quote(key)+" matches only itself", "for a wildcard, use value")
	}
	if f := fields["value"]; f.present() && n.value == "" {
		l.warn(f.line, "an empty value matches every value", "fill it in, or remove it")
	}
	if looksLikeNetwork(value) {
		l.warn(fields["value"].line, "value "+quote(value)+" matches only that text, and no address in the network", "write cidr in place of value")
	}
	if n.shared && !isWildcard(value) && !n.network.IsValid() {
		l.fail(fields["share_threshold"].line, "share_threshold needs a wildcard", "put a * in value, or remove share_threshold")
	}
	l.root.keys = append(l.root.keys, key)
	if twin := parent.adopt(n); twin != nil {
		return l.join(twin, n)
	}
	return n
}

// join returns the descriptor that stands for n, whose sibling twin matches the same
// values. Under MergeDomains that may be twin, so that two files can nest rules in it.
func (l *loader) join(twin, n *node) *node {
	line, both := n.mentioned.line, fmt.Sprintf("key %s with value %s", quote(n.key), quote(n.value))
	switch {
	case twin.mentioned.document == l.documents:
		l.fail(line, fmt.Sprintf("%s is already on line %d", both, twin.mentioned.line), "remove one; for two limits on one thing, use rate_limits")
	case twin.defined.exists() && n.defined.exists():
		l.fail(line, fmt.Sprintf("the rule for %s is already defined at %s", both, twin.defined), "remove one")
	case twin.shared != n.shared || twin.valueToMetric != n.valueToMetric:
		l.fail(line, fmt.Sprintf("%s has another share_threshold or value_to_metric at %s", both, twin.mentioned), "set them alike in both")
	default:
		twin.mentioned, twin.defined = n.mentioned, cmp.Or(n.defined, twin.defined)
		return twin
	}
	return n
}

// hasLimit reports whether a rate_limit or rate_limits has anything in it.
func hasLimit(f field) bool {
	if !f.present() || isBlank(f.value) {
		return false
	}
	isEmptyList := f.value.Kind == yaml.SequenceNode && len(f.value.Content) == 0
	return f.name == "rate_limit" || !isEmptyList
}

// rule reads the fields that decide what the descriptor n does.
func (l *loader) rule(n *node, fields map[string]field, label string) {
	quota, metadata := l.flag(fields["quota_mode"]), l.metadata(fields["metadata"])
	if quota && !l.ForGateway {
		l.warn(fields["quota_mode"].line, "quota_mode has no effect on CL.CHECK, where this limit denies on its own", "remove it, unless a gateway calls these rules")
	}
	single, list := fields["rate_limit"], fields["rate_limits"]
	switch {
	case hasLimit(single) && hasLimit(list):
		l.fail(list.line, "the descriptor has both rate_limit and rate_limits", "move the one into the list")
		return
	case hasLimit(single):
		l.limit(&n.rule, l.fields(single.value, limitSection), single.line)
	case hasLimit(list):
		l.limits(&n.rule, list)
	default:
		l.checkWithoutLimit(fields)
		return
	}
	n.hasRule = true
	shadow, detailed := l.flag(fields["shadow_mode"]), l.flag(fields["detailed_metric"])
	for r := &n.rule; r != nil; r = r.next {
		r.Domain, r.Label, r.path, r.labels = l.root.name, label, n.path, l.set.labels
		if r.listed {
			r.Label = boundLabel(label + ":" + r.Name)
			r.keySuffix = ":" + escape(r.Name)
		}
		r.keyPrefix = unique.Make(l.root.keyPrefix(r.Algorithm)).Value() // one copy, which stays in the cache
		r.Quota, r.Metadata = quota || l.AllQuotas, metadata
		r.rewrites = slices.ContainsFunc(n.path, func(n *node) bool { return n.shared || n.network.IsValid() })
		r.Shadow, r.detailed = r.Shadow || shadow, detailed
		r.valued = r.detailed || slices.ContainsFunc(n.path, func(n *node) bool { return n.valueToMetric })
		l.set.rules = append(l.set.rules, r)
	}
}

// checkWithoutLimit warns of the slips in a descriptor that has no limit.
func (l *loader) checkWithoutLimit(fields map[string]field) {
	for _, name := range []string{"rate_limit", "rate_limits"} {
		if f := fields[name]; f.present() && !fields["descriptors"].present() {
			l.warn(f.line, name+" is empty, so what matches here has no limit", "fill it in, or remove it")
		}
	}
	for _, name := range []string{"shadow_mode", "detailed_metric"} {
		if f := fields[name]; l.flag(f) {
			l.warn(f.line, name+" has no effect here, as nested rules do not inherit it", "put it beside each rate_limit")
		}
	}
}
