package main

import (
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

// parse reads a command line as main does, with only the given CELLPROXY_ variables set.
func parse(t *testing.T, variables map[string]string, args ...string) (commands, error) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, variablePrefix) {
			t.Setenv(name, "")
		}
	}
	for name, value := range variables {
		t.Setenv(name, value)
	}
	var parsed commands
	trimVariables()
	_, err := newParser(&parsed).Parse(trimArguments(args))
	return parsed, err
}

func TestValuesAsPeopleWriteThemAreRead(t *testing.T) {
	for _, c := range []struct {
		flag, written, field string
		want                 any
	}{
		{"on-outage", "ALLOW", "OnOutage", "allow"},
		{"on-outage", " Local\r", "OnOutage", "local"},
		{"log-format", "JSON", "LogFormat", "json"},
		{"log-level", "warning", "LogLevel", slog.LevelWarn},
		{"log-level", "WARNING\n", "LogLevel", slog.LevelWarn},
		{"log-level", "Error", "LogLevel", slog.LevelError},
		{"timeout", "250MS\r\n", "Timeout", 250 * time.Millisecond},
		{"max-clients", "\t10 ", "MaxClients", 10},
		{"listen", "127.0.0.1:7000\n", "Listen", "127.0.0.1:7000"},
		{"upstream", "redis://:Pa=ss@Host:1\r", "Upstream", "redis://:Pa=ss@Host:1"},
		{"rules", " My Rules/A.yaml\r", "Rules", "My Rules/A.yaml"},
		{"password-file", "/run/Secret\n", "PasswordFile", "/run/Secret"},
	} {
		variable := variablePrefix + strings.ToUpper(strings.ReplaceAll(c.flag, "-", "_"))
		for form, given := range map[string]struct {
			variables map[string]string
			args      []string
		}{
			"apart":    {args: []string{"--" + c.flag, c.written}},
			"joined":   {args: []string{"--" + c.flag + "=" + c.written}},
			"variable": {variables: map[string]string{variable: c.written}},
		} {
			t.Run(c.flag+"/"+form, func(t *testing.T) {
				parsed, err := parse(t, given.variables, given.args...)
				if got := reflect.ValueOf(parsed.Serve).FieldByName(c.field).Interface(); err != nil || got != c.want {
					t.Errorf("%q gave %v and %v, want %v", c.written, got, err, c.want)
				}
			})
		}
	}
}

func TestALineThatEndsInCRLFIsRead(t *testing.T) {
	parsed, err := parse(t, map[string]string{"CELLPROXY_UNPROTECTED": "TRUE\r", "CELLPROXY_TIMEOUT": "\r"}, "serve", "\r")
	if err != nil || !parsed.Serve.Unprotected || parsed.Serve.Timeout != time.Second {
		t.Errorf("got %+v, %v", parsed.Serve, err)
	}
	if parsed, err = parse(t, nil, "script", "Library\r"); err != nil || parsed.Script.Name != "library" {
		t.Errorf("got %+v, %v", parsed.Script, err)
	}
}

func TestAPatternKeepsItsSpaces(t *testing.T) {
	const pattern = ` (?<time>\S+) (?<user>.+?) `
	for _, args := range [][]string{{"--pattern", pattern + "\r"}, {"--pattern=" + pattern}} {
		parsed, err := parse(t, nil, append([]string{"replay", "--rules", "a.yaml"}, args...)...)
		if err != nil || parsed.Replay.Pattern != pattern {
			t.Errorf("%q gave %q and %v", args, parsed.Replay.Pattern, err)
		}
	}
}

func TestAPasswordIsNeverTrimmed(t *testing.T) {
	const written = " Two words\n"
	parsed, err := parse(t, map[string]string{passwordVariable: written})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := readSecret(passwordVariable, "--password-file", parsed.Serve.PasswordFile); got != written {
		t.Errorf("got %q, %v", got, err)
	}
}
