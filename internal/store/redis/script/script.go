// Package script builds the Lua scripts from their parts in src/.
//
// A line `--#include name` stands for src/name.lua, the first time that a
// script names it, and for nothing after that. The algorithms' parts come from
// their own folders, by way of package catalog.
package script

import (
	"crypto/sha1" //nolint:gosec // Redis names scripts by SHA-1
	"embed"
	"encoding/hex"
	"strings"
)

//go:embed src/*.lua
var parts embed.FS

// A Script is ready to send: on one line, and as short as it can be made,
// because EVAL hashes its body on every call.
type Script struct {
	Body string
	SHA  string
}

// New builds src/name.lua. It panics if a part is missing.
func New(name string) *Script {
	body := minify(Source(name))
	return &Script{Body: body, SHA: SHA(body)}
}

// SHA is Redis's name for a script.
func SHA(body string) string {
	sum := sha1.Sum([]byte(body)) //nolint:gosec
	return hex.EncodeToString(sum[:])
}

// Source returns src/name.lua with its includes, as people read it.
func Source(name string) string {
	var out strings.Builder
	include(&out, name, map[string]bool{})
	return out.String()
}

func include(out *strings.Builder, name string, seen map[string]bool) {
	if seen[name] {
		return
	}
	seen[name] = true
	for line := range strings.Lines(textOf(name)) {
		if part, ok := strings.CutPrefix(line, "--#include "); ok {
			include(out, strings.TrimSpace(part), seen)
		} else {
			out.WriteString(line)
		}
	}
}

func textOf(name string) string {
	if text, ok := generated[name]; ok {
		return text
	}
	text, err := parts.ReadFile("src/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}
