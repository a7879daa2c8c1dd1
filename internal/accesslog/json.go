package accesslog

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

// maxPrefix bounds the name of a nested object, which each of its members repeats.
const maxPrefix = 128

var (
	errNotJSON = errors.New("it is not one whole JSON object: write an object on each line, as jq -c does, or jq -c '.[]' from an array")
	errNoTime  = errors.New("it has no time: give it one in a column named time, timestamp or ts")
)

// looksLikeJSON includes the start of an array, so that its error can say what to do.
func looksLikeJSON(line string) bool {
	return line[0] == '{' || line == "[" || strings.HasPrefix(line, "[{")
}

// A jsonParser reads an object's members as columns. Nested ones have names
// such as request.method, and an array stands for its first element.
type jsonParser struct {
	width int // of the last line, which the next is likely to share
}

func (p *jsonParser) parse(line string, e *Entry) error {
	if line[0] != '{' || !gjson.Valid(line) {
		return errNotJSON
	}
	e.names, e.values = make([]string, 0, p.width), make([]string, 0, p.width)
	addMembers(e, "", gjson.Parse(line))
	p.width = len(e.names)
	return e.readColumns()
}

func addMembers(e *Entry, prefix string, object gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
		name := prefix + key.Str
		if value.IsArray() {
			value = value.Get("0")
		}
		switch {
		case value.Type == gjson.String:
			e.names, e.values = append(e.names, name), append(e.values, strings.TrimSpace(value.Str))
		case value.Type == gjson.Null:
		case value.Type != gjson.JSON:
			e.names, e.values = append(e.names, name), append(e.values, value.Raw)
		case value.IsObject() && len(name) < maxPrefix:
			addMembers(e, name+".", value)
		}
		return true
	})
}
