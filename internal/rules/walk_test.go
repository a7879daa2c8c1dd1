package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

func oneOf(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// randomDescriptors has every way of matching, and of not applying.
func randomDescriptors(r *rand.Rand, depth int) (descriptors []string) {
	for _, match := range []string{
		"key: ip", "key: ip, value: 10.0.0.1", "key: ip, cidr: 10.0.0.0/8", "key: ip, cidr: '2001:db8::/32', share_threshold: true",
		"key: path", "key: path, value: /a/", "key: path, value: '/a*'", "key: path, value: '*b', share_threshold: true",
	} {
		if r.IntN(3) == 0 {
			continue
		}
		count := fmt.Sprintf("unit: day, requests_per_unit: %d", r.IntN(100))
		descriptor := match + oneOf(r, "", ", rate_limit: {unlimited: true}", ", shadow_mode: true, rate_limit: {"+count+"}",
			", rate_limit: {name: x, algorithm: log, "+count+"}", ", rate_limit: {replaces: [{name: x}], "+count+"}",
			", rate_limits: [{name: x, "+count+"}, {name: y, "+count+"}]")
		if depth > 0 {
			descriptor += ", descriptors: [{" + strings.Join(append(randomDescriptors(r, depth-1), "key: other"), "}, {") + "}]"
		}
		descriptors = append(descriptors, descriptor)
	}
	return descriptors
}

func TestCheckExplainResetAndGatewaysAgree(t *testing.T) {
	var limits, misses int
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 2))
		set := mustCompile(t, oneOf(r, "", "sources: {ip: client, path: path}\n")+domain(randomDescriptors(r, 1)...))
		for range 100 {
			var pieces []string
			for range 1 + r.IntN(5) {
				pieces = append(pieces, oneOf(r, " ", " AND ", " AND "), oneOf(r,
					"ip=10.0.0.1", "ip=::ffff:10.0.0.1", "ip=10.1.1.1", "ip=2001:db8::1", "ip=x", "path=/a", "path=//a/", "path=/ab", "path=b", "Path=/a"))
			}
			text := strings.Join(pieces[1:], "")
			descriptors := request(text)
			var check, reset, gateway engine.Call
			var given []Descriptor
			for _, entries := range descriptors {
				given = append(given, Descriptor{Entries: entries})
			}
			set.Apply(&check, "d", descriptors, make([]int64, len(descriptors)))
			set.Erase(&reset, "d", descriptors)
			matches := set.ApplyEach(&gateway, "d", given)

			var explained []engine.Charge
			covered := map[int]bool{}
			for _, s := range explain(set, "d", descriptors) {
				covered[s.Position] = true
				if (s.Rule == nil) != (len(matches[s.Position].Charges) == 0) || (s.Rule == nil) == (s.Reason == "") {
					t.Fatalf("seed %d, %s: explain says %+v, and a gateway %+v", seed, text, s, matches)
				}
				if s.Rule == nil {
					misses++
				} else if !slices.ContainsFunc(explained, func(c engine.Charge) bool { return c.Key == s.Key }) {
					explained = append(explained, engine.Charge{Key: s.Key, Origin: engine.Origin{Rule: s.Rule, Position: s.Position, Count: s.Rule.Count}})
				}
			}
			limits += len(explained)
			sameKey := func(a, b engine.Charge) bool { return a.Key == b.Key }
			sameRule := func(a, b engine.Charge) bool { return a.Key == b.Key && a.Origin == b.Origin }
			if !slices.EqualFunc(check.Charges, explained, sameRule) || len(covered) != len(descriptors) ||
				!slices.EqualFunc(check.Charges, reset.Charges, sameKey) ||
				!slices.Equal(check.Charges, gateway.Charges) || check.Unmatched != gateway.Unmatched {
				t.Fatalf("seed %d, %s\n  check %+v\nexplain %+v\n  reset %+v\ngateway %+v", seed, text, check, explained, reset, gateway)
			}
		}
	}
	if limits < 1000 || misses < 1000 {
		t.Errorf("only %d limits and %d misses were compared", limits, misses)
	}
}
