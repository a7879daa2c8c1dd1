package accesslog

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/clientip"
)

// samples has the format of each file in testdata.
var samples = map[string]string{
	"apache.log": "a common or combined log", "nginx.json": "nginx's variables", "envoy.log": "Envoy's text", "istio.log": "Istio's text",
	"istio.json": "Envoy's JSON", "envoy-gateway.json": "Envoy's JSON", "haproxy.log": "HAProxy's HTTP log", "alb.log": "AWS ALB's log",
	"traefik.json": "Traefik's JSON", "caddy.json": "Caddy's JSON", "caddy-2.4.json": "Caddy's JSON", "cloudflare.json": "Cloudflare's log",
	"iis.log": "a W3C log", "cloudfront.log": "CloudFront's log",
}

func dockerJSON(text, stream string) string {
	quoted, _ := json.Marshal(text)
	return fmt.Sprintf(`{"log":%s,"stream":%q,"time":"2025-01-30T09:00:00.123456789Z"}`, quoted, stream)
}

func prefixed(prefix string) func(string) string {
	return func(line string) string { return prefix + line }
}

// wrappings have times of their own, which are not the requests'.
var wrappings = map[string]func(line string) string{
	"none":          prefixed(""),
	"Docker's JSON": func(line string) string { return dockerJSON(line+"\r\n", "stdout") },
	"Docker's JSON, in pieces": func(line string) string {
		return dockerJSON(fmt.Sprintf("%*s", dockerPieceBytes, line[:11]), "stdout") + "\n" + dockerJSON("\n", "stderr") + "\n" + dockerJSON(line[11:]+"\n", "stdout")
	},
	"Docker's JSON, with no newline": func(line string) string { return dockerJSON(line, "stderr") },
	"Kubernetes":                     prefixed("2025-01-30T09:00:00.123456789Z stdout F "),
	"Kubernetes, in pieces": func(line string) string {
		space := strings.IndexAny(line, " \t,") + 1 // a piece may end in one
		return "2025-01-30T09:00:00.1+01:00 stderr P " + line[:space] + "\n2025-01-30T09:00:00.2+01:00 stderr F " + line[space:]
	},
	"kubectl --prefix --timestamps": prefixed("[pod/api-5d9c-x2/proxy] 2025-01-30T09:00:00.123456789Z "),
	"docker compose":                prefixed("proxy-1  | "),
	"docker compose, in color":      prefixed("\x1b[36mproxy-1  | \x1b[0m2025-01-30T09:00:00.123456789Z "),
	"docker-compose":                prefixed("\x1b[33;1mshop_proxy_1  |\x1b[0m "),
	"syslog":                        prefixed("Feb  3 09:00:00 10.0.0.9 proxy[812]: "),
	"syslog, as sent":               prefixed("<134>Jan 30 09:00:00 proxy: "),
	"rsyslog":                       prefixed("2025-01-30T09:00:00.123456+00:00 edge1 docker/0a1b[812]: "),
	"RFC 5424":                      prefixed(`<134>1 2025-01-30T09:00:00.1Z edge1 proxy 812 - [a@1 b="\]"] `),
}

func wrapLines(text string, wrap func(string) string) (wrapped string) {
	for line := range strings.Lines(text) {
		wrapped += wrap(strings.TrimSuffix(line, "\n")) + "\n"
	}
	return wrapped
}

func describe(e *Entry) string {
	client, _ := clientip.Of(e.Client().Value)
	path := regexp.MustCompile(`^https://[^/]+|\?.*`).ReplaceAllString(e.Path().Value, "")
	return fmt.Sprintf("%v %v %s %s %s %s ?%s %q %s %s", time.Duration(e.Time-midnight*1e9), e.Took, client, e.Method().Value,
		strings.TrimSuffix(e.Host().Value, ":443"), path, e.Query().Value, e.Find(HeaderColumns("User-Agent")...).Value, e.Status().Value, e.Size().Value)
}

func TestEachFormatInEachWrapping(t *testing.T) {
	for _, f := range formats {
		if !slices.Contains(slices.Collect(maps.Values(samples)), f.name) {
			t.Errorf("%s has no sample", f.name)
		}
	}
	for file, format := range samples {
		text, err := os.ReadFile(filepath.Join("testdata", file))
		if err != nil {
			t.Fatal(err)
		}
		want := []string{`0s 2s 192.0.2.1 GET api.example /v1/a ?id=7 "my app" 200 512`, `5s 0s 2001:db8::/64 POST api.example /login ? "" 401 0`}
		switch file { // what these formats lack
		case "apache.log":
			want[0] = strings.Replace(want[0], "2s", "0s", 1)
		case "haproxy.log":
			want[0] = strings.Replace(want[0], "my app", "", 1)
		}
		for wrapping, wrap := range wrappings {
			entries, skipped := readAll(t, wrapLines(string(text), wrap))
			var got []string
			for _, e := range slices.DeleteFunc(entries, (*Entry).MayBeMessage) {
				got = append(got, describe(e))
				if e.Format() != format {
					t.Errorf("%s in %s was taken for %s", file, wrapping, e.Format())
				}
			}
			if !slices.Equal(got, want) || skipped.Lines > 0 {
				t.Errorf("%s in %s: skipped %v\n got %q\nwant %q", file, wrapping, skipped, got, want)
			}
		}
	}
}

