package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Keys outlive the process and are shared between proxies, so their format is permanent:
//
//	cl:ALGORITHM:DOMAIN:NAME=VALUE:NAME~PATTERN...[:LIMIT]
//
// LIMIT is the name of an entry of rate_limits. It has no = or ~, and every part before it has one.
// A request's own limit has ~UNIT in that place, such as ~minute or ~15minute,
// unless it shares the rule's counter.
// A gcra limit under an override adds :~COUNT/BURST.
// A long VALUE is ~ and its hash, and so are all the entries of a request's own limit if they are long.
// No value can pass for a hash, since its own ~ is escaped.
// The algorithm is in the key because a store refuses state that another algorithm wrote.

// Long keys are hashed so that a few requests cannot fill a store. These bound the escaped text.
const (
	maxValueInKey = 2 << 10
	// maxOwnEntriesInKey is for a request's own limit, where no rule bounds the names or their number.
	maxOwnEntriesInKey = 8 << 10
)

func (root *domainRoot) keyPrefix(algorithm string) string {
	return root.options.KeyPrefix + "cl:" + algorithm + ":" + root.escapedName
}

// key returns the key for a descriptor that matched r.
func (r *Rule) key(entries []Entry) string {
	key := append(make([]byte, 0, 256), r.keyPrefix...)
	for i, e := range entries {
		key = appendEscaped(append(key, ':'), e.Name)
		switch {
		case r.rewrites && r.path[i].shared:
			key = appendEscaped(append(key, '~'), r.path[i].value)
		case r.rewrites && r.path[i].network.IsValid():
			// An address has one counter, however it is spelled.
			if address, ok := parseAddress(e.Value); ok {
				key = appendEscaped(append(key, '='), address.AppendTo(make([]byte, 0, maxAddressBytes)))
				break
			}
			fallthrough
		default:
			key = appendValue(append(key, '='), e.Value)
		}
	}
	if own := key[len(r.keyPrefix):]; r.path == nil && len(own) > maxOwnEntriesInKey {
		key = appendHash(key[:len(r.keyPrefix)+1], own[1:]) // after the first colon
	}
	return string(append(key, r.keySuffix...))
}

func escape(text string) string { return string(appendEscaped(nil, text)) }

// entryInKey is NAME=VALUE, as a key has it.
func entryInKey(name, value string) string {
	return string(appendValue(append(appendEscaped(make([]byte, 0, 128), name), '='), value))
}

func appendValue(key []byte, value string) []byte {
	if len(value) <= maxValueInKey {
		if escaped := appendEscaped(key, value); len(escaped)-len(key) <= maxValueInKey {
			return escaped
		}
	}
	return appendHash(key, []byte(value))
}

func appendHash(key, text []byte) []byte {
	sum := sha256.Sum256(text)
	return hex.AppendEncode(append(key, '~'), sum[:])
}

// isEscaped has the format's own punctuation, the braces that would
// choose a cluster slot, and every byte that is not visible ASCII.
var isEscaped = func() (table [256]bool) {
	for b := range table {
		table[b] = b <= ' ' || b >= '~' || strings.ContainsRune("%:={}", rune(b))
	}
	return table
}()

func appendEscaped[Text string | []byte](key []byte, text Text) []byte {
	const digits = "0123456789ABCDEF"
	for i := range len(text) {
		if b := text[i]; isEscaped[b] {
			key = append(key, '%', digits[b>>4], digits[b&15])
		} else {
			key = append(key, b)
		}
	}
	return key
}
