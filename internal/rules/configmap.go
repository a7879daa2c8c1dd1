package rules

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// isKubernetesObject tells a manifest's document from a rule file's.
func isKubernetesObject(n *yaml.Node) bool {
	return hasField(n, "kind") && !isRuleDocument(n)
}

func isRuleDocument(n *yaml.Node) bool {
	return hasField(n, "domain") || hasField(n, "descriptors")
}

func hasField(n *yaml.Node, name string) bool {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if strings.EqualFold(n.Content[i].Value, name) {
			return true
		}
	}
	return false
}

// kubernetesObject reads the rule files in a ConfigMap, or in a list of them, and returns how
// many there were. Other kinds hold none, and often share a manifest with one that does.
func (l *loader) kubernetesObject(object *yaml.Node) (ruleFiles int) {
	switch kind := l.kind(object); kind {
	case "configmap":
		return l.configMap(object)
	case "list", "configmaplist":
		for _, item := range l.member(object, "items").Content {
			// The API server leaves the kind out of a ConfigMapList's items.
			if item = l.resolve(item); kind == "configmaplist" || l.kind(item) == "configmap" {
				ruleFiles += l.configMap(item)
			}
		}
	}
	return ruleFiles
}

// kind is in lower case, so that rules are not passed over for a slip that kubectl would name.
func (l *loader) kind(object *yaml.Node) string {
	return strings.ToLower(l.member(object, "kind").Value)
}

// member returns the value of a field of a Kubernetes object, or an empty node if it has none.
func (l *loader) member(object *yaml.Node, name string) *yaml.Node {
	found := l.mapping(object, func(f field) (string, bool) { return name, strings.EqualFold(f.name, name) })
	return cmp.Or(found[name].value, new(yaml.Node))
}

func (l *loader) configMap(object *yaml.Node) (ruleFiles int) {
	const remedy = `if it should hold rules, put each file under data, as "NAME: |" and then its text from "domain:" on`
	var skipped []field
	for _, entry := range l.members(l.member(object, "data")) {
		// An entry is read once however many aliases lead to it, as a file is for links.
		if _, read := l.entries[entry.value]; !read && !l.stopped {
			l.entries[entry.value] = l.dataEntry(entry)
		}
		if l.entries[entry.value] {
			ruleFiles++
		} else {
			skipped = append(skipped, entry)
		}
	}
	if ruleFiles == 0 {
		l.warn(object.Line, "skipped a ConfigMap that holds no rules", remedy)
		return 0
	}
	for _, entry := range slices.Concat(skipped, l.members(l.member(object, "binaryData"))) {
		l.warn(entry.line, "skipped the ConfigMap's "+quote(entry.name)+", which is not a rule file", remedy)
	}
	return ruleFiles
}

// ruleFileStart recognises a rule file that cannot be parsed.
var ruleFileStart = regexp.MustCompile(`(?im)^\x{FEFF}?(domain|descriptors)\s*:`)

// dataEntry reads one entry of a ConfigMap's data, and reports whether it is a rule file.
// Its text decides that, not its name: Envoy's own settings are YAML too, and often beside the rules.
func (l *loader) dataEntry(entry field) bool {
	if isRuleDocument(entry.value) {
		l.fail(entry.line, "a ConfigMap's "+quote(entry.name)+" must be text", "put | after its colon")
		return true
	}

	// The lines of a literal block ("|") are the manifest's own. Other styles fold or escape
	// theirs, so there a line is counted within the entry, and the path says so.
	linesBefore := 0
	if entry.value.Style&yaml.LiteralStyle != 0 {
		linesBefore = entry.value.Line
	} else {
		defer func(manifest string) { l.path = manifest }(l.path)
		l.path = fmt.Sprintf("%s:%d[%s]", l.path, entry.line, entry.name)
	}

	inner := File{l.path, []byte(entry.value.Value)}
	roots, err := documents(inner.Data)
	if err != nil && ruleFileStart.Match(inner.Data) {
		problem := l.syntaxProblem(inner, err)
		l.fail(linesBefore+problem.Line, problem.Cause, problem.Remedy)
		return true
	}
	if !slices.ContainsFunc(roots, isRuleDocument) {
		return false
	}
	for _, root := range roots {
		shiftLines(root, linesBefore)
		l.document(l.resolve(root))
	}
	return true
}

func shiftLines(n *yaml.Node, by int) {
	n.Line += by
	for _, child := range n.Content {
		shiftLines(child, by)
	}
}
