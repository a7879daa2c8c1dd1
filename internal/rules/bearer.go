package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// This file is the source bearer. Its values are in keys, so the form of a hash is permanent.

// tokenHashForm is "sha256-" and the first half of the token's SHA-256.
var tokenHashForm = regexp.MustCompile(`^sha256-[0-9a-f]{32}$`)

// tokenHash returns "" for no token.
func tokenHash(token string) string {
	if token == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(token))
	return "sha256-" + hex.EncodeToString(sum[:16])
}

// tokensIn returns the first and the last word after an Authorization header's scheme.
// Applications take either, and many never look at the scheme, or do without one.
func tokensIn(authorization string) (first, last string) {
	words := strings.Fields(authorization)
	if len(words) > 1 {
		words = words[1:]
	}
	for len(words) > 0 && strings.EqualFold(words[0], "Bearer") {
		words = words[1:]
	}
	if len(words) == 0 {
		return "", ""
	}
	return words[0], words[len(words)-1]
}

// bearerValue is the hash of a command's value, which may be a hash already, a token, or a whole header.
func bearerValue(given string) string {
	if tokenHashForm.MatchString(given) {
		return given
	}
	token, _ := tokensIn(given)
	return tokenHash(token)
}
