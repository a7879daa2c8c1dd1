package rules

import (
	"encoding/json"
	"fmt"
	"time"

	"go.yaml.in/yaml/v3"
)

// metadata reads a descriptor's metadata, which only a gateway has a use for.
func (l *loader) metadata(f field) json.RawMessage {
	switch {
	case !f.present():
		return nil
	case f.value.Kind != yaml.MappingNode && !isNull(f.value):
		l.fail(f.line, "metadata must be a mapping", "remove it")
		return nil
	case !l.ForGateway:
		l.warn(f.line, "metadata has no effect on CL.CHECK", "remove it, unless Envoy calls these rules")
		return nil
	case isNull(f.value):
		return nil
	}
	var decoded any
	var text []byte
	err := f.value.Decode(&decoded)
	if err == nil {
		text, err = json.Marshal(withTextKeys(decoded))
	}
	if err != nil {
		l.fail(f.line, "metadata cannot be sent ("+quote(err.Error())+")", "keep to text, numbers, true and false, lists and mappings")
	}
	l.count(f.line, len(text))
	return text
}

// withTextKeys makes decoded YAML fit for JSON, whose keys are all text.
func withTextKeys(value any) any {
	switch value := value.(type) {
	case map[any]any:
		converted := make(map[string]any, len(value))
		for key, item := range value {
			converted[fmt.Sprint(key)] = withTextKeys(item)
		}
		return converted
	case map[string]any:
		for key, item := range value {
			value[key] = withTextKeys(item)
		}
	case []any:
		for i, item := range value {
			value[i] = withTextKeys(item)
		}
	case time.Time:
		if value.Equal(value.Truncate(day)) {
			return value.Format(time.DateOnly)
		}
	}
	return value
}
