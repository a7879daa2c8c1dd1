package script_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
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
		"rarer globals":    {"return _VERSION .. type(_G) .. type(coroutine) .. type(collectgarbage)", "Lua 5.1tabletablefunction"},
		"many names":       {manyNames.String() + "return name0 .. name51 .. name52 .. name104 .. name149", "05152104149"},
	} {
		small, err := script.Minify(tt.source)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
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

func TestMinifyRefusesAGlobalThatItDoesNotKnow(t *testing.T) {
	for _, source := range []string{
		"return utf8.len('a')",
		"utf8 = 1",
		"local utf8 = utf8",
		"local a, utf8 = 1, { utf8 }",
		"do local utf8 end return utf8",
		"local function f(utf8) end return utf8",
		"for utf8 = 1, utf8 do end",
		"for _, utf8 in pairs({}) do end return utf8",
		"if true then local utf8 = 1 else return utf8 end",
		"local utf8 = function() return utf8 end",
	} {
		if small, err := script.Minify(source); err == nil || !strings.Contains(err.Error(), `"utf8"`) {
			t.Errorf("%s: got %q, %v", source, small, err)
		}
	}
}

// BenchmarkEval shows what minifying is worth for a call in place, whose body Redis hashes each time.
func BenchmarkEval(b *testing.B) {
	client := testredis.StartLocal(b).Client(b)
	for name, body := range map[string]string{"source": script.Source("lone"), "minified": script.New("lone").Body} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				pipe := client.Pipeline()
				for range 100 {
					pipe.Eval(b.Context(), body, []string{"k"}, make([]byte, 24))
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
	for _, name := range []string{"throttle", "batch", "lone", "shadow", "refused"} {
		s := script.New(name)
		if sha, err := client.ScriptLoad(t.Context(), s.Body).Result(); err != nil || sha != s.SHA {
			t.Errorf("%s: %s, %v; want %s", name, sha, err, s.SHA)
		}
	}
}