func TestCSVAndAPatternInEachWrapping(t *testing.T) {
	pattern := regexp.MustCompile(`^(?<time>\S+) user (?<user>\w+)`)
	for wrapping, wrap := range wrappings {
		for text, options := range map[string]Options{
			"timestamp,user\n2025-01-29T00:00:00Z,ada\n": {},
			"2025-01-29T00:00:00Z user ada\n":            {Pattern: pattern},
			"12:00:00,2025-01-29 user ada\n":             {Pattern: regexp.MustCompile(`^(?<ts>[\d:]+),\S+ (?<x>.+) (?<user>\w+)`), TimeColumn: "none"},
		} {
			entries, skipped, err := read(wrapLines(text, wrap), options)
			if options.TimeColumn != "" {
				if err == nil || !strings.Contains(err.Error(), "--column time=COLUMN with one of ts, x, user") {
					t.Errorf("%q in %s: %v", text, wrapping, err)
				}
			} else if len(entries) != 1 || entries[0].Time != midnight*1e9 || entries[0].Find("user").Value != "ada" {
				t.Errorf("%q in %s: got %v, %v and %v", text, wrapping, entries, skipped, err)
			}
		}
	}
}

func TestAPatternGetsALineThatLooksLikeAWrappingAroundNoRequest(t *testing.T) {
	pattern := regexp.MustCompile(`^(?<time>\S+) (?<user>\w+):`)
	const text = "2025-01-29T00:00:00Z ada: hello\n2025-01-29T00:00:01Z ada: \n2025-01-29T00:00:02Z ada: #Help: now\n\n2025-01-29T00:00:03Z stdout F\n"
	if entries, skipped, err := read(text, Options{Pattern: pattern}); len(entries) != 3 || skipped.Lines > 0 {
		t.Errorf("got %d entries, %v and %v", len(entries), skipped, err)
	}
}

func TestLinesThatRsyslogFoldedAllCount(t *testing.T) {
	const tag = "Jan 29 00:00:00 edge1 nginx: "
	for line, header := range map[string]string{
		`192.0.2.1 - - [29/Jan/2025:00:00:00 +0000] "GET / HTTP/1.1" 200 5`: "",
		"1738108800,ada": tag + "time,user\n",
	} {
		if entries, _ := readAll(t, header+tag+line+"\n"+tag+"message repeated 41 times: [ "+line+"]\n"+tag+line); len(entries) != 43 {
			t.Errorf("%s: got %d entries", line, len(entries))
		}
	}
}

func TestTheTimeIsWhenARequestCame(t *testing.T) {
	for line, want := range map[string]time.Duration{
		`{"time":"2025-01-29T00:00:09Z","StartUTC":"2025-01-29T00:00:00.25Z"}`:   250 * time.Millisecond,
		`{"time":"2025-01-29T00:00:09Z","ClientHost":"a","Duration":2100000000}`: 7 * time.Second,
		`{"ts":1738108809.5,"request":{"proto":"HTTP/1.1"},"duration":"1.25s"}`:  8250 * time.Millisecond,
		`{"msec":"1738108809.500","request_time":"0.001"}`:                       9499 * time.Millisecond,
		`{"time_local":"29/Jan/2025:00:00:09 +0000","request_time":"0.001"}`:     9 * time.Second,
		`{"ts":1738108809,"duration":2000}`:                                      9 * time.Second, // in units that are not known
	} {
		if entries, _ := readAll(t, line); entries[0].Time != midnight*1e9+int64(want) {
			t.Errorf("%s: got %v", line, time.Duration(entries[0].Time-midnight*1e9))
		}
	}
}

func TestW3CEscapesAreUndone(t *testing.T) {
	for text, want := range map[string]string{
		"#Fields: date time x-edge-location cs(Cookie)\n2025-01-29\t00:00:00\tAMS1\ta=%2522+;%20b=2": "a=%22+; b=2",
		"#Fields: date time c-ip cs(Cookie)\n2025-01-29 00:00:00 192.0.2.1 a=%22;+b=2":               "a=%22; b=2",
	} {
		if entries, _ := readAll(t, text); entries[0].Find(HeaderColumns("Cookie")...).Value != want {
			t.Errorf("%q: got %q", text, entries[0].values)
		}
	}
}
