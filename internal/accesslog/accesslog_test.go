package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// start is 2025-01-29T00:00:00Z.
const start = 1738108800

func open(texts ...string) (*Reader, error) {
	var logs []Log
	for i, text := range texts {
		logs = append(logs, Log{string(rune('a' + i)), strings.NewReader(text)})
	}
	return NewReader(logs)
}

func drain(r *Reader) (entries []*Entry, err error) {
	for {
		e, err := r.Next()
		if e == nil {
			return entries, err
		}
		entries = append(entries, e)
	}
}

func readAll(t *testing.T, texts ...string) ([]*Entry, Skipped) {
	t.Helper()
	r, err := open(texts...)
	if err != nil {
		t.Fatal(err)
	}
	entries, err := drain(r)
	if err != nil {
		t.Fatal(err)
	}
	return entries, r.Skipped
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
		if got, err := parseTime(text); err != nil || got != start*1e9+int64(past) {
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

func TestAccessLines(t *testing.T) {
	const at = " [29/Jan/2025:00:00:00 +0000] "
	for line, want := range map[string]Entry{
		`192.0.2.1 - -` + at + `"GET /a?b=c HTTP/1.1" 200 5`:                 {Method: "GET", Target: "/a?b=c"},
		`192.0.2.1 - a [b] c` + at + `"GET /a b HTTP/1.0" 401 5 "-" "-"`:     {Method: "GET", Target: "/a b"},
		`192.0.2.1 - -` + at + `"GET /" 200 5 "http://r/" "curl/8" "x" 0.01`: {Method: "GET", Target: "/", Referer: "http://r/", UserAgent: "curl/8"},
		`192.0.2.1 - -` + at + `"GET /\"\xC3\xA9 HTTP/2.0" 200 5 "\\" "\"a\q"`: {
			Method: "GET", Target: `/"é`, Referer: `\`, UserAgent: `"a\q`,
		},
		`a.example:443 192.0.2.1 - -` + at + `"PUT / HTTP/1.1" 200 5`: {Host: "a.example", Method: "PUT", Target: "/"},
		`192.0.2.1 - -` + at + `"\x16\x03\x01" 400 5 "-" "-"`:         {},
		`192.0.2.1 - -` + at + `"t3 12.1.2\n" 400 5`:                  {},
		`192.0.2.1 - -` + at + `"-" 408 0`:                            {},
		`192.0.2.1 - -` + at + `"" 400 0`:                             {},
	} {
		want.Time, want.Place, want.Address = start*1e9, Place{"a", 1}, "192.0.2.1"
		if got, _ := readAll(t, line); !reflect.DeepEqual(*got[0], want) {
			t.Errorf("%s\n got %+v\nwant %+v", line, *got[0], want)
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
		"time taken":    "time,timestamp,user\n0.02,1738108800,zoë\n0.5,1738108801,\"a,b\"\n",
		"JSON":          `{"time":1738108800,"user":"zo\u00eb"}` + "\n" + `{"user":["a,b","c"],"@timestamp":"2025-01-29T00:00:01Z"}`,
		"JSON, by case": `{"ts":1738108800,"User":"x","user":"zoë"}` + "\r\n\r\n" + `{"TS":"1738108801000","USER":"a,b"}`,
	} {
		entries, skipped := readAll(t, text)
		var got []string
		for _, e := range entries {
			got = append(got, fmt.Sprint(e.Time/1e9-start, " ", e.Column("user")))
		}
		if !slices.Equal(got, []string{"0 zoë", "1 a,b"}) || skipped.Lines > 0 {
			t.Errorf("%s: got %q, and skipped %v", name, got, skipped)
		}
	}
}

func TestJSONValues(t *testing.T) {
	entries, _ := readAll(t, `{"ts":1738108800,"id":9007199254740993,"ok":true,"no":null,"dash":"-","a":{"b":{"c":["d"]}}}`)
	for name, want := range map[string]string{"id": "9007199254740993", "ok": "true", "no": "", "dash": "", "a": "", "a.b.c": "d"} {
		if got := entries[0].Column(name); got != want {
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
		{"TP/1.1\" 200 5\n" + good, 1, 1, "a:1: it is not a line of"},
		{good + strings.Repeat("time\n", 20) + good, 2, 20, "a:2: it is not an access log's line"},
		{good + good[:50], 1, 1, "a:2: the line ends inside its request"},
		{good + strings.Replace(good, "Jan", "\x1b", 1), 1, 1, `a:2: "29/\x1b/2025:00:00:00 +0000" is not a time`},
		{good + strings.Repeat("x", 3*maxLineBytes) + "\n" + good, 2, 1, "a:2: the line is longer than 1 MiB"},
		{good + `{"time":17381`, 1, 1, "a:2: it is not one whole JSON object"},
		{good + `{"when":1738108800}`, 1, 1, "a:2: it has no time"},
		{"Export\ntime,user\n1738108800,\"a\nb\"\n", 1, 1, "a:1: it is not a line of"},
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
		"hello\n":                 "no line of b could be read:\n  b:1: ",
		`[{"time":1738108800}]`:   "jq -c '.[]'",
		"time\r1738108800\r":      "end lines with LF or CRLF",
		"time\n01/02/2025 10:00":  `b:2: "01/02/2025 10:00" is not a time`,
		long[:len(long)-10]:       "b: the gzip file is cut short",
		gzipMagic + "0123456789a": "b: gzip: invalid header",
		good + "\"" + strings.Repeat("1738108800\n", 200_000): "b: the row after line 2 is longer than 1 MiB",
	} {
		r, err := open(good, text)
		if err == nil {
			_, err = drain(r)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

// logOf has an entry at each of some seconds after start.
func logOf(seconds ...int) string {
	var text strings.Builder
	text.WriteString("time\n")
	for _, s := range seconds {
		fmt.Fprintln(&text, start+s)
	}
	return text.String()
}

func secondsOf(entries []*Entry) (seconds []int) {
	for _, e := range entries {
		seconds = append(seconds, int(e.Time/1e9-start))
	}
	return seconds
}

func TestLogsThatAreAMinuteOutOfOrderAreMerged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var texts []string
		var want []int
		for range 1 + random.IntN(4) {
			var seconds []int
			newest := random.IntN(2000)
			for range random.IntN(100) {
				newest += random.IntN(20)
				seconds = append(seconds, newest-[]int{0, 0, 60, random.IntN(60)}[random.IntN(4)])
			}
			texts, want = append(texts, logOf(seconds...)), append(want, seconds...)
		}
		slices.Sort(want)
		if entries, skipped := readAll(t, texts...); !slices.Equal(secondsOf(entries), want) {
			t.Fatalf("got %v, and skipped %v; want %v", secondsOf(entries), skipped, want)
		}
	}
}

func TestWorseDisorder(t *testing.T) {
	const year = 365 * 86400
	for name, c := range map[string]struct {
		logs []string
		want []int
		late int64
	}{
		"a late line":    {[]string{logOf(10, 100, 200, 300, 5, 400)}, []int{10, 100, 200, 300, 400}, 1},
		"one wrong date": {[]string{logOf(0, year, 200, 400), logOf(100, 300, 500, 600)}, []int{0, 100, 200, 300, 400, 500, 600, year}, 0},
		"newest first":   {[]string{logOf(900, 600, 300, 0)}, []int{0, 300, 600, 900}, 0},
	} {
		if entries, skipped := readAll(t, c.logs...); !slices.Equal(secondsOf(entries), c.want) || skipped.Lines != c.late {
			t.Errorf("%s: got %v, and skipped %v", name, secondsOf(entries), skipped)
		}
	}
}

func TestASecondThatSpansTwoRotatedLogsKeepsItsOrder(t *testing.T) {
	entries, _ := readAll(t, logOf(9, 9, 20), "", logOf(0, 9, 9))
	var places []Place
	for _, e := range entries {
		places = append(places, e.Place)
	}
	if got := fmt.Sprint(places); got != "[c:2 c:3 c:4 a:2 a:3 a:4]" {
		t.Error(got)
	}
}

func TestAReaderHoldsAboutAMinute(t *testing.T) {
	var texts []string
	for hour := range 5 {
		var seconds []int
		for s := range 3600 {
			seconds = append(seconds, (4-hour)*3600+s)
		}
		texts = append(texts, logOf(seconds...))
	}
	r, err := open(texts...)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 5 * 3600 {
		if e, err := r.Next(); e == nil || len(r.waiting) > 75 {
			t.Fatalf("entry %d is %v (%v), and %d are held", i, e, err, len(r.waiting))
		}
	}
}
