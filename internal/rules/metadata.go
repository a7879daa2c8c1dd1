package rules

import (
	"encoding/json"
	"fmt"
	"time"

	"go.yaml.in/yaml/v3"
)

// maxMetadataBytes bounds one descriptor's metadata, with its aliases expanded.
const maxMetadataBytes = 1 << 20

// metadata reads a descriptor's metadata. Only a gateway has a use for it, but it is
// always read, so that a file which passes a check loads in any proxy.
func (l *loader) metadata(f field) json.RawMessage {
	switch {
	case !f.present():
		return nil
	case f.value.Kind != yaml.MappingNode && !isNull(f.value):
		l.fail(f.line, "metadata must be a mapping", "remove it")
		return nil
	case !l.ForGateway:
		l.warn(f.line, "metadata has no effect on CL.CHECK", "remove it, unless Envoy calls these rules")
	}
	l.metadataEnd = l.expanded + maxMetadataBytes
	value := l.jsonValue(f.value, 0)
	l.metadataEnd = 0
	if value == nil || l.stopped {
		return nil
	}
	text, err := json.Marshal(value)
	if err != nil {
		l.cannotSend(f.line, err.Error())
	}
	l.count(f.line, len(text))
	return text
}

func (l *loader) cannotSend(line int, cause string) {
	l.fail(line, "metadata cannot be sent ("+quote(cause)+")", "keep to text, numbers, true and false, lists and mappings")
}

// jsonValue converts a resolved node. Its Decode method would expand aliases with no bound on their bytes.
func (l *loader) jsonValue(n *yaml.Node, depth int) any {
	if depth > maxDepth {
		l.stop(n.Line, fmt.Sprintf("metadata is nested over %d deep", maxDepth), "flatten it, and check for an anchor that contains itself")
	}
	switch {
	case l.stopped:
		return nil
	case n.Kind == yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = l.jsonValue(l.resolve(item), depth+1)
		}
		return items
	case n.Kind == yaml.MappingNode:
		object := map[string]any{}
		for _, f := range l.mapping(n, l.jsonName) {
			object[f.name] = l.jsonValue(f.value, depth+1)
		}
		return object
	}
	var value any
	if err := n.Decode(&value); err != nil {
		l.cannotSend(n.Line, err.Error())
	}
	if date, ok := value.(time.Time); ok && date.Equal(date.Truncate(day)) {
		return date.Format(time.DateOnly)
	}
	return value
}

// jsonName makes text of a key, which in YAML may be any value.
func (l *loader) jsonName(f field) (name string, ok bool) {
	if f.key.Kind != yaml.ScalarNode {
		l.cannotSend(f.line, "a list or a mapping is used as a name")
		return "", false
	}
	return fmt.Sprint(l.jsonValue(f.key, 0)), true
}
