package rules

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

func hashed(value string) string { return fmt.Sprintf("~%x", sha256.Sum256([]byte(value))) }

func TestAValueThatWouldTakeOver2KiBOfItsKeyIsHashed(t *testing.T) {
	set := mustCompile(t, domain("key: k, descriptors: [{key: then, "+daily(1)+"}]"))
	longest := strings.Repeat("a", 2048)
	for value, want := range map[string]string{
		longest:                  longest,
		longest + "a":            hashed(longest + "a"),
		longest + "b":            hashed(longest + "b"),
		strings.Repeat(":", 682): strings.Repeat("%3A", 682),
		strings.Repeat(":", 683): hashed(strings.Repeat(":", 683)),
		hashed(longest + "a"):    "%7E" + hashed(longest + "a")[1:], // no value can pass for a hash
	} {
		descriptors, want := [][]Entry{{{"k", value}, {"then", "x"}}}, "cl:fixed:d:k="+want+":then=x"
		var check, gateway, reset engine.Call
		explain := engine.Call{Admin: new(engine.Admin)}
		set.Apply(&check, "d", descriptors, []int64{1})
		set.ApplyEach(&gateway, "d", []Descriptor{{Entries: descriptors[0], Cost: 1}})
		set.Inspect(&explain, "d", descriptors)
		set.Erase(&reset, "d", descriptors)
		for _, c := range []engine.Call{check, gateway, explain, reset} {
			if c.Key() != want {
				t.Errorf("a value of %d bytes has the key %.100s, want %.100s", len(value), c.Key(), want)
			}
		}
	}
}

// A request that brings its own limit chooses the names too, and how many entries there are.
func TestAnOverridesKeyIsBounded(t *testing.T) {
	set := mustCompile(t, domain("key: k, "+daily(1)))
	seen := map[string]bool{}
	for name, entries := range map[string][]Entry{
		"a long name":   {{strings.Repeat("n", 9000), "1"}},
		"another value": {{strings.Repeat("n", 9000), "2"}},
		"many entries":  slices.Repeat([]Entry{{"k", strings.Repeat("v", 2000)}}, 60),
	} {
		var c engine.Call
		set.ApplyEach(&c, "d", []Descriptor{{Entries: entries, Cost: 1, Limit: &OwnLimit{Count: 1, Unit: Unit{"minute", 1}}}})
		if key := c.Key(); len(key) != len("cl:fixed:d:"+hashed("")+":~minute") || seen[key] {
			t.Errorf("%s: a key of %d bytes, seen before: %v", name, len(key), seen[key])
		}
		seen[c.Key()] = true
	}
}
