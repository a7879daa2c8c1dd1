package accesslog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// midnight is 2025-01-29T00:00:00Z.
const midnight = 1738108800

// read returns copies of a log's entries.
func read(text string, options Options) (entries []*Entry, skipped Skipped, err error) {
	r, err := Open(Log{"a", strings.NewReader(text)}, options)
	if err != nil {
		return nil, skipped, err
	}
	for {
		e, err := r.Next()
		if e == nil {
			return entries, r.Skipped, err
		}
		kept := *e
		kept.names, kept.values = slices.Clone(e.names), slices.Clone(e.values)
		entries = append(entries, &kept)
	}
}

func readAll(t *testing.T, text string) ([]*Entry, Skipped) {
	t.Helper()
	entries, skipped, err := read(text, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return entries, skipped
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestTimesAsLogsWriteThem(t *testing.T) {
	for text, past := range map[string]time.Duration{
		"2025-01-29T00:00:01Z": time.Second, "2025-01-29t00:00:01z": time.Second, "2025-01-29 00:00:01": time.Second,
		"2025-01-29T05:30:00.25+05:30": 250 * time.Millisecond, "2025-01-28T19:00:00-0500": 0, "2025-01-29 01:00:00+01": 0,
		"2025-01-29 00:00:00,007": 7 * time.Millisecond, "2025-01-29 00:00:00 UTC": 0, "2025-01-29 01:00:00 +0100 CET": 0,
		"29/Jan/2025:01:00:02 +0100": 2 * time.Second, "[29/Jan/2025:00:00:00.5 +0000]": 500 * time.Millisecond,
		"1738108801": time.Second, "1738108800.123": 123 * time.Millisecond, "1738108800,5": 500 * time.Millisecond,
		"1738108800.9999999999": time.Second - 1, "1.738108800123e+09": 123 * time.Millisecond,
		"1738108800123": 123 * time.Millisecond, "1738108800001.5": 1500 * time.Microsecond,
		"1738108800000007": 7 * time.Microsecond, "1738108800000000007": 7,
	} {
		if got, err := parseTime(text); err != nil || got != midnight*1e9+int64(past) {
			t.Errorf("%s: got %v, %v", text, time.Unix(0, got).UTC(), err)
		}
	}
	for _, text := range []string{
		"", ".", "0.023", "45686.5", "-1738108800", "1.74E+12", "20250129120000", "99999999999999999999", "2025-01-29",
		"01/02/2025 10:00:00", "2025-01-29 00:00:00 EST", "0001-01-01T00:00:00Z", "9999-01-01T00:00:00Z",
	} {
		if got, err := parseTime(text); err == nil {
			t.Errorf("%q was read as %v", text, time.Unix(0, got).UTC())
		}
	}
}

func TestCommonLines(t *testing.T) {
	type parts struct{ host, client, method, target, referer, agent, forwardedFor string }
	const at, get = " [29/Jan/2025:00:00:00 +0000] ", `"GET / HTTP/1.1" 200 5`
	for line, want := range map[string]parts{
		`192.0.2.1 - -` + at + `"GET /a?b=c HTTP/1.1" 200 5`:                   {target: "/a?b=c"},
		`192.0.2.1 - a [b] c` + at + `"GET /a b HTTP/1.0" 401 5 "-" "-"`:       {target: "/a b"},
		`192.0.2.1 - -` + at + `"GET /" 200 5 "http://r/" "curl/8" "x" 0.01`:   {target: "/", referer: "http://r/", agent: "curl/8"},
		`192.0.2.1 - -` + at + `"GET /\"\xC3\xA9 HTTP/2.0" 200 5 "\\" "\"a\q"`: {target: `/"é`, referer: `\`, agent: `"a\q`},

		`a.example:443 192.0.2.1 - -` + at + get:   {target: "/", host: "a.example:443"},
		`a.example 192.0.2.1 - -` + at + get:       {target: "/", host: "a.example"},
		`203.0.113.9 192.0.2.1 - -` + at + get:     {target: "/", host: "203.0.113.9"},
		`203.0.113.9 443 192.0.2.1 - -` + at + get: {target: "/"},
		`192.0.2.1 - 203.0.113.9` + at + get:       {target: "/"},
		`192.0.2.1 ident ada` + at + get:           {target: "/"},
		`203.0.113.9, 192.0.2.1 - -` + at + get:    {target: "/", client: "203.0.113.9,192.0.2.1"},

		`192.0.2.1 - -` + at + get + ` "-" "-" "a, 203.0.113.9"`:                {target: "/", forwardedFor: "a, 203.0.113.9"},
		`192.0.2.1 - -` + at + get + ` "-" "-" "10.0.0.9:80" 0.1 "2001:db8::1"`: {target: "/", forwardedFor: "2001:db8::1"},
		`192.0.2.1 - -` + at + get + ` "-" "203.0.113.9" "-"`:                   {target: "/", agent: "203.0.113.9"},

		`192.0.2.1 - - [29/Jan/2025 00:00:00] "GET / HTTP/1.1" 200 -`: {target: "/"}, // Python's http.server

		`192.0.2.1 - -` + at + `"\x16\x03\x01" 400 5 "-" "-"`: {},
		`192.0.2.1 - -` + at + `"t3 12.1.2\n" 400 5`:          {},
		`192.0.2.1 - -` + at + `"-" 408 0`:                    {},
		`192.0.2.1 - -` + at + `"" 400 0`:                     {},
	} {
		if want.client = cmp.Or(want.client, "192.0.2.1"); want.target != "" {
			want.method = "GET"
		}
		entries, _ := readAll(t, line)
		e := entries[0]
		header := func(name string) string { return e.Find(HeaderColumns(name)...).Value }
		got := parts{e.Host().Value, e.Client().Value, e.Method().Value, e.Path().Value, header("Referer"), header("User-Agent"), header("X-Forwarded-For")}
		if got != want || e.Time != midnight*1e9 {
			t.Errorf("%s\n got %+v\nwant %+v", line, got, want)
		}
	}
}

func TestColumnsHoweverTheyAreSaved(t *testing.T) {
	const plain = "time,user\n1738108800,zoë\n1738108801,\"a,b\"\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, text := range map[string]string{
		"plain": plain, "BOM": "\uFEFF" + plain, "UTF-16": utf16, "CRLF": strings.ReplaceAll(plain, "\n", "\r\n"),
		"gzip":          zipped(plain[:20]) + zipped(plain[20:]),
		"semicolons":    "User;Timestamp;\nzoë;1738108800,0;\n;;\na,b;1738108801,0;",
		"tabs":          "\tts\tuser\n\t1738108800\tzoë\n\t1738108801\ta,b\n",
		"spaces":        "\n time , user \n1738108800 , zoë \n\n1738108801, \"a,b\"\n",
		"joined":        "time,user\n1738108800,zoë\ntime,user\n1738108801,\"a,b\"\n",
		"joined, mixed": "time,user\n1738108800,zoë\nuser,time\n\"a,b\",1738108801\n",
		"bars":          "user  | time\nzoë   | 1738108800\na,b   | 1738108801\n",
		"date and time": "date,time,user\n2025-01-29,00:00:00,zoë\n2025-01-29,00:00:01,\"a,b\"\n",
		"time taken":    "time,timestamp,user\n0.02,1738108800,zoë\n0.5,1738108801,\"a,b\"\n",
		"JSON":          `{"time":1738108800,"user":"zo\u00eb"}` + "\n" + `{"user":["a,b","c"],"@timestamp":"2025-01-29T00:00:01Z"}`,
		"JSON, by case": `{"ts":1738108800,"User":"x","user":"zoë"}` + "\r\n\r\n" + `{"TS":"1738108801000","USER":"a,b"}`,
	} {
		entries, skipped := readAll(t, text)
		var got []string
		for _, e := range entries {
			got = append(got, fmt.Sprint(e.Time/1e9-midnight, " ", e.Find("user").Value))
		}
		if !slices.Equal(got, []string{"0 zoë", "1 a,b"}) || skipped.Lines > 0 {
			t.Errorf("%s: got %q, and skipped %v", name, got, skipped)
		}
	}
}

func TestJSONValues(t *testing.T) {
	entries, _ := readAll(t, `{"ts":1738108800,"id":9007199254740993,"ok":true,"no":null,"dash":"-","a":{"b":{"c":["d"]}}}`)
	for name, want := range map[string]string{"id": "9007199254740993", "ok": "true", "no": "", "dash": "", "a": "", "a.b.c": "d"} {
		if got := entries[0].Find(name).Value; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestUnreadableLinesAreCountedAndNamed(t *testing.T) {
	const good = `192.0.2.1 - - [29/Jan/2025:00:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	for _, c := range []struct {
		text    string
		read    int
		skipped int64
		first   string
	}{
		{"TP/1.1\" 200 5\n" + good, 1, 1, "a:1: it is in no format"},
		{good + strings.Repeat("time\n", 20) + good, 2, 20, "a:2: it is in no format"},
		{good + good[:50], 1, 1, "a:2: the line ends inside its request"},
		{good + strings.Replace(good, "Jan", "\x1b", 1), 1, 1, `a:2: "29/\x1b/2025:00:00:00 +0000" is not a time`},
		{good + strings.Repeat("x", 3*maxLineBytes) + "\n" + good, 2, 1, "a:2: the line is longer than 1 MiB"},
		{good + `{"time":17381`, 1, 1, "a:2: it is not one whole JSON object"},
		{good + `{"when":1738108800}`, 1, 1, "a:2: it has no time"},
		{good + "2025-01-29T00:00:00Z stdout P " + good[:50], 1, 1, "a:2: the log ends before the last piece"},
		{strings.Repeat(dockerJSON(strings.Repeat("x", 16<<10), "stdout")+"\n", 70) + dockerJSON("\n", "stdout") + "\n" + good, 1, 1, "a:71: the line is longer than 1 MiB"},
		{"#Fields: date time\n2025-01-29 00:00:00\n2025-01-29\n", 1, 1, "a:3: the header has 2 columns, and this row has 1"},
		{"Export\ntime,user\n1738108800,\"a\nb\"\n", 1, 1, "a:1: it is in no format"},
		{"\ntime,user\n1738108800,\"a\nb\"\n1738108800\n", 1, 1, "a:5: the header has 2 columns, and this row has 1"},
		{"time,user\n1738108800,a\n1738108800,\"b\n1738108800,c\n", 1, 2, `a:3: extraneous or missing "`},
	} {
		entries, skipped := readAll(t, c.text)
		if len(entries) != c.read || skipped.Lines != c.skipped {
			t.Fatalf("%.80q: read %d, and skipped %v", c.text, len(entries), skipped)
		}
		if len(skipped.Problems) > maxProblems || !strings.HasPrefix(skipped.Problems[0], c.first) {
			t.Errorf("%.80q: the problems are %q", c.text, skipped.Problems)
		}
	}
}

func TestLogsThatCannotBeRead(t *testing.T) {
	const good = "time\n1738108800\n"
	long := zipped("time\n" + strings.Repeat("1738108800\n", 100))
	for text, want := range map[string]string{
		"hello\n":                        "no line of a could be read:\n  a:1: it is in no format that replay knows: describe such lines with --pattern, or name a CSV header's time with --column",
		`[{"time":1738108800}]`:          "jq -c '.[]'",
		"#Version: 1.0\r#Fields: time\r": "end lines with LF or CRLF",
		"time\r1738108800\r":             "end lines with LF or CRLF",
		"time\n01/02/2025 10:00":         `a:2: "01/02/2025 10:00" is not a time`,
		long[:len(long)-10]:              "a: the gzip file is cut short",
		gzipMagic + "0123456789a":        "a: gzip: invalid header",
		good + "\"" + strings.Repeat("1738108800\n", 200_000): "a: the row after line 2 is longer than 1 MiB",
	} {
		if _, _, err := read(text, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}
