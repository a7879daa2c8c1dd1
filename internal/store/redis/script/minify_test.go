package script

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

func TestMinifyKeepsTheMeaning(t *testing.T) {
	var manyNames strings.Builder
	for i := range 150 {
		fmt.Fprintf(&manyNames, "local name%d = %d\n", i, i)
	}
	client := testredis.Start(t).Client(t)
	for name, tt := range map[string]struct{ source, want string }{
		"comments":            {"-- it's a comment\nreturn 'a' -- \"so\" is this", "a"},
		"strings":             {`return '-- a  \'b\' ' .. "\\" .. "c'"`, `-- a  'b' \c'`},
		"two minus signs":     {"local n = 2 return 1 - -n", "3"},
		"numbers and dots":    {"return 1 .. 2 .. .5 .. 1e-2 .. 0x10 .. 1. .. ''", "120.50.01161"},
		"a number, a keyword": {"if 0 < 1. then return .5 and 1 end", "1"},
		"varargs":             {"local function join(...) return 'a' .. ... end return join('b')", "ab"},
		"fields":              {"local size = 1 local box = { size = size + 1, [size] = size } return box.size .. box['size'] .. box[1]", "221"},
		"a function in a table": {
			"local n = 1 local box = { add = function(by) for _ = 1, 2 do if by then n = n + by end end n = n * 2 end, n = 7 } box.add(2) return n .. box['n']", "107",
		},
		"methods":          {"local box = { n = 2 } function box:twice() return self.n * 2 end local twice = 'x' return box:twice() .. twice:upper()", "4X"},
		"shadowed globals": {"local type, a, b = type, 1, 'x' return type(a) .. type(b)", "numberstring"},
		"many names":       {manyNames.String() + "return name0 .. name51 .. name52 .. name104 .. name149", "05152104149"},
	} {
		small := minify(tt.source)
		if strings.Contains(small, "\n") || len(small) >= len(tt.source) {
			t.Errorf("%s: not smaller, on one line: %q", name, small)
		}
		for _, body := range []string{tt.source, small} {
			if got, err := client.Eval(t.Context(), body, nil).Result(); err != nil || fmt.Sprint(got) != tt.want {
				t.Errorf("%s: %q gave %v, %v; want %s", name, body, got, err, tt.want)
			}
		}
	}
}

// A global or a field that was renamed would fail only when its line ran. So Lua's own compiler
// lists the names and strings that each script refers to, which leaves out its locals.
func TestMinifyRenamesOnlyLocals(t *testing.T) {
	if unknownGlobal := "return utf8.len('a')"; slices.Equal(namesIn(t, unknownGlobal), namesIn(t, minify(unknownGlobal))) {
		t.Fatal("the compiler's listing does not show a renamed global")
	}
	for _, name := range wholeScripts(t) {
		before, after := namesIn(t, Source(name)), namesIn(t, New(name).Body)
		if !slices.Equal(before, after) {
			lost := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
			t.Errorf("minifying changes %s.lua: declare these, or add them to keptNames: %s", name, lost)
		}
	}
}

func namesIn(t *testing.T, source string) []string {
	t.Helper()
	cmd := exec.Command("luac5.4", "-l", "-p", "-")
	if cmd.Err != nil {
		t.Skip("install lua5.4:", cmd.Err)
	}
	cmd.Stdin = strings.NewReader(source)
	listing, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, listing)
	}
	return regexp.MustCompile(`".*"`).FindAllString(string(listing), -1)
}

// wholeScripts names the parts that no other includes.
func wholeScripts(t *testing.T) []string {
	t.Helper()
	files, err := parts.ReadDir("src")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	var all strings.Builder
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".lua")
		names = append(names, name)
		all.WriteString(textOf(name))
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.Contains(all.String(), "--#include "+name+"\n") })
}

// BenchmarkEval shows what minifying is worth for a call in place, whose body Redis hashes each time.
func BenchmarkEval(b *testing.B) {
	client := testredis.StartLocal(b).Client(b)
	look, _ := binary.Append(nil, binary.LittleEndian, []float64{0, 0, -1}) // no time, no cost and no room
	for name, body := range map[string]string{"source": Source("lone"), "minified": New("lone").Body} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				pipe := client.Pipeline()
				for range 100 {
					pipe.Eval(b.Context(), body, []string{"k"}, look)
				}
				if _, err := pipe.Exec(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestRedisLoadsTheScriptsUnderTheirSHA(t *testing.T) {
	client := testredis.Start(t).Client(t)
	for _, name := range wholeScripts(t) {
		s := New(name)
		if sha, err := client.ScriptLoad(t.Context(), s.Body).Result(); err != nil || sha != s.SHA {
			t.Errorf("%s: %s, %v; want %s", name, sha, err, s.SHA)
		}
	}
}
