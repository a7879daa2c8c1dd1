package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth         = 32 // of descriptors, of merges, and of metadata
	maxExpandedBytes = 32 << 20
	nodeBytes        = 8 // what a YAML node counts for, beyond its text
)

// A section is a kind of mapping in a rule file.
type section struct {
	name   string
	where  string
	fields []string
}

var (
	// Envoy Gateway writes a name at the top of a file, which is ignored.
	topSection        = section{"a rule file", "at the top of the file", []string{"domain", "descriptors", "sources", "costs", "name"}}
	descriptorSection = section{"a descriptor", "in a descriptor, level with its key", []string{
		"key", "value", "cidr", "rate_limit", "rate_limits", "descriptors", "shadow_mode", "share_threshold",
		"detailed_metric", "value_to_metric", "quota_mode", "metadata",
	}}
	limitSection = section{"rate_limit", "under rate_limit", []string{
		"unit", "requests_per_unit", "period", "algorithm", "burst", "unlimited", "name", "replaces",
		"zone", "since", "charge", "on_outage", "cost", "concurrent", "ban_for",
	}}
	listedLimitSection = section{"an entry of rate_limits", "in an entry of rate_limits", append(slices.Clip(limitSection.fields), "shadow_mode")}
	replacesSection    = section{"an entry of replaces", "in an entry of replaces", []string{"name"}}
)

// A field is a named value in a mapping. The zero field is one that is absent.
type field struct {
	name       string
	line       int
	key, value *yaml.Node
}

func (f field) present() bool { return f.value != nil }

func (f field) isMerge() bool { return f.key.ShortTag() == "!!merge" }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// isBlank reports whether nothing at all was written, which YAML also reads as null.
func isBlank(n *yaml.Node) bool { return isNull(n) && n.Value == "" }

// resolve follows an alias. Every node that is read passes through here and is counted,
// which bounds the work that aliases can cause.
func (l *loader) resolve(n *yaml.Node) *yaml.Node {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	l.count(line, nodeBytes+len(n.Value))
	return n
}

func (l *loader) count(line, bytes int) {
	l.expanded += bytes
	switch {
	case l.stopped:
	case l.expanded > maxExpandedBytes:
		l.stop(line, fmt.Sprintf("the rules expand to over %d MiB", maxExpandedBytes>>20), "use fewer aliases of aliases")
	case l.metadataEnd > 0 && l.expanded > l.metadataEnd:
		l.stop(line, fmt.Sprintf("metadata expands to over %d MiB", maxMetadataBytes>>20), "shorten it, or use fewer aliases")
	}
}

// fields reads a resolved mapping by lower-case name, or returns nil if n is no mapping.
func (l *loader) fields(n *yaml.Node, s section) map[string]field {
	if n.Kind != yaml.MappingNode {
		l.fail(n.Line, s.name+" must be a mapping", fmt.Sprintf("write its fields as in %q", s.fields[0]+": ..."))
		return nil
	}
	found := l.mapping(n, func(f field) (string, bool) {
		name := strings.ToLower(f.name)
		known := slices.Contains(s.fields, name)
		if !known {
			l.unknownField(f.line, f.name, s)
		}
		return name, known
	})
	// Programs that write rule files spell an absent field as null. A null value is kept,
	// to be warned of, because its author may have meant the text "null".
	maps.DeleteFunc(found, func(name string, f field) bool {
		return isNull(f.value) && !isBlank(f.value) && name != "value"
	})
	return found
}

// members returns a mapping's fields in order, by their names as they are written. Any other node has none.
func (l *loader) members(n *yaml.Node) (all []field) {
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content) && !l.stopped; i += 2 {
		key := l.resolve(n.Content[i])
		all = append(all, field{key.Value, n.Content[i].Line, key, l.resolve(n.Content[i+1])})
	}
	return all
}

// definitions returns the members of a field whose author chooses their names. what is one such name, in messages.
func (l *loader) definitions(f field, what, remedy string) []field {
	if !f.present() || isNull(f.value) {
		return nil
	}
	if f.value.Kind != yaml.MappingNode {
		l.fail(f.line, f.name+" must be a mapping", remedy)
	}
	all := l.members(f.value)
	if slices.ContainsFunc(all, field.isMerge) {
		byName := l.mapping(f.value, func(member field) (string, bool) { return member.name, true })
		all = nil
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			all = append(all, byName[name])
		}
	}
	for i, member := range all {
		all[i].name, _ = l.literal(field{name: what, line: member.line, value: member.key})
	}
	return all
}

// A namer returns the name to keep a member under. If ok is false, it is left out.
type namer func(member field) (name string, ok bool)

// mapping returns a mapping's fields by name, with those that << merges into it.
func (l *loader) mapping(n *yaml.Node, nameOf namer) map[string]field { return l.merged(n, nameOf, 0) }

func (l *loader) merged(n *yaml.Node, nameOf namer, depth int) map[string]field {
	found := map[string]field{}
	var merges []*yaml.Node
	for _, f := range l.members(n) {
		switch {
		case f.isMerge() && f.value.Kind == yaml.SequenceNode:
			for _, item := range f.value.Content {
				merges = append(merges, l.resolve(item))
			}
		case f.isMerge():
			merges = append(merges, f.value)
		default:
			if name, ok := nameOf(f); ok && found[name].present() {
				l.fail(f.line, fmt.Sprintf("%s is already set on line %d", strings.Trim(quote(name), `"`), found[name].line),
					`remove one, or start a new descriptor with "- ", or a new document with a line of "---"`)
			} else if ok {
				f.name = name
				found[name] = f
			}
		}
	}
	// A mapping's own fields win over merged ones, and earlier merges over later.
	for _, merged := range merges {
		switch {
		case l.stopped:
		case merged.Kind != yaml.MappingNode:
			l.fail(n.Line, "<< can merge only mappings", "give it the alias of a mapping")
		case depth >= maxDepth:
			l.stop(n.Line, fmt.Sprintf("merges are nested over %d deep", maxDepth), "check for an anchor that merges itself")
		default:
			for name, f := range l.merged(merged, nameOf, depth+1) {
				if !found[name].present() {
					found[name] = f
				}
			}
		}
	}
	return found
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "", "\u00a0", "")

func (l *loader) unknownField(line int, written string, s section) {
	bare := separators.Replace(strings.ToLower(written))
	resembles := func(name string) bool { return separators.Replace(name) == bare }
	if i := slices.IndexFunc(s.fields, resembles); i >= 0 {
		l.fail(line, "unknown field "+quote(written), "write "+s.fields[i])
		return
	}
	for _, home := range []section{descriptorSection, limitSection, topSection, costSection} {
		if slices.ContainsFunc(home.fields, resembles) {
			l.fail(line, "misplaced field "+quote(written), "it belongs "+home.where)
			return
		}
	}
	l.fail(line, "unknown field "+quote(written), s.name+" takes "+strings.Join(s.fields, ", "))
}

// list returns the unresolved items of a field that holds a list, or nothing.
func (l *loader) list(f field, item section) []*yaml.Node {
	if !f.present() || isNull(f.value) {
		return nil
	}
	if f.value.Kind != yaml.SequenceNode {
		l.fail(f.line, f.name+" must be a list", fmt.Sprintf("start each entry with %q", "- "+item.fields[0]+": ..."))
		return nil
	}
	return f.value.Content
}
