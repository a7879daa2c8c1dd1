package snapshot

import (
	"slices"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/catalog"
	"github.com/cellproxy/cellproxy/internal/algorithm/counters"
	"github.com/cellproxy/cellproxy/internal/algorithm/log"
	"github.com/cellproxy/cellproxy/internal/algorithm/permit"
	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
)

// decoders are all the algorithms that keep a state.
var decoders = append(slices.Clone(catalog.All), permit.Acquire, smyte.Algorithm)

// verbOf is the command that stores an algorithm's words in Redis, as the type that its Lua expects.
func verbOf(a *algorithm.Algorithm) string {
	switch a {
	case counters.Algorithm, smyte.Algorithm:
		return "HSET"
	case log.Algorithm:
		return "RPUSH"
	case permit.Acquire:
		return "ZADD"
	}
	return "SET"
}

// addsElements reports whether a verb is for a hash, a list or a sorted set.
func addsElements(verb string) bool { return verb == "HSET" || verb == "RPUSH" || verb == "ZADD" }
