package rules

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// repeated joins n copies of a format, each of which is given its number.
func repeated(n int, format, between string) string {
	copies := make([]string, n)
	for i := range copies {
		copies[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(copies, between)
}

// allocatedBy stands for the work of a load, which unlike its time is the same on any machine.
func allocatedBy(work func()) (mebibytes uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func TestAliasesCannotMultiplyTheWorkOfALoad(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	badFile := fmt.Sprintf("%q", "domain: d\nname:\n"+strings.Repeat("- a\n", 2000)+"b: [")
	for name, c := range map[string]struct{ text, want string }{
		"a long text in metadata": {
			domain("key: k, metadata: {a: &a " + long + ", b: [" + repeated(1000, "*a", ",") + "]}"), "metadata expands to over 1 MiB"},
		"the same metadata in many descriptors": {
			domain("key: k, metadata: &m {a: "+long+"}", repeated(1000, "key: k#, metadata: *m", "}\n- {")), "the rules expand to over 32 MiB"},
		"merges in metadata":            {mergeBomb("metadata: {<<: *m29}"), "metadata expands to over 1 MiB"},
		"metadata that contains itself": {domain("key: k, metadata: &m {a: [*m]}"), "metadata is nested over 32 deep"},
		"one name many times in metadata": {
			domain("key: k, metadata: {" + repeated(2000, "a: 1", ",") + "}"), "is already set on line 3"},
		"the same errors in many descriptors": {
			domain("key: k, rate_limit: &l {"+repeated(40, "u#: 1", ",")+"}", repeated(10_000, "key: k#, <<: *l", "}\n- {")), "unknown field"},
		"a bad file many times in a ConfigMap": {
			configMapHead + "  f: &f " + badFile + "\n" + repeated(90, "  f#: *f\n", ""), "invalid YAML"},
	} {
		var err error
		used := allocatedBy(func() { _, _, err = compileText(c.text) })
		if err == nil || !strings.Contains(err.Error(), c.want) || used > 50 {
			t.Errorf("%s: %d MiB allocated, and the error is %.200v", name, used, err)
		}
	}
}

func TestMetadataBecomesJSON(t *testing.T) {
	for metadata, want := range map[string]string{
		`{a: 1, B: 1.5, c: true, d: null, e: "1", f: yes, g: [x, {}], h: []}`: `{"B":1.5,"a":1,"c":true,"d":null,"e":"1","f":"yes","g":["x",{}],"h":[]}`,
		`{1: a, true: b, 0x10: c}`:                                `{"1":"a","16":"c","true":"b"}`,
		`{day: 2027-01-31, time: 2027-01-31T10:00:00Z}`:           `{"day":"2027-01-31","time":"2027-01-31T10:00:00Z"}`,
		`{a: &a {x: 1, y: 1}, b: {<<: [*a, {y: 2, z: 2}], x: 3}}`: `{"a":{"x":1,"y":1},"b":{"x":3,"y":1,"z":2}}`,
	} {
		set, _, err := Options{ForGateway: true}.Load(ruleFile(t, domain("key: k, "+daily(1)+", metadata: "+metadata)))
		must(t, err)
		if got := string(set.Rules()[0].Metadata); got != want {
			t.Errorf("%s\n got %s\nwant %s", metadata, got, want)
		}
	}
}

func TestMetadataThatAGatewayCannotSendIsRefusedWithoutOne(t *testing.T) {
	for _, metadata := range []string{"{a: .nan}", "{a: !!int x}", "{[a]: 1}"} {
		if _, _, err := compileText(domain("key: k, metadata: " + metadata)); err == nil || !strings.Contains(err.Error(), ":3: metadata cannot be sent") {
			t.Errorf("%s: %v", metadata, err)
		}
	}
}
