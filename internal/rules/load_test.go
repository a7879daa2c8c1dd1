package rules

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func compileText(text string) (*Set, []Problem, error) {
	return Input{Files: []File{{"r.yaml", []byte(text)}}}.compile(Options{}, newLabelBook())
}

func mustCompile(t testing.TB, text string) *Set {
	t.Helper()
	set, _, err := compileText(text)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// domain returns a file for domain d with one descriptor a line, the first on line 3.
func domain(descriptors ...string) string {
	return "domain: d\ndescriptors:\n- {" + strings.Join(descriptors, "}\n- {") + "}\n"
}

func withLimit(fields string) string { return domain("key: k, rate_limit: {" + fields + "}") }

func daily(count int) string {
	return fmt.Sprintf("rate_limit: {unit: day, requests_per_unit: %d}", count)
}

const plain = `domain: d
descriptors:
  - key: k
    value: "007"
    shadow_mode: true
    rate_limit:
      unit: day
      requests_per_unit: 1000
`

func TestFilesAsPeopleSaveThemLoadAlike(t *testing.T) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	wide := []byte{0xff, 0xfe}
	for _, u := range utf16.Encode([]rune(plain)) {
		wide = append(wide, byte(u&0xff), byte(u>>8))
	}
	for name, text := range map[string]string{
		"plain":            plain,
		"BOM":              "\ufeff" + plain,
		"UTF-16":           string(wide),
		"CRLF":             edit("\n", "\r\n"),
		"no final newline": strings.TrimSpace(plain),
		"document marks":   "---\n" + plain + "---\n",
		"other case":       edit("value", "Value", "day", "Day", "rate_limit", "RATE_LIMIT"),
		"quoted":           edit("1000", `"1000"`, "true", `'True'`),
		"numeric value":    edit(`"007"`, "007"),
		"grouped digits":   edit("1000", "1_000"),
		"YAML 1.1 boolean": edit("true", "yes"),
		"period":           edit("unit: day", "period: 24h"),
		"JSON":             `{"domain":"d","descriptors":[{"key":"k","value":"007","shadow_mode":true,"rate_limit":{"unit":"day","requests_per_unit":1000}}]}`,
		"alias": domain("key: o, rate_limit: &l {unit: day, requests_per_unit: 1000}",
			"key: k, value: 007, shadow_mode: true, rate_limit: *l"),
		"own fields, then earlier merges, win": domain(
			"key: a, rate_limit: &a {unit: day, requests_per_unit: 1}",
			"key: b, rate_limit: &b {unit: hour, requests_per_unit: 2}",
			"key: k, value: 007, shadow_mode: true, rate_limit: {Requests_Per_Unit: 1000, <<: [*a, *b]}"),
	} {
		t.Run(name, func(t *testing.T) {
			set, warnings, err := compileText(text)
			if err != nil || len(warnings) > 0 {
				t.Fatal(err, warnings)
			}
			matches := set.match("d", request("k=007"))
			if len(matches) != 1 {
				t.Fatalf("matches = %v", matches)
			}
			if r := matches[0].Rule; r.Domain != "d" || r.Label != "k_007" || r.Count != 1000 || r.Period != day || !r.Shadow {
				t.Errorf("rule = %+v", r)
			}
		})
	}
}

func TestANullRateLimitIsNoLimit(t *testing.T) {
	// The shape that Envoy Gateway writes: a name at the top, and every field whether set or not.
	const generated = `name: listener
domain: d
descriptors:
  - key: route
    value: home
    rate_limit: NULL
    descriptors:
      - key: user
        rate_limit: {requests_per_unit: 5, unit: SECOND, unlimited: false, name: "", replaces: []}
        descriptors: []
    shadow_mode: false
`
	for _, null := range []string{"null", "Null", "NULL", "~", "", "!!null", "# none"} {
		t.Run(null, func(t *testing.T) {
			set, warnings, err := compileText(strings.Replace(generated, "NULL", null, 1))
			if err != nil || len(warnings) > 0 {
				t.Fatal(err, warnings)
			}
			parent, child := set.match("d", request("route=home")), set.match("d", request("route=home user=1"))
			if len(parent) != 0 || len(child) != 1 || child[0].Rule.Count != 5 {
				t.Errorf("the parent matches %v, and the child %v", parent, child)
			}
		})
	}
}

