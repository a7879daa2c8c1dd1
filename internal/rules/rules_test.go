package rules

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
	"unsafe"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// request parses "a=1 b=2 AND c=3".
func request(text string) [][]Entry {
	var descriptors [][]Entry
	for descriptor := range strings.SplitSeq(text, " AND ") {
		var entries []Entry
		for entry := range strings.FieldsSeq(descriptor) {
			name, value, _ := strings.Cut(entry, "=")
			entries = append(entries, Entry{name, value})
		}
		descriptors = append(descriptors, entries)
	}
	return descriptors
}

func TestMatching(t *testing.T) {
	set := mustCompile(t, domain(
		"key: k, "+daily(1)+", descriptors: [{key: sub, "+daily(2)+"}]",
		"key: k, value: 'a*', "+daily(3),
		"key: k, value: 'ab*', "+daily(4),
		"key: k, value: abc, "+daily(5),
		"key: k, value: exempt",
		"key: parent, descriptors: [{key: sub, "+daily(6)+"}]",
		"key: shared, value: '*', share_threshold: true, "+daily(7),
		"key: named, rate_limit: {name: n, unit: day, requests_per_unit: 8}",
		"key: over, rate_limit: {name: o, replaces: [{name: n}], unit: day, requests_per_unit: 9}",
		"key: free, rate_limit: {replaces: [{name: o}], unlimited: true}",
	))
	for _, c := range []struct{ name, request, want string }{
		{"the exact value comes first", "k=abc", "0:5"},
		{"then the first wildcard, not the longest", "k=abd", "0:3"},
		{"a wildcard's own text is an exact value", "k=ab*", "0:4"},
		{"then the bare key", "k=z", "0:1"},
		{"an empty value reaches the bare key", "k=", "0:1"},
		{"a descriptor with no limit exempts", "k=exempt", ""},
		{"nesting", "k=z sub=1", "0:2"},
		{"no backtracking", "k=abc sub=1", ""},
		{"a parent's limit is not inherited", "k=z other=1", ""},
		{"too shallow", "parent=1", ""},
		{"no entries", "", ""},
		{"names keep their case", "K=z", ""},
		{"a name and a value are not joined", "k_abc=", ""},
		{"positions survive omissions", "none=1 AND free=1 AND k=z", "2:1"},
		{"values count apart", "k=y AND k=z", "0:1 1:1"},
		{"one key is given once", "k=z AND shared=1 AND k=z AND shared=2", "0:1 1:7"},
		{"a named rule applies alone", "named=1", "0:8"},
		{"replaces works in either order", "named=1 AND over=1 AND named=2", "1:9"},
		{"unlimited and replaced rules still replace", "named=1 AND over=1 AND free=1", ""},
	} {
		var got []string
		for _, m := range set.match("d", request(c.request)) {
			got = append(got, fmt.Sprintf("%d:%d", m.Index, m.Rule.Count))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	var none *Set
	if len(set.match("other", request("k=z")))+len(none.match("d", request("k=z")))+none.Len()+none.Domains() != 0 {
		t.Error("an unknown domain or a nil Set has rules")
	}
}

func randomText(rng *rand.Rand, alphabet string, most int) string {
	text := make([]byte, rng.IntN(most+1))
	for i := range text {
		text[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return string(text)
}

func TestWildcardIndexAgreesWithTryingEachPattern(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	ascii := strings.NewReplacer("\xc3", "x", "\xa9", "y") // regexp takes only UTF-8
	for round := range 300 {
		letters := []string{"ab", "1aé"}[round%2] // the second has a byte in each word of a byteSet
		var index wildcardIndex
		var nodes []*node
		var models []*regexp.Regexp
		for range 1 + rng.IntN(30) {
			n := &node{position: len(nodes), value: randomText(rng, letters+letters+"*", 4) + "*" + randomText(rng, letters+letters+"*", 4)}
			index.add(n)
			nodes = append(nodes, n)
			models = append(models, regexp.MustCompile("^"+strings.ReplaceAll(ascii.Replace(n.value), "*", ".*")+"$"))
		}
		for range 50 {
			value := randomText(rng, letters, 10)
			var want *node
			if i := slices.IndexFunc(models, func(m *regexp.Regexp) bool { return m.MatchString(ascii.Replace(value)) }); i >= 0 {
				want = nodes[i]
			}
			if got := index.first(value); got != want {
				t.Fatalf("%q among %v: got %v, want %v", value, models, got, want)
			}
		}
	}
}

// A matcher that backtracks, or that retries at each repeat of a piece, would not finish.
func TestManyStarsAgainstALongValue(t *testing.T) {
	set := mustCompile(t, domain("key: k, value: '"+strings.Repeat("*a", 400)+"*b*', "+daily(1)))
	long := "k=" + strings.Repeat("a", 1<<18)
	if miss, hit := set.match("d", request(long)), set.match("d", request(long+"b")); len(miss) != 0 || len(hit) != 1 {
		t.Errorf("%d and %d matches, want 0 and 1", len(miss), len(hit))
	}
}

// Live counters are stored under these keys. A change here resets every user's limits.
func TestKeyFormatIsPermanent(t *testing.T) {
	set := mustCompile(t, domain(
		"key: k, "+daily(1)+", descriptors: [{key: 'n:{1}', "+daily(1)+"}]",
		"key: g, rate_limit: {algorithm: gcra, unit: day, requests_per_unit: 1}",
		"key: w, value: '/a/*', "+daily(1),
		"key: s, value: '/{a}/*', share_threshold: true, "+daily(1)+", descriptors: [{key: u, "+daily(1)+"}]",
	)+"---\ndomain: '{e:}'\ndescriptors: [{key: k, "+daily(1)+"}]\n")
	for _, c := range []struct {
		domain  string
		entries []Entry
		want    string
	}{
		{"d", []Entry{{"k", "Ada_1@x.org"}}, "cl:fixed:d:k=Ada_1@x.org"},
		{"d", []Entry{{"k", ""}}, "cl:fixed:d:k="},
		{"d", []Entry{{"k", "%:=~{} \x00\r\n\x7f\xffé*"}}, "cl:fixed:d:k=%25%3A%3D%7E%7B%7D%20%00%0D%0A%7F%FF%C3%A9*"},
		{"d", []Entry{{"k", "1"}, {"n:{1}", "2"}}, "cl:fixed:d:k=1:n%3A%7B1%7D=2"},
		{"d", []Entry{{"g", "1"}}, "cl:gcra:d:g=1"},
		{"d", []Entry{{"w", "/a/b"}}, "cl:fixed:d:w=/a/b"},
		{"d", []Entry{{"s", "/{a}/b"}}, "cl:fixed:d:s~/%7Ba%7D/*"},
		{"d", []Entry{{"s", "/{a}/c"}, {"u", "1"}}, "cl:fixed:d:s~/%7Ba%7D/*:u=1"},
		{"{e:}", []Entry{{"k", "1"}}, "cl:fixed:%7Be%3A%7D:k=1"},
	} {
		if got := set.match(c.domain, [][]Entry{c.entries}); len(got) != 1 || got[0].Key != c.want {
			t.Errorf("%q: got %v, want %s", c.entries, got, c.want)
		}
	}
}

func TestKeysNeverCollide(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	owners := map[string]string{}
	for range 30_000 {
		text := func() string { return randomText(rng, ":=~%3A{", 3) }
		owner := text()
		r := &Rule{keyPrefix: newDomainRoot(owner, Options{}).keyPrefix("fixed"), rewrites: true}
		var entries []Entry
		for range 1 + rng.IntN(2) {
			e := Entry{text(), text()}
			n := &node{value: e.Value, shared: rng.IntN(2) == 0}
			entries, r.path = append(entries, e), append(r.path, n)
			owner += fmt.Sprintf(" %q %t", e, n.shared)
		}
		key := r.key(entries)
		if other, taken := owners[key]; taken && other != owner || strings.Contains(key, "{") {
			t.Fatalf("%s is the key of %s and of %s", key, owner, other)
		}
		owners[key] = owner
	}
}

// A match is a charge that Apply made, with the label that it has once it is decided.
type match struct {
	Index      int
	Key, Label string
	Rule       *Rule
}

func (s *Set) match(domain string, descriptors [][]Entry) (matches []match) {
	var c engine.Call
	s.Apply(&c, domain, descriptors, make([]int64, len(descriptors)))
	for _, charge := range c.Charges {
		_, label := charge.Origin.Rule.Labels(charge.Origin.Detail)
		matches = append(matches, match{charge.Origin.Position, charge.Key, label, charge.Origin.Rule.(*Rule)})
	}
	return matches
}

func labelOf(set *Set, text string) string { return set.match("d", request(text))[0].Label }

func TestLabels(t *testing.T) {
	set := mustCompile(t, domain(
		"key: plain, value: 'x*', descriptors: [{key: u, "+daily(1)+"}]",
		"key: all, descriptors: [{key: u, detailed_metric: true, "+daily(1)+"}]",
		"key: one, value: 'x*', value_to_metric: true, descriptors: [{key: u, "+daily(1)+"}]",
		"key: shared, value: 'x*', share_threshold: true, value_to_metric: true, descriptors: [{key: u, detailed_metric: true, "+daily(1)+"}]",
	))
	for text, want := range map[string]string{
		"plain=xy u=1":                        "plain_x*.u",
		"all=xy u=é":                          "all_xy.u_é",
		"one=xy u=1":                          "one_xy.u",
		"shared=xy u=1":                       "shared_x*.u_1",
		"all=xy u=\xff":                       "all.u",
		"all=xy u=\x1b":                       "all.u",
		"all=x u=" + strings.Repeat("v", 120): "all_x.u_" + strings.Repeat("v", 120),
		"all=x u=" + strings.Repeat("v", 121): "all.u",
	} {
		if got := labelOf(set, text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLongLabelsFromTheFileAreCutAndStayDistinct(t *testing.T) {
	long := "key: k, " + daily(1) + ", value: " + strings.Repeat("é", 200)
	rules := mustCompile(t, domain(long+"1", long+"2")).rules
	if a, b := rules[0].Label, rules[1].Label; a == b || len(a) > maxLabelBytes || !utf8.ValidString(a) {
		t.Errorf("labels %q and %q", a, b)
	}
}

func TestLabelsAreBounded(t *testing.T) {
	for rules, want := range map[int]int{1: maxLabelsPerRule, 105: maxLabels} {
		var descriptors []string
		for i := range rules {
			descriptors = append(descriptors, fmt.Sprintf("key: k%d, detailed_metric: true, %s", i, daily(1)))
		}
		set := mustCompile(t, domain(descriptors...))
		var seen sync.Map
		var callers sync.WaitGroup
		for caller := range 2 {
			callers.Go(func() {
				for i := range rules * 60 {
					if m := set.match("d", request(fmt.Sprintf("k%d=%d-%d", i%rules, caller, i)))[0]; m.Label != m.Rule.Label {
						seen.Store(m.Label, true)
					}
				}
			})
		}
		callers.Wait()
		got := 0
		for range seen.Range {
			got++
		}
		if got != want {
			t.Errorf("%d rules: %d labels, want %d", rules, got, want)
		}
	}
}

func TestMatchKeepsNothingOfTheRequest(t *testing.T) {
	set := mustCompile(t, domain("key: k, detailed_metric: true, "+daily(1)))
	buffer := []byte("dkv")
	view := unsafe.String(&buffer[0], len(buffer)) //nolint:gosec // as the proxy passes its network buffer
	first := set.match(view[:1], [][]Entry{{{view[1:2], view[2:]}}})[0]
	copy(buffer, "XXX")
	if again := set.match("d", request("k=v"))[0]; first != again || first.Label != "k_v" || set.labels.total != 1 {
		t.Errorf("first %v, then %v", first, again)
	}
}

// A shape gives the value of a file's nth rule, and a request's value that matches it.
type shape struct{ name, rule, request string }

var shapes = []shape{
	{"exact", "account-%05d", "account-%05d"},
	{"prefix", "/v1/%05d/*", "/v1/%05d/orders"},
	{"suffix", "*.%05d.example.com", "www.%05d.example.com"},
	{"inner", "/v1/*/items/*/%05d/*", "/v1/shop/items/7/%05d/x"},
}

// benchmarkMatch sends requests to every rule in a shuffled order, so a large set is not served from a few cache lines.
func benchmarkMatch(b *testing.B, shapes ...shape) {
	for _, rules := range []int{10, 10_000} {
		b.Run(fmt.Sprint("rules=", rules), func(b *testing.B) {
			var descriptors []string
			for i := range rules {
				descriptors = append(descriptors, fmt.Sprintf("key: k, %s, value: '"+shapes[i%len(shapes)].rule+"'", daily(1), i))
			}
			set := mustCompile(b, domain(descriptors...))
			var requests [][][]Entry
			for _, i := range rand.New(rand.NewPCG(5, 6)).Perm(10_000) {
				i %= rules
				requests = append(requests, request("k="+fmt.Sprintf(shapes[i%len(shapes)].request, i)))
			}
			var c engine.Call
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.Reset()
				set.Apply(&c, "d", requests[i%len(requests)], []int64{1})
				if len(c.Charges) != 1 {
					b.Fatal("no match")
				}
			}
		})
	}
}

func BenchmarkMatch(b *testing.B) { benchmarkMatch(b, shapes...) }

func BenchmarkShape(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) { benchmarkMatch(b, s) })
	}
}
