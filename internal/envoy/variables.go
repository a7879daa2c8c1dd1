package envoy

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// variables reads values by their types. It carries on past an error, to report them all at once.
type variables struct {
	values map[string]string
	read   map[string]bool
	errors []error
}

func newVariables(environ []string) *variables {
	v := &variables{values: map[string]string{}, read: map[string]bool{}}
	for _, variable := range environ {
		// A template leaves a variable blank to mean that it is not set.
		if name, value, _ := strings.Cut(variable, "="); strings.TrimSpace(value) != "" {
			v.values[name] = value
		}
	}
	return v
}

func (v *variables) fail(format string, args ...any) {
	v.errors = append(v.errors, fmt.Errorf(format, args...))
}

// secret returns a value as it is, since any byte may be part of a password.
func (v *variables) secret(name string) string {
	v.read[name] = true
	return v.values[name]
}

func (v *variables) text(name, usual string) string {
	if value := strings.TrimSpace(v.secret(name)); value != "" {
		return value
	}
	return usual
}

// parsed reads a variable with parse. form says how to write it.
func parsed[T any](v *variables, name string, usual T, form string, parse func(string) (T, error)) T {
	text := v.text(name, "")
	if text == "" {
		return usual
	}
	value, err := parse(strings.ToLower(text))
	if err != nil {
		v.fail("%s is %q: write %s", name, text, form)
		return usual
	}
	return value
}

func (v *variables) flag(name string, usual bool) bool {
	return parsed(v, name, usual, "true or false", strconv.ParseBool)
}

func (v *variables) port(name string, usual int) int {
	return parsed(v, name, usual, "a port, from 0 to 65535", func(text string) (int, error) {
		port, err := strconv.ParseUint(text, 10, 16)
		return int(port), err
	})
}

func (v *variables) duration(name string, usual time.Duration) time.Duration {
	return parsed(v, name, usual, "a length of time, such as 500ms or 24h", func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if d < 0 {
			err = strconv.ErrRange
		}
		return d, err
	})
}

func (v *variables) ratio(name string, usual float32) float32 {
	return parsed(v, name, usual, "a number from 0 to 1, such as 0.8", func(text string) (float32, error) {
		ratio, err := strconv.ParseFloat(text, 32)
		if inRange := ratio >= 0 && ratio <= 1; !inRange {
			err = strconv.ErrRange
		}
		return float32(ratio), err
	})
}