func TestANullFieldIsAnAbsentOne(t *testing.T) {
	for name, descriptors := range map[string][]string{
		"on a leaf":            {"key: k, rate_limit: null, descriptors: null, shadow_mode: null, metadata: null"},
		"over a merged limit":  {"key: o, <<: &limited {" + daily(1) + "}", "key: k, <<: *limited, rate_limit: ~"},
		"in an unlimited rule": {"key: k, rate_limit: {unlimited: true, unit: null, requests_per_unit: null, replaces: null}"},
	} {
		set, warnings, err := compileText(domain(descriptors...))
		if matches := set.match("d", request("k=v")); err != nil || len(warnings) > 0 || len(matches) > 0 {
			t.Errorf("%s: %v, %v, %v", name, err, warnings, matches)
		}
	}
}

func TestLimitsUpToTheirBoundsAreRead(t *testing.T) {
	for _, c := range []struct {
		fields, algorithm string
		count, burst      int64
		period            time.Duration
	}{
		{"unit: second, requests_per_unit: 0", "fixed", 0, 0, time.Second},
		{"unit: minute, requests_per_unit: 9007199254740991", "fixed", 1<<53 - 1, 1<<53 - 1, time.Minute},
		{"unit: hour, requests_per_unit: 100000, algorithm: LOG", "log", 100000, 100000, time.Hour},
		{"unit: week, requests_per_unit: 1, algorithm: sliding", "sliding", 1, 1, 168 * time.Hour},
		{"unit: month, requests_per_unit: 1, algorithm: counters", "counters", 1, 1, 720 * time.Hour},
		{"unit: year, requests_per_unit: 1, algorithm: gcra, burst: 200", "gcra", 1, 200, 8760 * time.Hour},
		{"period: 1ms, requests_per_unit: 1000000, algorithm: gcra", "gcra", 1000000, 1000000, time.Millisecond},
		{"period: 90, requests_per_unit: 0, algorithm: gcra", "gcra", 0, 0, 90 * time.Second},
		{"period: 2s, requests_per_unit: +5", "fixed", 5, 5, 2 * time.Second},
		{"period: 15m, requests_per_unit: 1", "fixed", 1, 1, 15 * time.Minute},
		{"period: 73000d, requests_per_unit: 1", "fixed", 1, 1, 73000 * 24 * time.Hour},
	} {
		r := mustCompile(t, withLimit(c.fields)).rules[0]
		if r.Algorithm != c.algorithm || r.Count != c.count || r.Burst != c.burst || r.Period != c.period {
			t.Errorf("%s: got %+v", c.fields, r)
		}
	}
}

func aliasBomb() string {
	descriptors := []string{"key: l0, descriptors: &l0 [{key: a}, {key: b}]"}
	for i := 1; i < 30; i++ {
		descriptors = append(descriptors, fmt.Sprintf("key: l%d, descriptors: &l%[1]d [{key: a, descriptors: *l%d}, {key: b, descriptors: *l%[2]d}]", i, i-1))
	}
	return domain(descriptors...)
}

// mergeBomb has a descriptor with the given fields, which may use the anchor m29.
func mergeBomb(fields string) string {
	anchors := "m0: &m0 {value: " + strings.Repeat("v", 1000) + "}"
	for i := 1; i < 30; i++ {
		anchors += fmt.Sprintf(", m%d: &m%[1]d {<<: [*m%d, *m%[2]d]}", i, i-1)
	}
	return "{name: {" + anchors + "}, domain: d, descriptors: [{key: k, " + fields + "}]}"
}

var problemLine = regexp.MustCompile(`^r\.yaml:[1-9]\d*: .+: .+$`)

