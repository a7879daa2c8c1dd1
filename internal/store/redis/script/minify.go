package script

import (
	"regexp"
	"slices"
	"strings"
)

// token covers the Lua that src/ uses, which has no long strings or long comments.
var token = regexp.MustCompile(`--[^\n]*|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[A-Za-z_]\w*|\.\.\.?|\.?\d[\w.]*|[=~<>]=|\S`)

var keywords = strings.Fields(`and break do else elseif end false for function if in local nil not or
	repeat return then true until while`)

// keptNames are the globals that the scripts use, and self. Any other variable is taken for a local one.
// TestMinifyRenamesOnlyLocals fails if one is missing.
var keptNames = strings.Fields(`KEYS ARGV redis server string table math struct
	error ipairs pairs pcall select setmetatable tonumber type unpack self`)

// minify drops comments and spacing, and gives every local variable a short name.
func minify(source string) string {
	tokens := slices.DeleteFunc(token.FindAllString(source, -1), func(t string) bool {
		return strings.HasPrefix(t, "--")
	})
	shorten(tokens, locals(tokens))
	var out strings.Builder
	for i, t := range tokens {
		if i > 0 && wouldMerge(tokens[i-1], t) {
			out.WriteByte(' ')
		}
		out.WriteString(t)
	}
	return out.String()
}

// locals returns the positions of the tokens that are local variables.
func locals(tokens []string) (positions []int) {
	var open []string // the brackets and blocks around the token in hand
	for i, t := range tokens {
		switch t {
		case "{", "(", "[", "function", "do", "if", "repeat":
			open = append(open, t)
		case "}", ")", "]", "end", "until":
			open = open[:len(open)-1]
		}
		if !isName(t) || slices.Contains(keywords, t) || slices.Contains(keptNames, t) {
			continue
		}
		followsObject := i > 0 && (tokens[i-1] == "." || tokens[i-1] == ":")
		isTableKey := len(open) > 0 && open[len(open)-1] == "{" && tokens[i+1] == "="
		if !followsObject && !isTableKey {
			positions = append(positions, i)
		}
	}
	return positions
}

// shorten renames variables one to one, whatever their scopes. The
// most used get the shortest names.
func shorten(tokens []string, positions []int) {
	var names []string
	places := map[string][]int{}
	for _, i := range positions {
		t := tokens[i]
		if places[t] == nil {
			names = append(names, t)
		}
		places[t] = append(places[t], i)
	}
	slices.SortStableFunc(names, func(a, b string) int { return len(places[b]) - len(places[a]) })
	for n, name := range names {
		for _, i := range places[name] {
			tokens[i] = shortName(n)
		}
	}
}

// shortName cannot make a keyword: a second character is a capital.
func shortName(n int) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	name := string(letters[n%len(letters)])
	if n >= len(letters) {
		name += string(letters[26+n/len(letters)])
	}
	return name
}

func isName(t string) bool { return isWord(t[0]) && !isDigit(t[0]) }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isWord(c byte) bool   { return c == '_' || isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func wouldMerge(left, right string) bool {
	l, r := left[len(left)-1], right[0]
	isNumber := isDigit(left[0]) || left[0] == '.' && isDigit(l)
	return isWord(l) && isWord(r) || isNumber && (r == '.' || isWord(r)) || l == '.' && (r == '.' || isDigit(r)) ||
		l == '-' && r == '-' || l == '[' && r == '['
}
