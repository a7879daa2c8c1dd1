package main

import (
	"log/slog"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

const (
	variablePrefix   = "CELLPROXY_"
	passwordVariable = variablePrefix + "PASSWORD"
	tokenVariable    = variablePrefix + "TOKEN"
)

// trimVariables drops the white space that CRLF files and mounted secrets leave around a value,
// and gives the default to a variable that a template has left blank. Any byte may be part of
// a password, so that stays as it is.
func trimVariables() {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, variablePrefix) || name == passwordVariable {
			continue
		}
		// Should either call fail, parsing reports the value.
		if value = strings.TrimSpace(value); value == "" {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, value)
		}
	}
}

// trimArguments drops the white space around each argument, and around the value in --flag=value.
func trimArguments(args []string) []string {
	var trimmed []string
	for i, arg := range args {
		if arg == "\r" { // all that follows a last space, in a script with CRLF
			continue
		}
		if spacesMatter(args, i) {
			trimmed = append(trimmed, strings.TrimSuffix(arg, "\r"))
			continue
		}
		arg = strings.TrimSpace(arg)
		if flag, value, joined := strings.Cut(arg, "="); joined && strings.HasPrefix(flag, "--") {
			arg = flag + "=" + strings.TrimSpace(value)
		}
		trimmed = append(trimmed, arg)
	}
	return trimmed
}

// spacesMatter reports whether the ith argument is a pattern, or a descriptor's entry.
// An entry's spaces are part of a key, and may be what is to be explained.
func spacesMatter(args []string, i int) bool {
	arg := strings.TrimSpace(args[i])
	switch args[0] {
	case "explain", "reset", "override", "ban", "lift":
		return strings.Contains(arg, "=") && !strings.HasPrefix(arg, "-")
	case "replay":
		return strings.HasPrefix(args[i], "--pattern=") || i > 0 && args[i-1] == "--pattern"
	}
	return false
}

// ignoreCase lets keywords, log levels and the units of durations be written in any letter case.
func ignoreCase(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if value, ok := node.(*kong.Value); ok {
			switch target := value.Target.Type(); {
			case target == reflect.TypeFor[slog.Level]():
				value.Mapper = respelled(value.Mapper, levelName)
			case target == reflect.TypeFor[time.Duration](), value.Enum != "":
				value.Mapper = respelled(value.Mapper, strings.ToLower)
			}
		}
		return next(nil)
	})
}

// levelName turns the name that syslog and Python have for a level into slog's.
func levelName(text string) string {
	if strings.EqualFold(text, "warning") {
		return "warn"
	}
	return text
}

// respelled returns a mapper that decodes what respell makes of a value.
func respelled(mapper kong.Mapper, respell func(string) string) kong.Mapper {
	return kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		if ctx.Scan.Peek().IsValue() {
			token := ctx.Scan.Pop()
			ctx.Scan.PushTyped(respell(token.String()), token.Type)
		}
		return mapper.Decode(ctx, target)
	})
}