func TestErrorsNameLineCauseAndRemedy(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(plain, old, with, 1) }
	for _, c := range []struct{ text, want string }{
		{"# nothing\n", ":1: the file is empty"},
		{"- a\n", ":1: a rule file must be a mapping"},
		{"descriptors: []\n", ":1: domain is missing"},
		{"domain: " + strings.Repeat("d", 256), ":1: domain is over 255 bytes"},
		{plain + "---\n" + plain, `:10: domain "d" is already defined at r.yaml:1`},
		{plain + "1.5: x\n", `:9: unknown field "1.5"`},
		{"domain: d\ndescriptors: {key: k}\n", ":2: descriptors must be a list"},
		{"domain: d\ndescriptors: [k]\n", ":2: a descriptor must be a mapping"},
		{domain("value: v"), ":3: key is missing"},
		{domain("key: k", "key: k"), `:4: key "k" with value "" is already on line 3`},
		{domain("key: k, value: a*", "key: k, value: a*"), `:4: key "k" with value "a*" is already on line 3`},
		{domain("key: k, Key: j"), ":3: key is already set"},
		{domain("key: k, value: [a, b]"), ":3: value must be a single value"},
		{domain("key: k, value: !secret v"), ":3: value has the YAML tag"},
		{domain("key: k, value: “v”"), "starts with a curly quote"},
		{domain("key: " + strings.Repeat("k", 1025)), ":3: key is over 1024 bytes"},
		{domain("key: k, value: v, share_threshold: true"), ":3: share_threshold needs a wildcard"},
		{domain("key: k, metadata: 1"), ":3: metadata must be a mapping"},
		{domain("key: k, rate_limit: 5"), ":3: rate_limit must be a mapping"},
		{domain("key: k, rate_limit: {}"), ":3: rate_limit has no count"},
		{domain(`key: k, rate_limit: "null"`), ":3: rate_limit must be a mapping"},
		{withLimit("unit: day, requests_per_unit: null"), ":3: rate_limit has no count"},
		{domain("key: k, <<: v"), ":3: << can merge only mappings"},
		{edit("rate_limit", "rateLimit"), `:6: unknown field "rateLimit": write rate_limit`},
		{domain("key: k, unit: day"), `:3: misplaced field "unit": it belongs under rate_limit`},
		{plain + "      shadow_mode: true\n", `:9: misplaced field "shadow_mode"`},
		{edit("true", "maybe"), `:5: shadow_mode is "maybe"`},
		{edit("day", "minuet"), `:7: unknown unit "minuet": use second, minute, hour, day, week, month or year`},
		{edit("1000", ""), `:8: requests_per_unit "" is not a whole number`},
		{edit("1000", "1,000"), "is not a whole number"},
		{edit("1000", "1.000"), "is not a whole number"},
		{edit("1000", "010"), "could be octal or decimal"},
		{edit("1000", "-1"), "out of range"},
		{edit("1000", "9007199254740992"), "out of range"},
		{edit("1000", "99999999999999999999"), "out of range"},
		{withLimit("unit: day"), "has no count"},
		{withLimit("requests_per_unit: 1"), "has no unit"},
		{withLimit("requests_per_unit: 1, unit: day, period: 1d"), "both unit and period"},
		{withLimit("requests_per_unit: 1, period: 1.5s"), "unknown period"},
		{withLimit("requests_per_unit: 1, period: 1h30m"), "unknown period"},
		{withLimit("requests_per_unit: 1, period: 1M"), "minutes or months"},
		{withLimit("requests_per_unit: 1, period: 0"), "out of range"},
		{withLimit("requests_per_unit: 1, period: 73001d"), "out of range"},
		{withLimit("requests_per_unit: 1, unit: day, algorithm: leaky"), "unknown algorithm"},
		{withLimit("requests_per_unit: 1, unit: day, burst: 2"), "only with gcra"},
		{withLimit("requests_per_unit: 1, unit: day, algorithm: gcra, burst: 0"), "out of range"},
		{withLimit("requests_per_unit: 1, unit: year, algorithm: gcra, burst: 201"), "over 200 years"},
		{withLimit("requests_per_unit: 1000001, period: 1ms, algorithm: gcra"), "a nanosecond"},
		{withLimit("requests_per_unit: 100001, unit: day, algorithm: log"), "at most 100000"},
		{withLimit("unlimited: true, unit: day"), "takes no unit"},
		{withLimit("unlimited: true, name: n, replaces: [{name: n}]"), "replaces itself"},
		{withLimit("unlimited: true, replaces: [{name: }]"), "name is missing"},
		{withLimit("unlimited: true, replaces: [n]"), "must be a mapping"},
		{edit("    rate_limit", "   rate_limit"), ":6: invalid YAML"},
		{edit("      unit", "\tunit"), "indent with spaces"},
		{edit(`"007"`, "*.example.com"), ":4: invalid YAML (an alias with no anchor before it): put quotes"},
		{edit(`"007"`, "*json"), ":4: invalid YAML (an alias with no anchor"},
		{edit("day", "d\xe9y"), ":7: invalid YAML (invalid trailing UTF-8 octet): save the file as UTF-8"},
		{edit("domain: ", "domain:\u00a0"), ":1: invalid YAML (a no-break space)"},
		{"```yaml\n" + plain + "```\n", ":1: invalid YAML (a Markdown code fence)"},
		{"domain: d\ndescriptors: &l [{key: k, descriptors: *l}]\n", "descriptors are nested over 32 deep"},
		{"domain: d\ndescriptors: [&m {key: k, <<: *m}]\n", "merges are nested over 32 deep"},
		{aliasBomb(), "more than 100000 descriptors"},
		{mergeBomb("<<: *m29"), "expand to over 32 MiB"},
	} {
		t.Run(c.want, func(t *testing.T) {
			set, _, err := compileText(c.text)
			if set != nil || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Fatalf("set %v, error:\n%v", set, err)
			}
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !problemLine.MatchString(line) {
					t.Errorf("malformed: %q", line)
				}
			}
		})
	}
}

