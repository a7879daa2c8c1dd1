package accesslog

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

// maxPrefix bounds the name of a nested object, which each of its members repeats.
const maxPrefix = 128

// Redacted is what Caddy and Traefik write in place of a secret.
const Redacted = "REDACTED"

var errNotJSON = errors.New("it is not one whole JSON object: write an object on each line, as jq -c does, or jq -c '.[]' from an array")

// looksLikeJSON includes the start of an array, so that its error can say what to do.
func looksLikeJSON(line string) bool {
	return line[0] == '{' || line == "[" || strings.HasPrefix(line, "[{")
}

// readJSON takes an object's members as columns. Nested ones have names such as request.method.
func (e *Entry) readJSON(line string) error {
	if line[0] != '{' || !gjson.Valid(line) {
		return errNotJSON
	}
	e.addMembers("", gjson.Parse(line))
	return nil
}

func (e *Entry) addMembers(prefix string, object gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
		name := prefix + key.Str
		if value.IsArray() {
			value = oneOf(name, value)
		}
		switch {
		case value.Type == gjson.String, value.Type == gjson.Null:
			e.add(name, strings.TrimSpace(value.Str))
		case value.Type != gjson.JSON:
			e.add(name, value.Raw)
		case value.IsObject() && len(name) < maxPrefix:
			e.addMembers(name+".", value)
		}
		return true
	})
}

// oneOf returns the value that stands for an array: its first, but for these of Caddy's headers.
func oneOf(name string, array gjson.Result) gjson.Result {
	switch {
	case name == "request.headers.X-Forwarded-For": // each proxy may add a line, and the first is the client's own
		var lines []string
		for _, line := range array.Array() {
			lines = append(lines, line.Str)
		}
		return gjson.Result{Type: gjson.String, Str: strings.Join(lines, ", ")}
	case array.Raw == "[]" && strings.HasPrefix(name, "request.headers."): // as versions 2.5 to 2.7 hide a secret
		return gjson.Result{Type: gjson.String, Str: Redacted}
	}
	return array.Get("0")
}