func TestEveryErrorIsReportedUpToABound(t *testing.T) {
	for errs, lines := range map[int]int{3: 3, 5000: maxProblems + 1} {
		_, _, err := compileText("domain: d\ndescriptors:\n" + strings.Repeat("- value: v\n", errs))
		if err == nil || strings.Count(err.Error(), "\n")+1 != lines {
			t.Errorf("%d errors, want %d lines:\n%v", errs, lines, err)
		}
	}
}

func TestWhatHasNoEffectLoadsWithAWarning(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{domain("key: k, quota_mode: true, " + daily(1)), ":3: quota_mode has no effect"},
		{domain("key: k, metadata: {any: [thing]}"), ":3: metadata has no effect"},
		{domain("key: k, shadow_mode: true"), ":3: shadow_mode has no effect"},
		{domain("key: k, shadow_mode: , " + daily(1)), ":3: shadow_mode is empty"},
		{domain("key: k, rate_limit: "), ":3: rate_limit is empty"},
		{domain("key: k, value: null"), ":3: an empty value matches every value"},
		{domain("key: k, value: "), ":3: an empty value matches every value"},
		{domain(`key: k, value: "v\u200b"`), "invisible characters"},
		{domain("key: a=b"), "never matches"},
		{domain("key: a*"), "matches only itself"},
		{withLimit("unlimited: true, requests_per_unit: 5"), "no effect on an unlimited rule"},
		{withLimit("unlimited: true, replaces: [{name: n}]"), `:3: no rule in this domain is named "n"`},
		{"domain: d\ndescriptors:\n", "allows everything"},
	} {
		_, warnings, err := compileText(c.text)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].String(), c.want) {
			t.Errorf("want %q, got %v, %v", c.want, warnings, err)
		}
	}
}

func TestAStarInARoutesNameGetsNoWarning(t *testing.T) {
	if _, warnings, err := compileText(domain("key: route/0/*, value: route/0/*, " + daily(1))); err != nil || len(warnings) > 0 {
		t.Errorf("got %v, %v", warnings, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestFoldersGiveEachVisibleRuleFileOnce(t *testing.T) {
	dir := t.TempDir()
	for i, name := range []string{"a.yaml", "b.YML", "sub/c.yml", ".d.yaml", ".git/e.yaml", "f.yaml~", "g.txt"} {
		write(t, filepath.Join(dir, name), fmt.Sprint("domain: d", i))
	}
	must(t, os.Symlink("..", filepath.Join(dir, "sub", "loop")))
	set, _, err := (Options{}).Load(dir, filepath.Join(dir, "a.yaml"), filepath.Join(dir, "g.txt"))
	must(t, err)
	for _, name := range []string{"d0", "d1", "d2", "d6"} {
		if set.domains[name] == nil || set.Domains() != 4 {
			t.Errorf("domains = %v, want four with %s", set.domains, name)
		}
	}
}

func TestEachSkippedFileIsNamedInAWarning(t *testing.T) {
	for name, c := range map[string]struct {
		files, paths, want []string
		links              map[string]string
	}{
		"other endings, and none": {files: []string{"a.yaml", "limits", "c.json", "sub/d.yaml.txt"}, want: []string{"c.json", "limits", "sub/d.yaml.txt"}},
		"not hidden files":        {files: []string{"a.yaml", ".a.yaml.swp", ".git/config"}},
		"not one that is named":   {files: []string{"a.yaml", "limits"}, paths: []string{"limits"}},
		"not a link's target":     {files: []string{"limits"}, links: map[string]string{"z.yaml": "limits"}},
		"a mounted ConfigMap's, once": {
			files: []string{"..2026/a.yaml", "..2026/limits"},
			links: map[string]string{"..data": "..2026", "a.yaml": "..data/a.yaml", "limits": "..data/limits"},
			want:  []string{"limits"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for i, path := range c.files {
				write(t, path, fmt.Sprintf("domain: d%d\ndescriptors: [{key: k}]", i))
			}
			for link, target := range c.links {
				must(t, os.Symlink(target, link))
			}
			_, warnings, err := (Options{}).Load(append([]string{"."}, c.paths...)...)
			must(t, err)
			var named []string
			for _, w := range warnings {
				named = append(named, filepath.ToSlash(w.File))
			}
			if !slices.Equal(named, c.want) {
				t.Errorf("warnings = %v, want them for %v", warnings, c.want)
			}
		})
	}
}

func TestBadPathsAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "none/README", "")
	write(t, "big.yaml", strings.Repeat("#", maxFileBytes+1))
	write(t, "twice/a.yaml", plain)
	write(t, "twice/b.yaml", plain)
	write(t, "dangling/a.yaml", plain)
	must(t, os.Symlink("gone", "dangling/b.yaml"))
	for path, want := range map[string]string{
		"absent":   "absent: cannot be read",
		"none":     "none: no rule files",
		"big.yaml": "over 4 MiB",
		"twice":    `b.yaml:1: domain "d" is already defined at twice`,
		"dangling": "b.yaml: cannot be read",
		os.DevNull: "not a regular file",
	} {
		if _, _, err := (Options{}).Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", path, want, err)
		}
	}
}

func TestReadingStopsAtTheTotalSize(t *testing.T) {
	dir := t.TempDir()
	for i := range 6 {
		path := filepath.Join(dir, fmt.Sprint(i, ".yaml"))
		write(t, path, "")
		must(t, os.Truncate(path, maxFileBytes))
	}
	got := Options{}.readFiles(dir)
	if err := got.errors.err(); len(got.Files) != 4 || err == nil || !strings.Contains(err.Error(), "over 16 MiB in all") {
		t.Errorf("%d files, error %v", len(got.Files), err)
	}
}

func TestExamplesLoadWithoutWarnings(t *testing.T) {
	set, warnings, err := (Options{}).Load("../../examples/rules")
	if err != nil || len(warnings) > 0 || set.Len() != 8 || set.Domains() != 2 {
		t.Errorf("%d rules, %d domains, %v, %v", set.Len(), set.Domains(), warnings, err)
	}
}

func FuzzFilesLoadOrExplain(f *testing.F) {
	f.Add(plain)
	f.Add(domain("key: a, value: 'x*y*', rate_limit: &a {period: 1s, requests_per_unit: 1}", "key: b, rate_limit: {<<: *a, replaces: [{name: n}]}"))
	f.Fuzz(func(t *testing.T, text string) {
		set, _, err := compileText(text)
		if err == nil {
			for _, r := range set.rules {
				if !r.Unlimited && (r.Period < time.Millisecond || r.Count < 0) {
					t.Errorf("loaded %+v", r)
				}
			}
			return
		}
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if !problemLine.MatchString(line) {
				t.Errorf("malformed: %q", line)
			}
		}
	})
}
